"""A bubblewrap container: the node's system files read-only, a workspace, and no network."""

import json
import os
import resource
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import IO

import psutil

from ocxlib.errors import OcxError

from . import cgroups, syscall_filter
from .base import HOME, OURS, PROGRAMS, RESOLV_CONF, SHM_BYTES, SRC, Job
from .dialer import Dialer
from .workspace import Workspace, container_uid, memory_file, pipe

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
# What programs need from /etc. The rest of it may hold the host's secrets.
_ETC = ["alternatives", "ld.so.cache", "fonts", "java*", "maven", "mime.types", "os-release", "protocols", "services"]
_ETC += ["ssl/certs", "ssl/openssl.cnf"]
_OWN_ETC = {
    "passwd": f"ocx:x:1000:1000::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "group": "ocx:x:1000:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost ocx\n::1 localhost\n",
}
_NETWORK_ETC = {"resolv.conf": RESOLV_CONF, "nsswitch.conf": "hosts: files dns\n"}
_AUTHORITIES = Path("/etc/ssl/certs/ca-certificates.crt")
_TRUSTED_BY = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS")
TRUST = dict.fromkeys(_TRUSTED_BY, str(_AUTHORITIES)) if _AUTHORITIES.exists() else {}
"""A toolchain has a list of authorities of its own, which lacks any that the operator added to the system's."""
_RUNNING_MARK = "unattended"
"""In the workspace's root, while a process of its container may be alive. It spares most runs a search."""
_GUARD = ["/bin/sh", "-c", "read -r init; read -r _; kill -KILL $init 0"]
"""bubblewrap dies with its parent only once it is set up. This kills it whenever its parent's pipe closes: by its
process group at first, and by its init, which leaves that group when it is released."""


@cache
def _system() -> list[Path]:
    found = [Path("/", name) for name in _SYSTEM] + [path for glob in _ETC for path in Path("/etc").glob(glob)]
    return [path for path in found if path.exists()]


def _is_mounted(path: Path) -> bool:
    return any(f"{path}/".startswith(f"{each}/") for each in _system())  # is_relative_to is twenty times as slow


def _files_named(program: str, search_path: str, workspace: Workspace) -> Iterator[Path]:
    """Where the container would look for it and find something, as paths on the host."""
    candidates = [program] if "/" in program else [f"{folder or '.'}/{program}" for folder in search_path.split(":")]
    for candidate in candidates:
        inside = Path(os.path.normpath(Path(SRC) / candidate))
        mounts = {SRC: workspace.src, PROGRAMS: workspace.programs} | {HOME: workspace.home} | workspace.volumes
        if inside.is_relative_to(HOME) and str(inside.relative_to(HOME)) in workspace.home_files:
            mounts[HOME] = workspace.home
        for mount, folder in mounts.items():
            if inside.is_relative_to(mount):
                inside = folder / inside.relative_to(mount)
                break
        # os.path, because it answers False to a name that is too long.
        on_host = Path(os.path.realpath(inside))
        for mount, folder in workspace.read_only().items():  # a link may lead there too, as in a .venv
            mounts[mount] = folder
            if on_host.is_relative_to(mount):
                on_host = Path(os.path.realpath(folder / on_host.relative_to(mount)))
        visible = _is_mounted(on_host) or any(on_host.is_relative_to(folder) for folder in mounts.values())
        if visible and os.path.exists(on_host):  # noqa: PTH110
            yield on_host


def _check_program(program: str, search_path: str, workspace: Workspace) -> None:
    if any(path.is_file() and os.access(path, os.X_OK) for path in _files_named(program, search_path, workspace)):
        return
    found, name = list(_files_named(program, search_path, workspace)), program[:200]
    files = [path for path in found if path.is_file()]
    if files:
        is_checked_in = files[0].is_relative_to(os.path.realpath(workspace.src))
        fix = f"Run chmod +x {shlex.quote(name)} and check that in" if is_checked_in else "Make it executable"
        raise OcxError(f'The file "{name}" is not executable. {fix}, or put its interpreter, such as sh, before it.')
    if found and "/" in program:
        raise OcxError(f'"{name}" is a folder, and no program. Correct the command.')
    if "/" not in program and any(path.is_file() for path in _files_named(program, ".", workspace)):
        advice = f"The checkout has a file of that name: write ./{name}."
    elif "/" in program and not program.startswith("/") and " " not in program:
        advice = "The checkout has no such file. Check it in, or correct the path."
    else:
        advice = (
            'Name it in "packages", install it under /usr on the node, '
            "or correct the command: no shell splits it into words."
        )
    raise OcxError(f'The program "{name}" is not in the container. {advice}')


