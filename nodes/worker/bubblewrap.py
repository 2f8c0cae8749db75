"""The command line of a bubblewrap container: the node's system files read-only, a workspace, and no network."""

import os
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from .workspace import Workspace, payload_owner

PATH = "/usr/local/bin:/usr/bin:/bin"
PROGRAMS = "/run/ocx/bin"
_SRC, HOME = "/src", "/home/ocx"
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
# What programs need from /etc. The rest of it may hold the host's secrets.
_ETC = ["alternatives", "ld.so.cache", "fonts", "java*", "maven", "mime.types", "os-release", "protocols", "services"]
_ETC += ["ssl/certs", "ssl/openssl.cnf"]
_OWN_ETC = {
    "passwd": f"ocx:x:1000:1000::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "group": "ocx:x:1000:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost ocx\n::1 localhost\n",
}
_SHM_BYTES = 64 << 20


@cache
def _system() -> list[Path]:
    found = [Path("/", name) for name in _SYSTEM] + [path for glob in _ETC for path in Path("/etc").glob(glob)]
    return [path for path in found if path.exists()]


def _is_shown(path: Path) -> bool:
    return any(path.is_relative_to(each) for each in _system())


def environment(given: dict[str, str]) -> dict[str, str]:
    return {"PATH": PATH, "HOME": HOME, "LANG": "C.UTF-8"} | given


def has_program(program: str, search_path: str, workspace: Workspace) -> bool:
    places = [program] if "/" in program else [f"{folder or '.'}/{program}" for folder in search_path.split(":")]
    for place in places:
        inside = Path(os.path.normpath(Path(_SRC) / place))
        mounts = {_SRC: workspace.src, PROGRAMS: workspace.root / "bin"} | {HOME: workspace.home} | workspace.lasting
        if inside.is_relative_to(HOME) and str(inside.relative_to(HOME)) in workspace.home_files:
            mounts[HOME] = workspace.home
        for mount, folder in mounts.items():
            if inside.is_relative_to(mount):
                inside = folder / inside.relative_to(mount)
                break
        # os.path, because it answers False to a name that is too long.
        on_host = Path(os.path.realpath(inside))
        visible = _is_shown(on_host) or any(on_host.is_relative_to(folder) for folder in mounts.values())
        if visible and os.path.isfile(on_host) and os.access(on_host, os.X_OK):  # noqa: PTH113
            return True
    return False


def options(workspace: Workspace, env: dict[str, str], hidden: Iterable[Path]) -> list[str]:
    words = ["--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session"]
    words += ["--cap-drop", "ALL", "--uid", "1000", "--gid", "1000", "--hostname", "ocx", "--clearenv"]
    for path in _system():
        is_merged = path.parent == Path("/") and path.is_symlink()
        words += ["--symlink", str(path.readlink()), str(path)] if is_merged else ["--ro-bind", str(path), str(path)]
    for path in sorted(filter(_is_shown, set(hidden)), reverse=True):
        if path.exists() and (not payload_owner() or all(each.stat().st_mode & 0o001 for each in path.parents)):
            cover = ["--tmpfs", str(path), "--remount-ro"] if path.is_dir() else ["--ro-bind", "/dev/null"]
            words += [*cover, str(path)]
    for name, content in _OWN_ETC.items():
        workspace.put(workspace.root, name, content.encode())
        words += ["--ro-bind", str(workspace.root / name), f"/etc/{name}"]
    words += ["--proc", "/proc", "--dev", "/dev", "--size", str(_SHM_BYTES), "--tmpfs", "/dev/shm"]
    words += ["--ro-bind" if workspace.release else "--bind", str(workspace.src), _SRC]
    words += ["--bind", str(workspace.home), HOME, "--bind", str(workspace.tmp), "/tmp"]
    for number, (mount, folder) in enumerate(workspace.lasting.items()):
        words += ["--bind", str(workspace.root / str(number) if payload_owner() else folder), mount]
    for name in workspace.home_files if HOME in workspace.lasting else ():
        words += ["--bind", str(workspace.home / name), f"{HOME}/{name}"]
    if (workspace.root / "bin").exists():
        words += ["--ro-bind", str(workspace.root / "bin"), PROGRAMS]
    words += ["--chdir", _SRC, "--remount-ro", "/dev", "--remount-ro", "/"]
    return words + [word for name, value in env.items() for word in ("--setenv", name, value)]


def launcher(workspace: Workspace, cgroup_files: list[Path]) -> list[str]:
    """Joins the cgroups, gives up root, and becomes bubblewrap."""
    # Under memory pressure the kernel should pick the container before the node.
    join = 'echo 1000 >/proc/self/oom_score_adj; while [ "$1" != -- ]; do echo 0 >"$1" || exit; shift; done; shift'
    words = ["/bin/sh", "-c", f'{join}; exec "$@"', "sh", *map(str, cgroup_files), "--"]
    if owner := payload_owner():
        if workspace.lasting:
            # The containers' account cannot walk through the data folder, so root mounts these where it can.
            mount = f'while [ "$1" != -- ]; do {shutil.which("mount")} --bind "$1" "$2" || exit; shift 2; done; shift'
            words += [shutil.which("unshare") or "unshare", "--mount", "/bin/sh", "-c", f'{mount}; exec "$@"', "sh"]
            for number, folder in enumerate(workspace.lasting.values()):
                words += [str(folder), str(workspace.root / str(number))]
            words.append("--")
        # Started by root, the program would be root on the host, whatever --uid says.
        words += [shutil.which("setpriv") or "setpriv", f"--reuid={owner}", f"--regid={owner}", "--clear-groups"]
    return [*words, shutil.which("bwrap") or "bwrap"]
