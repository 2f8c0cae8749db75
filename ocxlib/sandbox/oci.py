"""A container from an image, under Podman or Docker. Its first process is OCX's own, and answers on a socket."""

import json
import os
import resource
import select
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import IO

import psutil

from ocxlib.errors import OcxError

from . import cgroups, engines
from .base import HOME, OURS, PROGRAMS, RESOLV_CONF, SHM_BYTES, SRC, Job
from .dialer import Dialer
from .docker_group import DockerGroup
from .engines import Engine
from .workspace import Workspace, container_uid, memory_file

_SOURCES = Path(__file__).parent
_PYTHON = Path("/usr/bin/python3")
_LIBRARIES = [path for path in (Path("/usr/lib"), Path("/usr/lib64")) if path.is_dir()]
_INIT = f"{OURS}/init"
_START_SECONDS = 300


@cache
def python() -> list[str]:
    """The node's Python inside any image: through the node's own loader, with the node's own libraries."""
    try:
        maps = subprocess.check_output([_PYTHON, "-IS", "-c", "print(open('/proc/self/maps').read())"], env={})
        mapped = [Path(word) for word in maps.decode().split() if word.startswith("/usr/lib") and ".so" in word]
        loader = next(path for path in mapped if path.name.startswith("ld"))
    except (OSError, subprocess.CalledProcessError, StopIteration) as error:
        raise OcxError(f"An image needs the node's {_PYTHON}. Install the package python3.") from error
    path = ":".join(dict.fromkeys(f"{OURS}{each.parent}" for each in mapped))
    return [f"{OURS}{loader}", "--library-path", path, f"{OURS}{_PYTHON}"]


def remove(workspace: Workspace) -> None:
    if engine := Engine.saved(_marker(workspace)):
        engine.remove_container(_name(workspace))
        _marker(workspace).unlink(missing_ok=True)


def _name(workspace: Workspace) -> str:
    return f"ocx-{workspace.root.name}"


def _marker(workspace: Workspace) -> Path:
    """Beside the workspace, which is not the node's own."""
    return Path(f"{workspace.root}.engine")


