"""Run one program in a container, within its limits, until no process of it is left."""

import json
import os
import resource
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

import psutil

from ocxweb.errors import OcxError
from ocxweb.protocol.shapes import Limits

from . import bubblewrap, cgroups
from .meter import Meter, members
from .workspace import Workspace, payload_owner

_GRACE_SECONDS = 5
_TICK_SECONDS = 0.05
_SPARE_PROCESSES = 256
_ARGUMENT_BYTES = 128 << 10  # Linux's limit on one argument or variable


class Sink(Protocol):
    def write(self, chunk: bytes, /) -> object: ...


class Source(Protocol):
    def read(self, size: int, /) -> bytes | None:
        """None if there is nothing yet, and no bytes at the end."""


@dataclass
class Exit:
    code: int | None = None
    """None if the program never started, or went down with its container."""
    limit: str | None = None
    stop: str = ""
    seconds: float = 0
    usage: dict[str, object] = field(default_factory=dict)

    def cause(self, limits: Limits) -> str:
        """What ended the program, as a sentence."""
        if self.limit:
            return f"It passed the limit {self.limit} ({getattr(limits, self.limit)})."
        if self.code is None:
            return "The container ended before the program did."
        name = next((each.name for each in signal.Signals if each == self.code - 128), "")
        return f"The program exited with {self.code}{name and f' ({name})'}."