@cache
def _fixed_options() -> tuple[str, ...]:
    words = ["--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session"]
    words += ["--cap-drop", "ALL", "--uid", "1000", "--gid", "1000", "--hostname", "ocx", "--clearenv"]
    for path in _system():
        is_merged = path.parent == Path("/") and path.is_symlink()
        words += ["--symlink", str(path.readlink()), str(path)] if is_merged else ["--ro-bind", str(path), str(path)]
    return tuple(words)


def _options(job: Job, env: dict[str, str]) -> list[str]:
    workspace, words = job.workspace, list(_fixed_options())
    for path in sorted(filter(_is_mounted, set(job.hidden)), reverse=True):
        if path.exists() and (not container_uid() or all(each.stat().st_mode & 0o001 for each in path.parents)):
            cover = ["--tmpfs", str(path), "--remount-ro"] if path.is_dir() else ["--ro-bind", "/dev/null"]
            words += [*cover, str(path)]
    words += ["--proc", "/proc", "--dev", "/dev", "--size", str(SHM_BYTES), "--tmpfs", "/dev/shm"]
    words += ["--ro-bind" if workspace.release else "--bind", str(workspace.src), SRC]
    words += ["--bind", str(workspace.home), HOME, "--bind", str(workspace.tmp), "/tmp"]
    for number, (mount, folder) in enumerate(workspace.volumes.items()):
        words += ["--bind", str(workspace.root / str(number) if container_uid() else folder), mount]
    for mount, folder in workspace.read_only().items():
        words += ["--ro-bind", str(workspace.stand_in(folder) if container_uid() else folder), mount]
    for name in workspace.home_files if HOME in workspace.volumes else ():
        words += ["--bind", str(workspace.home / name), f"{HOME}/{name}"]
    words += ["--ro-bind", str(workspace.root / "init"), f"{OURS}/init"]
    if workspace.programs.exists():
        words += ["--ro-bind", str(workspace.programs), PROGRAMS]
    words += ["--chdir", SRC, "--remount-ro", "/dev", "--remount-ro", "/"]
    return words + [word for name, value in env.items() for word in ("--setenv", name, value)]


def _launcher(job: Job, cgroup_files: list[Path]) -> list[str]:
    """Joins the cgroups, sets the umask and the limits on files, gives up root, and becomes bubblewrap."""
    workspace, rlimits = job.workspace, _rlimits(job)
    limit = f"ulimit -c {rlimits[resource.RLIMIT_CORE] // 512} && ulimit -f {rlimits[resource.RLIMIT_FSIZE] // 512}"
    # Under memory pressure the kernel should pick the container before the node.
    join = 'echo 1000 >/proc/self/oom_score_adj; while [ "$1" != -- ]; do echo 0 >"$1" || exit; shift; done; shift'
    words = ["/bin/sh", "-c", f'{join}; umask 022; {limit} && exec "$@"', "sh", *map(str, cgroup_files), "--"]
    if owner := container_uid():
        if folders := workspace.data_folders():
            # The containers' account cannot walk through the data folder, so root mounts these where it can.
            mount = f'while [ "$1" != -- ]; do {shutil.which("mount")} --bind "$1" "$2" || exit; shift 2; done; shift'
            words += [shutil.which("unshare") or "unshare", "--mount", "/bin/sh", "-c", f'{mount}; exec "$@"', "sh"]
            for number, folder in enumerate(folders):
                words += [str(folder), str(workspace.root / str(number))]
            words.append("--")
        # Started by root, the program would be root on the host, whatever --uid says.
        words += [shutil.which("setpriv") or "setpriv", f"--reuid={owner}", f"--regid={owner}", "--clear-groups"]
    return [*words, shutil.which("bwrap") or "bwrap"]


def _rlimits(job: Job) -> dict[int, int]:
    """No process may raise its own."""
    ceilings = {kind: resource.getrlimit(kind)[1] for kind in job.rlimits()}
    return {
        kind: value if ceilings[kind] == resource.RLIM_INFINITY else min(value, ceilings[kind])
        for kind, value in job.rlimits().items()
    }