class Oci:
    own_processes = 1

    def __init__(self, job: Job, engine: Engine, image: str) -> None:
        self._job, self._engine, self._image = job, engine, engine.image(image)
        has_own_group = engine.name == "docker" and cgroups.is_version_2()
        self.groups = (
            DockerGroup(engine, _name(job.workspace)) if has_own_group else cgroups.Groups(job.workspace.root.name)
        )
        if shown := [path for path in job.hidden if any(map(path.is_relative_to, _LIBRARIES))]:
            raise OcxError(f"An image's container would see {shown[0]}. Move that out of /usr/lib.")
        workspace, self._resources = job.workspace, ExitStack()
        workspace.put(workspace.root, "init/init.py", (_SOURCES / "container_init.py").read_bytes())
        workspace.put(workspace.root, "init/python", f'#!/bin/sh\nexec {" ".join(python())} "$@"\n'.encode(), "x")
        workspace.put(workspace.root, "resolv.conf", RESOLV_CONF.encode())
        for program in workspace.programs.glob("*"):
            program.write_bytes(program.read_bytes().replace(bytes(_PYTHON), f"{_INIT}/python".encode(), 1))
        self._arguments = self._run_arguments()
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._streams: list[int] = []
        self._code: int | None = None
        self._waiter: threading.Thread | None = None

    def _mounts(self) -> dict[str, str]:
        workspace = self._job.workspace
        writable = {SRC: workspace.src, HOME: workspace.home, "/tmp": workspace.tmp}
        for number, (mount, folder) in enumerate(workspace.volumes.items()):
            writable[mount] = workspace.root / str(number) if self._engine.account else folder
        fixed = {f"{OURS}{path}": path.resolve() for path in (*_LIBRARIES, _PYTHON)} | {_INIT: workspace.root / "init"}
        fixed |= {PROGRAMS: workspace.programs} if workspace.programs.exists() else {}
        fixed |= {SRC: workspace.src} if workspace.release else {}
        for mount, folder in workspace.read_only().items():
            fixed[mount] = workspace.stand_in(folder) if self._engine.account else folder
        fixed |= {"/etc/resolv.conf": workspace.root / "resolv.conf"} if self._job.has_network else {}
        if odd := [path for path in (writable | fixed).values() if ":" in str(path)]:
            raise OcxError(f"An engine cannot mount {odd[0]}, which has a colon in it. Rename the folder.")
        return {
            mount: f"{path}:{mount}:{'ro' if mount in fixed else 'rw'}" for mount, path in (writable | fixed).items()
        }

    def _run_arguments(self) -> list[str]:
        owner, (loader, *rest) = container_uid(), python()
        words = ["run", "--rm", "--pull=never", f"--name={_name(self._job.workspace)}", "--hostname=ocx"]
        words += [f"--label={engines.label()}", "--log-driver=none", "--no-healthcheck", "--workdir=/"]
        words += ["--network=none", "--read-only", "--cap-drop=ALL", f"--shm-size={SHM_BYTES}"]
        words += ["--security-opt=no-new-privileges", "--security-opt=label=disable"]
        words += [f"--user={owner or os.geteuid()}:{owner or os.getegid()}"]
        if self._engine.name == "podman":
            words += ["--userns=keep-id", "--read-only-tmpfs=false", "--image-volume=ignore", "--http-proxy=false"]
            # OCX's cgroup or an rlimit holds it. Podman could only with a login session, and refuses it without one.
            words.append("--pids-limit=0")
        else:
            words.append(f"--pids-limit={self._job.most_processes}")
        words += [f"--volume={each}" for each in self._mounts().values()]
        return [*words, f"--entrypoint={loader}", self._image.id, *rest, "-IS", f"{_INIT}/init.py", f"{_INIT}/line"]

    def launch(self, streams: Sequence[IO[bytes]]) -> psutil.Process | None:
        self._engine.save(_marker(self._job.workspace))
        with tempfile.TemporaryFile() as output, self._listener() as listener:
            self._process = subprocess.Popen(
                self._engine.command(*self._arguments),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self._engine.environment(),
                cwd="/",
                start_new_session=True,
            )
            deadline = time.monotonic() + _START_SECONDS
            poll = select.poll()  # select() cannot take a descriptor past 1,023
            poll.register(listener, select.POLLIN)
            while not poll.poll(50):
                if self._process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    streams[2].write(f"{self._engine.name}: {engines.error_text(output.read())}\n".encode())
                    return None
            self._control = self._resources.enter_context(listener.accept()[0])
        pid = struct.unpack("3i", self._control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        try:
            if not pid:
                raise OcxError("The node cannot see the engine's processes. Run it on the engine's own host.")
            self._mount_data_folders(pid)
            self.groups.admit(pid)
            init = psutil.Process(pid)
        except (OcxError, OSError, psutil.Error) as error:
            streams[2].write(f"{error}\n".encode())
            self._control.close()
            return None
        self._streams = [os.dup(each.fileno()) for each in streams]
        self._waiter = threading.Thread(target=self._await_exit, args=(self._control,), daemon=True)
        self._waiter.start()
        return init

    def _await_exit(self, control: socket.socket) -> None:
        """Init outlives the program until the counters are read, since Docker's group goes with it."""
        with suppress(OSError):
            self._code = next(iter(control.recv(1)), None)
            if self.groups.holds_memory_and_processes:
                self.groups.exceeded_limit()
        with suppress(OSError):
            control.shutdown(socket.SHUT_WR)

    def _listener(self) -> socket.socket:
        folder, listener = self._job.workspace.root / "init", socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_DIRECTORY)
        self._resources.callback(os.close, descriptor)
        listener.bind(f"/proc/self/fd/{descriptor}/line")  # a socket's path must be short
        (folder / "line").chmod(0o666)
        listener.listen(1)
        return listener

    def _mount_data_folders(self, pid: int) -> None:
        workspace = self._job.workspace
        folders = workspace.volumes | workspace.read_only()
        for mount, folder in folders.items() if self._engine.account else ():
            command = [sys.executable, "-IS", str(_SOURCES / "mount_helper.py"), str(pid), str(folder), mount]
            command += ["read-only"] * (mount not in workspace.volumes)
            if (done := subprocess.run(command, capture_output=True)).returncode:
                raise OcxError(f"{mount} cannot be mounted: {engines.error_text(done.stderr)}")

    def release(self) -> None:
        job, workspace = self._job, self._job.workspace
        rlimits = job.rlimits()
        if self._engine.name == "docker":  # with no user namespace, it would count all of the account's processes
            rlimits.pop(resource.RLIMIT_NPROC, None)
        files = {f"{HOME}/{name}": text for name, text in workspace.home_files.items() if HOME in workspace.volumes}
        settings: dict[str, object] = {
            "command": job.command,
            "env": job.environment(self._image.env),
            "folder": SRC,
            "files": files,
        }
        settings |= {"rlimits": list(rlimits.items()), "preloads": job.preloads}
        with memory_file(json.dumps(settings).encode()) as file:
            self._send(file.fileno(), *self._streams)
        self._close_streams()

    def _close_streams(self) -> None:
        while self._streams:
            os.close(self._streams.pop())

    def _send(self, *descriptors: int) -> None:
        with suppress(OSError):  # it has ended
            if self._control:
                socket.send_fds(self._control, [b"."], descriptors)

    def dialer(self, init: int) -> Dialer:
        ours, theirs = socket.socketpair()
        with theirs:
            self._send(theirs.fileno())
        return Dialer(ours)

    def finish(self) -> int | None:
        self._close_streams()
        with self._resources:
            if self._waiter:
                self._waiter.join()
        if self._process:
            try:
                if self._process.wait(30 if self._control else 0) == 0:
                    _marker(self._job.workspace).unlink()
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        return self._code
