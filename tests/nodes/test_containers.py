"""Real containers, with no server: both ways of holding limits, and a host that forbids them."""

import io
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from nodes.worker import cgroups, probe
from nodes.worker.container import Container, clean_up
from nodes.worker.workspace import Workspace, payload_owner
from ocxweb import folders
from ocxweb.errors import OcxError
from ocxweb.protocol.shapes import Limits


@pytest.fixture(params=["as the host allows", "without cgroups"])
def _either_way(request, monkeypatch):
    if request.param == "without cgroups":
        monkeypatch.setattr(cgroups, "parents", dict)


def run(script, hidden=(), **limits):
    workspace, log = Workspace(folders.scratch() / secrets.token_hex(16)), io.BytesIO()
    workspace.create()
    try:
        container = Container(workspace, ["sh", "-c", script], {}, Limits(**{"seconds": 60, **limits}), hidden)
        return container.run(io.BytesIO(b"x" * 1_000_000), log, lambda: ""), log.getvalue().decode()
    finally:
        clean_up(workspace)
        assert not workspace.root.exists()
        assert not any((parent / f"ocx-{workspace.root.name}").exists() for parent in cgroups.parents().values())


HOG = "python3 -c 'import time; a = b\"x\" * (40 << 20); time.sleep(900)' &"
THREADS = (
    "python3 -c 'import threading, time; [threading.Thread(target=time.sleep, args=[9]).start() for _ in range(30)]'"
)
UNLINKED = "import tempfile, time; f = [tempfile.TemporaryFile(buffering=0) for _ in range(9)]"
UNLINKED += "; [each.write(bytes(1 << 20)) for each in f]; time.sleep(900)"


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(
    ("limit", "value", "script"),
    [
        ("memory_mb", 100, f"{HOG * 4} wait"),
        ("processes", 10, "for i in $(seq 40); do (setsid sleep 900 &); done; sleep 900"),
        ("processes", 10, THREADS),
        ("disk_mb", 4, "mkdir d; for i in $(seq 9); do head -c 1M /dev/zero >d/$i; done; chmod 0 d; sleep 900"),
        ("disk_mb", 4, f"python3 -c '{UNLINKED}'"),
    ],
    ids=["memory of a tree", "orphans", "threads", "hidden files", "deleted files"],
)
def test_29_limits_hold_for_the_whole_tree(limit, value, script):
    assert run(script, **{limit: value})[0].limit == limit


@pytest.mark.usefixtures("_either_way")
def test_a_program_within_its_limits_is_left_alone():
    exit, log = run("sleep 0.3 & sleep 0.3 & wait; echo fine", processes=3, memory_mb=30, disk_mb=1)
    assert (exit.code, exit.limit, log) == (0, None, "fine\n")


def test_7_cpus_are_refused_without_a_cgroup(monkeypatch):
    monkeypatch.setattr(cgroups, "parents", dict)
    with pytest.raises(OcxError, match='"cpus" cannot be enforced'):
        run("true", cpus=1)


def test_a_workspace_that_resists_is_removed():
    deep = "import os\nfor _ in range(3000): os.mkdir('folder'); os.chdir('folder')"
    assert run(f'python3 -c "{deep}"; chmod 0 folder/folder folder . ~')[0].code == 0


def test_a_data_folder_among_the_systems_files_is_covered():
    script = "ls /usr/share | head -1; cat /usr/lib/os-release 2>/dev/null; true"
    assert len(run(script)[1].split("\n")) > 3
    assert run(script, hidden=[Path("/usr/share"), Path("/usr/lib/os-release")])[1] == ""


def test_a_host_that_forbids_user_namespaces_is_told_so():
    """Inside a container that forbids them, bubblewrap really fails."""
    owner = payload_owner()
    outer = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    if owner:
        outer += ["--uid", "1000", "--gid", "1000"]
    env = os.environ | {"OCX_DATA": os.environ["OCX_DATA"] + "-forbidden"}
    done = subprocess.run([*outer, sys.executable, "-m", "ocxweb", "doctor"], env=env, capture_output=True, text=True)
    assert (done.returncode, "forbids user namespaces" in done.stdout) == (1, True), done


def test_ubuntus_restriction_gets_its_own_cure(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    assert "apparmor_parser" in probe.cure("bwrap: setting up uid map: Permission denied", tmp_path)


def test_a_nul_cannot_begin_an_option_of_bubblewraps(tmp_path):
    with pytest.raises(OcxError, match="NUL"):
        Container(Workspace(tmp_path), ["true"], {"A": "b\0--chdir\0/"}, Limits())


def test_measuring_the_disk_leaves_a_programs_files_as_they_are():
    script = "touch f; chmod 444 f; mkdir d; chmod 0 d; until [ -x d ] || [ $((n += 1)) = 20 ]; do sleep .05; done"
    assert run(f"{script}; stat -c %a f")[1] == "444\n"