def _command(job: Job) -> list[str]:
    """Processes are counted for each user namespace, so only their limit is set inside."""
    words, most = ["/usr/bin/env", "-u", "PWD", "--"], _rlimits(job).get(resource.RLIMIT_NPROC)
    if most or "=" in job.command[0]:  # env would take such a name for a variable
        words += ["/usr/bin/prlimit", f"--nproc={most}" if most else "--core=0", "--"]
    return [*words, *job.command]


def _marker(workspace: Workspace) -> str:
    return f"OCX_CONTAINER_{workspace.root.name}"


def kill_orphans(workspace: Workspace) -> None:
    """One whose parent and guard were both killed while it was set up hangs, or runs on."""
    if not os.path.exists(workspace.root / _RUNNING_MARK):  # noqa: PTH110 (it answers False where it may not look)
        return
    mark, ours = _marker(workspace), (os.geteuid(), container_uid())

    def is_orphan(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return mark in process.cmdline() and process.uids().real in ours
        return False

    while orphans := list(filter(is_orphan, psutil.process_iter())):
        for orphan in orphans:
            with suppress(psutil.NoSuchProcess):
                orphan.kill()


class Bubblewrap:
    own_processes = 2

    def __init__(self, job: Job) -> None:
        library = next(filter(os.path.exists, job.preloads), None)
        trust = TRUST if job.workspace.read_only() else {}
        env = job.environment(trust | ({"LD_PRELOAD": library} if library else {}))
        _check_program(job.command[0], env["PATH"], job.workspace)
        self._job, self._options, self._resources = job, _options(job, env), ExitStack()
        self._filter = syscall_filter.program()
        self.groups = cgroups.Groups(job.workspace.root.name)

    def launch(self, streams: Sequence[IO[bytes]]) -> psutil.Process | None:
        workspace = self._job.workspace
        (workspace.root / _RUNNING_MARK).touch()
        with ExitStack() as theirs:
            self._status, status_out = pipe(self._resources, theirs)
            waiting, self._unblock = pipe(theirs, self._resources)
            # From a file, so that the variables and the host's paths are on no command line.
            options = theirs.enter_context(memory_file(os.fsencode("\0".join([*self._options, ""]))))
            rules = theirs.enter_context(memory_file(self._filter))
            own = _OWN_ETC | (_NETWORK_ETC if self._job.has_network else {})
            etc = {name: theirs.enter_context(memory_file(own[name].encode())).fileno() for name in own}
            words = ["--unsetenv", _marker(workspace)]  # only so that its command line tells whose it is
            for name, file in etc.items():  # a copy is cheaper than a mount. The options then make it read-only
                words += ["--perms", "0644", "--file", str(file), f"/etc/{name}"]
            words += ["--args", str(options.fileno()), "--json-status-fd", str(status_out.fileno())]
            words += ["--seccomp", str(rules.fileno())]
            words += ["--block-fd", str(waiting.fileno()), "--", *_command(self._job)]
            group = self._start_guard()
            self._process = subprocess.Popen(
                [*_launcher(self._job, self.groups.entry_files), *words],
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                pass_fds=(options.fileno(), rules.fileno(), status_out.fileno(), waiting.fileno(), *etc.values()),
                env={},
                cwd="/",
                process_group=group,
            )
        with suppress(ValueError, KeyError, psutil.Error):  # bubblewrap failed, or is already done
            init = psutil.Process(json.loads(self._status.readline())["child-pid"])
            with suppress(BrokenPipeError):
                self._lifeline.write(b"%d\n" % init.pid)
            return init
        kill_orphans(workspace)
        return None

    def _start_guard(self) -> int:
        """Returns its process group. It keeps `_unblock` open, so that this process's death releases nothing."""
        with ExitStack() as theirs:
            watched, self._lifeline = pipe(theirs, self._resources)
            guard = subprocess.Popen(
                _GUARD, stdin=watched, stdout=self._unblock, stderr=subprocess.DEVNULL, env={}, cwd="/", process_group=0
            )
        self._resources.callback(guard.wait)
        self._resources.callback(guard.kill)
        return guard.pid

    def release(self) -> None:
        with suppress(BrokenPipeError):
            self._unblock.write(b"\n")

    def dialer(self, init: int) -> Dialer:
        return Dialer.joining(init)

    def finish(self) -> int | None:
        with self._resources:
            self._process.kill()
            self._process.wait()
            (self._job.workspace.root / _RUNNING_MARK).unlink(missing_ok=True)
            return next((each["exit-code"] for each in map(json.loads, self._status) if "exit-code" in each), None)
