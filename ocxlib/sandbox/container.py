"""Run one program in a container, within its limits, until no process of it is left."""

import os
import re
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

import psutil

from ocxlib.errors import OcxError
from ocxlib.protocol.schemas import Limits

from . import cgroups, disk_polling, oci, unbuffered_output
from .base import Job, Sandbox
from .bubblewrap import Bubblewrap, kill_orphans
from .dialer import Dialer
from .host_filter import HostFilter
from .network import Network
from .termination import Termination
from .usage_monitor import UsageMonitor
from .workspace import Workspace, pipe

_GRACE_SECONDS = 5
_TICK_SECONDS, _LONGEST_SECONDS = 0.05, 10
_DISK_SECONDS, _POLL_SECONDS, _BURST_SECONDS = 0.25, 0.01, 2
_MOST_STRETCHED = 16
_FASTEST_DISK = 4 << 30  # bytes a second
_ARGUMENT_BYTES = 128 << 10  # Linux's limit on one argument or variable
_PORT = re.compile(r"[1-9][0-9]{0,4}")
_EXCEEDED = {
    "seconds": "Timed out after {} s.",
    "memory_mb": "Used more than {} MiB of memory.",
    "processes": "Started more than {} processes and threads.",
    "disk_mb": "Used more than {} MiB of disk.",
    "output_mb": "Printed more than {} MiB.",
    "tokens": "Used more than {:,} tokens.",
}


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
            return _EXCEEDED[self.limit].format(getattr(limits, self.limit))
        if self.code is None:
            return "The container ended before the program did."
        name = next((each.name for each in signal.Signals if each == self.code - 128), "")
        return f"The program exited with {self.code}{name and f' ({name})'}."