class Container:
    def __init__(
        self, workspace: Workspace, command: list[str], env: dict[str, str], limits: Limits, hidden: Iterable[Path] = ()
    ) -> None:
        """Raises if the program could not run as asked. Nothing is launched yet."""
        env = bubblewrap.environment(env)
        words = [os.fsencode(each) for each in [*command, *map("=".join, env.items())]]
        if any(b"\0" in word for word in words):  # it would end the word, and begin an option of bubblewrap's
            raise OcxError("An argument or a variable holds a NUL character. Remove it.")
        if any(len(word) >= _ARGUMENT_BYTES for word in words):
            raise OcxError('An argument or a variable is longer than 128 KiB. Pass it in "files" or the prompt.')
        if not bubblewrap.has_program(command[0], env["PATH"], workspace):
            raise OcxError(
                f'The program "{command[0][:200]}" is not in the container, or is not executable. '
                "Install it under /usr on the node, or correct the command: no shell splits it into words."
            )
        if limits.cpus and "cpu" not in cgroups.parents():
            raise OcxError('The limit "cpus" cannot be enforced without a writable cpu cgroup. Remove it.')
        self._command, self._limits = command, limits
        self._options = bubblewrap.options(workspace, env, hidden)
        groups = cgroups.Groups(workspace.root.name)
        try:
            self._launcher = bubblewrap.launcher(workspace, groups.create(limits))
        except OSError as error:
            raise OcxError(f"The limits cannot be enforced: {error}. Lower them.") from error
        self._meter = Meter(limits, groups, workspace)
        self._exit = Exit()
        self._init: psutil.Process | None = None
        workspace.hand_over()

    @property
    def pid(self) -> int | None:
        """The container's init on the host, once it is launched."""
        return self._init.pid if self._init else None

    def run(
        self,
        stdin: Source,
        log: Sink,
        stop_note: Callable[[], str],
        *,
        errors: Sink | None = None,
        pace: float = 1,
        prepare: Callable[[int], None] | None = None,
    ) -> Exit:
        """Call it from a thread that outlives the run: the container dies with that thread.

        Standard error goes to `errors`, or else into the log. `pace` stretches the pauses between measurements.
        `prepare` gets the container's init, before the program starts.
        """
        began = time.monotonic()
        with ExitStack() as cleanup:
            process, feed, outputs, status, gate = self._launch(cleanup, [log, errors] if errors else [log])
            over = threading.Event()
            watchers = [
                threading.Thread(target=self._watch, args=(check, seconds * pace, over), daemon=True)
                for check, seconds in ((self._meter.memory_or_processes, _TICK_SECONDS), (self._meter.disk, 0.25))
            ]
            try:
                for watcher in watchers:
                    watcher.start()
                if prepare and self._init:
                    prepare(self._init.pid)
                gate.close()
                self._pump(process, stdin, feed, outputs, stop_note)
            finally:
                over.set()
                self._kill()
                process.kill()
                process.wait()
            self._exit.seconds = time.monotonic() - began
            for watcher in watchers:
                watcher.join()
            for line in status:
                self._exit.code = json.loads(line).get("exit-code", self._exit.code)
        self._passed(self._meter.memory_or_processes(None) or self._meter.disk(None))
        self._passed("disk_mb" if self._exit.code == 128 + signal.SIGXFSZ else None)
        self._exit.usage = self._meter.usage()
        return self._exit

    def _launch(
        self, cleanup: ExitStack, sinks: list[Sink]
    ) -> tuple["subprocess.Popen[bytes]", IO[bytes], dict[int, Sink], IO[bytes], IO[bytes]]:
        with ExitStack() as theirs:
            stdin, feed = _pipe(theirs, cleanup)
            readers, writers = zip(*(_pipe(cleanup, theirs) for _ in sinks), strict=True)
            status, status_out = _pipe(cleanup, theirs)
            waiting, gate = _pipe(theirs, cleanup)
            # From a file, so that the variables and the host's paths are on no command line.
            options = theirs.enter_context(os.fdopen(os.memfd_create("options"), "w+b"))
            options.write(b"".join(os.fsencode(word) + b"\0" for word in self._options))
            options.seek(0)
            descriptors = ["--args", str(options.fileno()), "--json-status-fd", str(status_out.fileno())]
            descriptors += ["--block-fd", str(waiting.fileno())]
            process = subprocess.Popen(
                [*self._launcher, *descriptors, "--", *self._prelude(), *self._command],
                stdin=stdin,
                stdout=writers[0],
                stderr=writers[-1],
                pass_fds=(options.fileno(), status_out.fileno(), waiting.fileno()),
                env={},
                cwd="/",
                start_new_session=True,
            )
        with suppress(ValueError, KeyError, psutil.Error):  # bubblewrap failed, or is already done
            self._init = psutil.Process(json.loads(status.readline())["child-pid"])
        outputs = {reader.fileno(): sink for reader, sink in zip(readers, sinks, strict=True)}
        return process, feed, outputs, status, gate

    def _prelude(self) -> list[str]:
        limits = {resource.RLIMIT_FSIZE: ("fsize", (self._limits.disk_mb + 1) << 20)}
        if not cgroups.hold_memory_and_processes():
            # Only a backstop. Were it the limit itself, the meter could never see the limit passed.
            limits[resource.RLIMIT_NPROC] = ("nproc", self._limits.processes + _SPARE_PROCESSES)
        words = ["/usr/bin/env", "-u", "PWD", "/usr/bin/prlimit", "--core=0"]
        for kind, (name, value) in limits.items():
            ceiling = resource.getrlimit(kind)[1]
            words.append(f"--{name}={value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)}")
        return [*words, "--"]

    def _pump(
        self,
        process: "subprocess.Popen[bytes]",
        stdin: Source,
        feed: IO[bytes],
        outputs: dict[int, Sink],
        stop_note: Callable[[], str],
    ) -> None:
        """The container's init holds the outputs open, so they end only when init does."""
        deadline, kill_at = time.monotonic() + self._limits.seconds, None
        room = self._limits.output_mb << 20
        unfed: bytes | None = None
        os.set_blocking(feed.fileno(), False)
        poll = select.poll()
        for descriptor in outputs:
            poll.register(descriptor, select.POLLIN)
        while outputs:
            if unfed is None and not feed.closed:
                if unfed := stdin.read(1 << 16):
                    poll.register(feed, select.POLLOUT)
                elif unfed is not None:
                    feed.close()
            for descriptor, _ in poll.poll(_TICK_SECONDS * 1000):
                if descriptor not in outputs:
                    try:
                        unfed = (unfed or b"")[os.write(descriptor, unfed or b"") :] or None
                    except BrokenPipeError:
                        unfed = b""
                    if not unfed:
                        poll.unregister(descriptor)
                elif chunk := os.read(descriptor, 1 << 16):
                    outputs[descriptor].write(chunk[: max(room, 0)])
                    room -= len(chunk)
                    self._passed("output_mb" if room < 0 else None)
                else:
                    poll.unregister(descriptor)
                    del outputs[descriptor]
            now = time.monotonic()
            if outputs and kill_at is None and process.poll() is None and ((note := stop_note()) or now > deadline):
                if not self._exit.limit:
                    self._exit.stop, self._exit.limit = note, None if note else "seconds"
                kill_at = now + _GRACE_SECONDS
                for member in members(self._init):
                    with suppress(psutil.Error):
                        member.terminate()
            if kill_at and now > kill_at:
                self._kill()

    def _watch(
        self, check: Callable[[psutil.Process | None], str | None], seconds: float, over: threading.Event
    ) -> None:
        pause = seconds
        while not over.wait(pause):
            began = time.monotonic()
            self._passed(check(self._init))
            pause = max(seconds, 10 * (time.monotonic() - began))  # at most a tenth of a core

    def _passed(self, limit: str | None) -> None:
        if limit:
            if not self._exit.stop:
                self._exit.limit = self._exit.limit or limit
            self._kill()

    def _kill(self) -> None:
        """Returns when init is dead. The kernel lets it die only after every other process in the container."""
        with suppress(psutil.Error):
            if self._init:
                self._init.kill()
            while self._init and self._init.is_running() and self._init.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.001)


def _pipe(closes_reader: ExitStack, closes_writer: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    if owner := payload_owner():
        os.fchown(reader, owner, owner)  # or the program could not open /dev/stdout
    return (
        closes_reader.enter_context(os.fdopen(reader, "rb", buffering=0)),
        closes_writer.enter_context(os.fdopen(writer, "wb", buffering=0)),
    )


def clean_up(workspace: Workspace) -> None:
    """Safe to repeat, and to call for a slot that died."""
    cgroups.Groups(workspace.root.name).remove()
    workspace.remove()
