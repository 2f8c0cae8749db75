"""Have systemd delegate a version 2 cgroup to OCX. It owns the tree, and may undo a change to any other group."""

import os
import secrets
import signal
import subprocess
import time
from pathlib import Path

from ocxlib.errors import OcxError

from . import cgroups

ALL_HELD = "The kernel holds the limits on memory, processes and CPUs."
_SECONDS = 20
_MANAGER = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
_AS_A_UNIT = "Run OCX under the systemd units in deploy/."
_POLLED = "Memory and processes are limited by polling, and may overshoot."
_REFUSED = 'A run with the limit "cpus" is refused.'


def obtain() -> str:
    """Says which limits the kernel cannot hold and why, or nothing. Call it first: a child would stay behind."""
    if not (cause := _obtain()):
        return ""
    lacks = [] if cgroups.can_limit_memory_and_processes() else [_POLLED]
    return " ".join([*lacks, *([] if "cpu" in cgroups.parents() else [_REFUSED]), cause])


def _obtain() -> str:
    try:
        if cgroups.is_version_2() and cgroups.group_of().name != cgroups.LEAF:
            _move_into_leaf(_delegated_group())
    except OcxError as error:
        return str(error)
    except OSError as error:
        return f"Its cgroup cannot be set up: {error}. {_AS_A_UNIT}"
    finally:
        cgroups.parents.cache_clear()
    if not (missing := ", ".join(each for each in cgroups.CONTROLLERS if each not in cgroups.parents())):
        return ""
    if not cgroups.is_version_2():
        return f"This account may not write its version 1 cgroups ({missing}). Boot the host with version 2."
    return f"systemd does not delegate these controllers to this account: {missing}. {_AS_A_UNIT}"


def _delegated_group() -> Path:
    if not Path("/run/systemd/system").is_dir():
        raise OcxError("There is no systemd to delegate a cgroup, as in a container. Run the node on a host with it.")
    own = cgroups.group_of()
    is_alone = (own / "cgroup.procs").read_text().split() == [str(os.getpid())]
    if is_alone and _is_delegated(own):
        return own
    # A service stops its processes by their group, and whoever has limited a scope meant OCX too.
    if own.suffix != ".scope" or _is_limited(own):
        raise OcxError(
            f"{own.name} has no cgroup for OCX alone. Give it Delegate=yes, and make `ocx` its only command."
        )
    return _new_scope()


def _is_delegated(group: Path) -> bool:
    if not os.access(group, os.W_OK) or group.suffix not in (".service", ".scope"):
        return False
    manager = "--user" if any(part.startswith("user@") for part in group.parts) else "--system"
    return _call("systemctl", manager, "show", "--property=Delegate", "--value", "--", group.name) == "yes"


def _is_limited(group: Path) -> bool:
    files = (group / name for name in ("memory.max", "memory.high", "cpu.max"))
    return any(file.exists() and not file.read_text().startswith("max") for file in files)


def _new_scope() -> Path:
    """As `systemd-run --scope` would, but a refusal leaves this process running where it is."""
    name, pid = f"ocx-{secrets.token_hex(4)}.scope", str(os.getpid())
    properties = [("PIDs", "au", "1", pid), ("Delegate", "b", "true"), ("TasksMax", "t", str(2**64 - 1))]
    properties += [("Description", "s", "OCX"), ("CollectMode", "s", "inactive-or-failed")]
    words = ["StartTransientUnit", "ssa(sv)a(sa(sv))", name, "fail", str(len(properties))]
    words += [word for each in properties for word in each]
    holder = _hold_login_session()
    try:
        _call("busctl", "--user" if os.geteuid() else "--system", "call", *_MANAGER, *words, "0")
        deadline = time.monotonic() + _SECONDS
        while (own := cgroups.group_of()).name != name:
            if time.monotonic() > deadline:
                raise OcxError(f"systemd did not start {name}, and its journal says why. {_AS_A_UNIT}")
            time.sleep(0.01)
    except OcxError:
        os.kill(holder, signal.SIGKILL)
        os.waitpid(holder, 0)
        raise
    return own


def _hold_login_session() -> int:
    """Leaves a process there for as long as this one lives.

    Once the last session is empty systemd ends the account's scopes, so `nohup ocx up` would not outlive a logout.
    """
    silent = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)]
    command = ["tail", f"--pid={os.getpid()}", "--follow", os.devnull]
    return os.posix_spawnp("tail", command, os.environ, file_actions=silent, setsid=True)


def _call(*command: str) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise OcxError(f"systemd did not answer in {_SECONDS} s. Start OCX again.") from error
    if done.returncode:
        raise OcxError(
            f"systemd delegates no cgroup ({' '.join(done.stderr.split())}). Install the package dbus-user-session "
            "and log in as this account, not through su or sudo, or run OCX under the systemd units in deploy/."
        )
    return done.stdout.strip()


def _move_into_leaf(group: Path) -> None:
    (group / cgroups.LEAF).mkdir(exist_ok=True)
    (group / cgroups.LEAF / "cgroup.procs").write_text("0")
    offered = (group / "cgroup.controllers").read_text().split()
    (group / "cgroup.subtree_control").write_text(
        " ".join(f"+{each}" for each in cgroups.CONTROLLERS if each in offered)
    )