class Container:
    def __init__(
        self,
        workspace: Workspace,
        command: list[str],
        env: dict[str, str],
        limits: Limits,
        hidden: Iterable[Path] = (),
        sandbox: Callable[[Job], Sandbox] = Bubblewrap,
        *,
        is_logged: bool = True,
        on_blocked: Callable[[str], object] | None = None,
    ) -> None:
        """Raises if the program could not run as asked. Nothing is launched yet.

        `on_blocked` is told, from any thread, of each host and port that `limits.network` kept from the program.
        If `env` has a PORT, that port of its loopback stays its own, whatever is listed.
        """
        self.host_filter = HostFilter(limits.network, on_blocked)
        self.network_problem = ""
        words = [os.fsencode(each) for each in [*command, *map("=".join, env.items())]]
        if any(b"\0" in word for word in words):  # it would end the word, and begin an option of bubblewrap's
            raise OcxError("An argument or a variable holds a NUL character. Remove it.")
        if any(len(word) >= _ARGUMENT_BYTES for word in words):
            raise OcxError('An argument or a variable is longer than 128 KiB. Pass it in "files" or the prompt.')
        workspace.put(workspace.root, unbuffered_output.RUBY_FILE, unbuffered_output.RUBY_TEXT)
        # With no host listed it serves only to show what was blocked, which is not worth a slower answer to a visitor.
        self._has_network = bool(limits.network or (on_blocked and is_logged))
        # The node connects to that port, and must never find one of its own services there instead.
        self._own_ports = [int(port)] if _PORT.fullmatch(port := env.get("PORT", "")) and int(port) < 65536 else []
        job = Job(workspace, command, env, limits, list(hidden), is_logged, self._has_network)
        self._limits, self._sandbox = limits, sandbox(job)
        groups = self._sandbox.groups
        if limits.cpus and not groups.holds_cpus:
            raise OcxError(
                'The limit "cpus" cannot be enforced without a writable cpu cgroup. '
                "Remove it, or see `ocx doctor` on the node."
            )
        try:
            groups.create(limits, self._sandbox.own_processes)
        except OSError as error:
            raise OcxError(f"The limits cannot be enforced: {error}. Lower them.") from error
        self._monitor = UsageMonitor(limits, groups, workspace)
        self._exit, self._must_measure = Exit(), threading.Event()
        self._waker: socket.socket | None = None
        self._init: psutil.Process | None = None
        workspace.hand_over()

    def dialer(self) -> Dialer | None:
        """A way to its loopback, once it is launched."""
        return self._sandbox.dialer(self._init.pid) if self._init else None

    def wake(self) -> None:
        """Has `run` ask for its stop note now, whatever its pace."""
        with suppress(OSError):
            if self._waker:
                self._waker.send(b".", socket.MSG_DONTWAIT)

    def run(
        self,
        stdin: Source,
        log: Sink,
        stop_note: Callable[[], str],
        *,
        errors: Sink | None = None,
        pace: float = 1,
        prepare: Callable[[Dialer], None] | None = None,
        may_start: Callable[[], bool] = lambda: True,
    ) -> Exit:
        """Call it from a thread that outlives the run: the container dies with that thread.

        Standard error goes to `errors`, or else into the log. A `pace` above 1 stretches the pauses between looks,
        and `stop_note` is then asked only after `wake`.
        `prepare` gets a way to its loopback, before the program starts. `may_start` is asked once the container is
        set up, and may take its time. If it says no, the program never runs.
        """
        began = time.monotonic()
        with ExitStack() as cleanup:
            feed, outputs = self._launch(cleanup, [log, errors] if errors else [log])
            over = threading.Event()
            watchers = [
                threading.Thread(target=watch, args=(pace, over), daemon=True)
                for watch in (self._watch_memory_and_processes, self._watch_disk)
            ]
            try:
                for watcher in watchers:
                    watcher.start()
                dialer = self.dialer() if prepare else None  # its process starts while the network is set up
                if dialer:
                    cleanup.callback(dialer.close)
                self._connect(cleanup, errors or log)
                if prepare and dialer:
                    prepare(dialer)
                if not may_start():
                    return self._exit
                began = time.monotonic()
                self._sandbox.release()
                woken, self._waker = map(cleanup.enter_context, socket.socketpair())
                self.wake()  # it may have been stopped already
                self._pump(stdin, feed, outputs, stop_note, woken, pace)
            finally:
                over.set()
                self._must_measure.set()  # only so that its thread ends
                self._kill()
                self._exit.seconds = time.monotonic() - began
                self._exit.code = self._sandbox.finish()
            for watcher in watchers:
                watcher.join()
        self._exceeded(self._monitor.memory_or_processes(None) or self._monitor.disk(None))
        self._exceeded("disk_mb" if self._exit.code == 128 + signal.SIGXFSZ else None)
        self._exit.usage = self._monitor.usage()
        return self._exit

    def _launch(self, cleanup: ExitStack, sinks: list[Sink]) -> tuple[IO[bytes], dict[int, Sink]]:
        with ExitStack() as theirs:
            stdin, feed = pipe(theirs, cleanup)
            readers, writers = zip(*(pipe(cleanup, theirs) for _ in sinks), strict=True)
            self._init = self._sandbox.launch((stdin, writers[0], writers[-1]))
        return feed, {reader.fileno(): sink for reader, sink in zip(readers, sinks, strict=True)}

    def _connect(self, cleanup: ExitStack, errors: Sink) -> None:
        """A program that uses the proxy's variables still works if this fails, so it is started all the same."""
        try:
            if self._has_network and self._init:
                cleanup.callback(Network(self.host_filter, self._init.pid, self._own_ports).close)
        except OcxError as error:
            if self._limits.network and self._is_alive():
                self.network_problem = str(error)
                errors.write(f'Direct connections to "limits.network" will fail. {error}\n'.encode())

    def _pump(
        self,
        stdin: Source,
        feed: IO[bytes],
        outputs: dict[int, Sink],
        stop_note: Callable[[], str],
        woken: socket.socket,
        pace: float,
    ) -> None:
        """The container's init holds the outputs open, so they end only when init does."""
        deadline, kill_at = time.monotonic() + self._limits.seconds, None
        room = self._limits.output_mb << 20
        unfed: bytes | None = None
        termination: Termination | None = None
        os.set_blocking(feed.fileno(), False)
        poll = select.poll()
        for descriptor in (*outputs, woken.fileno()):
            poll.register(descriptor, select.POLLIN)
        while outputs:
            if unfed is None and not feed.closed:
                if unfed := stdin.read(1 << 16):
                    poll.register(feed, select.POLLOUT)
                elif unfed is not None:
                    feed.close()
            pause = _TICK_SECONDS if pace == 1 else min((kill_at or deadline) - time.monotonic(), _LONGEST_SECONDS)
            for descriptor, _ in poll.poll(max(pause, _TICK_SECONDS) * 1000):
                if descriptor == woken.fileno():
                    woken.recv(1 << 10)
                elif descriptor not in outputs:
                    try:
                        unfed = (unfed or b"")[os.write(descriptor, unfed or b"") :] or None
                    except BrokenPipeError:
                        unfed = b""
                    if not unfed:
                        poll.unregister(descriptor)
                elif chunk := os.read(descriptor, 1 << 16):
                    outputs[descriptor].write(chunk[: max(room, 0)])
                    room -= len(chunk)
                    self._exceeded("output_mb" if room < 0 else None)
                else:
                    poll.unregister(descriptor)
                    del outputs[descriptor]
            now = time.monotonic()
            if outputs and kill_at is None and ((note := stop_note()) or now > deadline) and self._is_alive():
                if not self._exit.limit:
                    self._exit.stop, self._exit.limit = note, None if note else "seconds"
                kill_at = now + _GRACE_SECONDS
                termination = Termination(self._init)
            if termination and termination.go_on():
                pace = 1
            if kill_at and now > kill_at:
                self._kill()

    def _watch_memory_and_processes(self, pace: float, over: threading.Event) -> None:
        pause = seconds = _TICK_SECONDS * pace
        launched = time.monotonic()
        while not over.wait(pause):
            began = time.monotonic()
            self._exceeded(self._monitor.memory_or_processes(self._init))
            pause = max(seconds, 10 * (time.monotonic() - began))  # at most a tenth of a core
            if self._monitor.is_held_by_kernel:  # then a look only ends a program that has met its limit
                pause = max(pause, min((began - launched) / 5, _LONGEST_SECONDS))

    def _watch_disk(self, pace: float, over: threading.Event) -> None:
        """Measures now and then, and as soon as the disk's free space says that it may be past its limit."""
        usual = pause = _DISK_SECONDS * pace
        due, rested, size = time.monotonic() + _DISK_SECONDS, 0.0, -1

        def poll() -> float:
            now, room = time.monotonic(), self._monitor.disk_room()
            # A tenth of a core in the long run, but a false alarm or two must not leave it blind.
            if (now >= due or room < 0) and now >= rested - _BURST_SECONDS:
                return 0
            return min(max(room / _FASTEST_DISK, _POLL_SECONDS), usual, max(due - now, _POLL_SECONDS))

        while not over.wait(_POLL_SECONDS):
            disk_polling.repeat(poll, self._must_measure)
            self._must_measure.clear()
            if over.is_set():
                return
            began = time.monotonic()
            self._exceeded(self._monitor.disk(self._init))
            rested = max(rested, began) + 10 * (time.monotonic() - began)
            # Ever more seldom while it writes nothing.
            pause = min(2 * pause, _MOST_STRETCHED * usual) if size == self._monitor.size else usual
            due, size = max(began + pause, rested), self._monitor.size

    def _exceeded(self, limit: str | None) -> None:
        if limit:
            if not self._exit.stop:
                self._exit.limit = self._exit.limit or limit
            self._kill()

    def _kill(self) -> None:
        """Returns when init is dead. The kernel lets it die only after every other process in the container."""
        with suppress(psutil.Error):
            if self._init:
                self._init.kill()
        while self._is_alive():
            time.sleep(0.001)

    def _is_alive(self) -> bool:
        with suppress(psutil.Error):
            return bool(self._init and self._init.is_running() and self._init.status() != psutil.STATUS_ZOMBIE)
        return False


def clean_up(workspace: Workspace) -> None:
    """Safe to repeat, and to call for a slot that died."""
    kill_orphans(workspace)
    oci.remove(workspace)
    cgroups.Groups(workspace.root.name).remove()
    workspace.remove()
