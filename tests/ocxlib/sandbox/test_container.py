"""Real containers, with no server: both engines, both ways of holding limits, and a host that forbids them."""

import io
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
import pytest

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.protocol.schemas import Limits
from ocxlib.sandbox import cgroups, delegation, engines, probe, temp_workspace
from ocxlib.sandbox.container import Container, clean_up
from ocxlib.sandbox.workspace import Workspace, container_uid
from tests.support import services, wait_for
from tests.support.stack import arguments_of, is_alive, marker, sleepers


@pytest.fixture(params=["as the host allows", "without cgroups"])
def _either_way(request, monkeypatch):
    if request.param == "without cgroups":
        monkeypatch.setattr(cgroups, "parents", dict)


@pytest.fixture(scope="module")
def _store():
    with services.podman() as env:
        yield env


@pytest.fixture
def podman(_store, monkeypatch):
    for name, value in _store.items():
        monkeypatch.setenv(name, value)
    return _store


@pytest.fixture(params=["bubblewrap", "podman"])
def run_in(request):
    if request.param == "podman":
        request.getfixturevalue("podman")
    return partial(run, image=services.BUSYBOX if request.param == "podman" else None)


def run(script, hidden=(), image=None, stop=lambda _: "", env=None, pace=1, **limits):
    workspace, log = Workspace(paths.scratch() / secrets.token_hex(16)), io.BytesIO()
    workspace.create()
    try:
        limits, sandbox = Limits(**{"seconds": 60, **limits}), probe.sandbox_for(image)
        container = Container(workspace, ["sh", "-c", script], env or {}, limits, hidden, sandbox)
        exit = container.run(io.BytesIO(b"x" * 1_000_000), log, lambda: stop(log.getvalue()), pace=pace)
        return exit, log.getvalue().decode()
    finally:
        clean_up(workspace)
        assert not workspace.root.exists()
        assert not any((parent / f"ocx-{workspace.root.name}").exists() for parent in cgroups.parents().values())


@pytest.mark.usefixtures("_either_way")
def test_a_container_whose_parent_died_while_it_was_set_up_is_cleaned_up():
    workspace = Workspace(paths.scratch() / secrets.token_hex(16))
    workspace.create()
    container = Container(workspace, ["sleep", marker()], {}, Limits())
    with ExitStack() as pipes:
        pipes.callback(container._sandbox.finish)
        container._launch(pipes, [io.BytesIO()])
        init = container._init
        init.parent().kill()
        wait_for(lambda: container._sandbox._process.poll())
        assert is_alive(init)
        clean_up(workspace)
        wait_for(lambda: not is_alive(init), "its end", 10)


def test_the_workspace_of_a_killed_probe_goes_with_the_next_and_a_live_one_stays():
    holds = "from ocxlib.sandbox import temp_workspace\n"
    holds += "with temp_workspace.workspace() as w: print(w.root, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", holds], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        theirs = Path(other.stdout.readline().decode().strip())
        with temp_workspace.workspace():
            assert theirs.exists()
        other.kill()
    with temp_workspace.workspace() as ours:
        assert not theirs.exists()
        assert ours.src.exists()
    assert not ours.root.exists()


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
        ("disk_mb", 4, "mkdir d; for i in $(seq 9); do head -c 1048576 /dev/zero >d/$i; done; chmod 0 d; sleep 900"),
        ("disk_mb", 4, f"python3 -c '{UNLINKED}'"),
    ],
    ids=["memory of a tree", "orphans", "threads", "hidden files", "deleted files"],
)
def test_limits_hold_for_the_whole_tree(run_in, limit, value, script):
    assert run_in(script, **{limit: value})[0].limit == limit


@pytest.mark.usefixtures("_either_way")
def test_a_program_within_its_limits_is_left_alone(run_in):
    exit, log = run_in("sleep 0.3 & sleep 0.3 & wait; echo fine", processes=3, memory_mb=30, disk_mb=1)
    assert exit.code == 0
    assert exit.limit is None
    assert log == "fine\n"


def test_the_nodes_umask_does_not_reach_the_program(run_in):
    before = os.umask(0o077)
    try:
        assert run_in("umask; stat -c %a .")[1] == "0022\n755\n"
    finally:
        os.umask(before)


@pytest.mark.parametrize("usual", ["$PATH", "${PATH}"])
def test_a_path_may_build_on_the_usual_one(run_in, usual):
    assert run_in("echo $PATH", env={"PATH": f"/src/bin:{usual}"})[1] == "/src/bin:" + run_in("echo $PATH")[1]


def test_a_service_that_passes_its_disk_limit_is_ended_without_waiting_for_the_next_measurement():
    script = "sleep 1; while head -c 1048576 /dev/zero >$((n += 1)); do sleep 0.02; done"
    assert run(script, disk_mb=10, seconds=30, pace=1_000_000)[0].limit == "disk_mb"  # and not "seconds"


def test_what_others_write_to_the_disk_does_not_count():
    with (paths.scratch() / "other").open("wb") as other:
        exit, _ = run("sleep 1", disk_mb=1, stop=lambda _: other.write(bytes(1 << 20)) * "")
    (paths.scratch() / "other").unlink()
    assert (exit.code, exit.limit) == (0, None)


def test_cpus_are_refused_without_a_cgroup(monkeypatch):
    monkeypatch.setattr(cgroups, "parents", dict)
    with pytest.raises(OcxError, match='"cpus" cannot be enforced'):
        run("true", cpus=1)


def test_doctor_says_what_a_running_node_lacks_and_otherwise_what_a_new_one_would(tmp_path):
    def doctor():
        command, env = [sys.executable, "-m", "ocxweb", "doctor"], os.environ | {"OCX_DATA": str(tmp_path)}
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout

    (tmp_path / "nodes/far").mkdir(parents=True)
    (tmp_path / "nodes/far/limits").write_text("It lacks this.")
    with paths.Lock(tmp_path / "nodes/far/lock"):
        assert "warning  Node far: It lacks this." in doctor()
    stopped = doctor()
    assert "Node far" not in stopped
    assert (delegation.ALL_HELD in stopped) == (len(cgroups.parents()) == 3)


_KILLED_AT = """
import io, os, subprocess, sys
from pathlib import Path
from ocxlib.protocol.schemas import Limits
from ocxlib.sandbox.bubblewrap import Bubblewrap
from ocxlib.sandbox.container import Container
from ocxlib.sandbox.workspace import Workspace

def die_after(owner, name, when=lambda *_: True):
    def dying(*arguments, step=getattr(owner, name), **options):
        result = step(*arguments, **options)
        return os.kill(os.getpid(), 9) if when(*arguments) else result
    setattr(owner, name, dying)

root, moment, mark = sys.argv[1:]
container = Container(Workspace(Path(root)), ["sh", "-c", "touch ran; sleep " + mark], {}, Limits())
if moment == "spawn":
    die_after(subprocess.Popen, "__init__", lambda _, words: "--block-fd" in words)
else:
    die_after(Bubblewrap, moment)
container.run(io.BytesIO(), io.BytesIO(), str)
"""


@pytest.mark.parametrize("moment", ["spawn", "launch", "release"])
def test_a_container_dies_with_a_node_that_is_killed_while_it_is_set_up(moment):
    workspace, mark = Workspace(paths.scratch() / secrets.token_hex(16)), marker()
    workspace.create()
    try:
        killed = subprocess.run([sys.executable, "-c", _KILLED_AT, workspace.root, moment, mark], timeout=60)
        assert killed.returncode == -9
        wait_for(lambda: not any(mark in " ".join(arguments_of(each)) for each in psutil.process_iter()), "its end")
        assert moment == "release" or not (workspace.src / "ran").exists()
    finally:
        clean_up(workspace)


def test_a_container_that_may_not_start_never_runs_its_program():
    with temp_workspace.workspace() as workspace:
        container = Container(workspace, ["touch", "ran"], {}, Limits())
        assert container.run(io.BytesIO(), io.BytesIO(), str, may_start=lambda: False).code != 0
        assert not (workspace.src / "ran").exists()


def test_systemd_does_not_age_out_the_scratch_folder_of_any_process_that_uses_it(tmp_path):
    def clean():
        rule = f"d {tmp_path}/scratch - - - 0"
        subprocess.run(["systemd-tmpfiles", "--clean", "-"], input=rule, text=True, check=True)
        return list(tmp_path.glob("scratch/*/release"))

    (tmp_path / "scratch").mkdir()
    env = os.environ | {"OCX_DATA": str(tmp_path / "data"), "OCX_SCRATCH": str(tmp_path / "scratch")}
    script = "from ocxlib import paths; (paths.scratch() / 'release').touch(); print(flush=True); open(0).read()"
    with subprocess.Popen([sys.executable, "-c", script], env=env, stdin=-1, stdout=-1) as service:
        service.stdout.readline()
        assert clean()
    assert not clean()


def test_a_workspace_that_resists_is_removed():
    deep = "import os\nfor _ in range(3000): os.mkdir('folder'); os.chdir('folder')"
    assert run(f'python3 -c "{deep}"; chmod 0 folder/folder folder . ~')[0].code == 0


def test_a_data_folder_among_the_systems_files_is_covered():
    script = "ls /usr/share | head -1; cat /usr/lib/os-release 2>/dev/null; true"
    assert len(run(script)[1].split("\n")) > 3
    assert run(script, hidden=[Path("/usr/share"), Path("/usr/lib/os-release")])[1] == ""


def test_a_host_that_forbids_user_namespaces_is_told_so():
    """Inside a container that forbids them, bubblewrap really fails."""
    owner = container_uid()
    outer = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    if owner:
        outer += ["--uid", "1000", "--gid", "1000"]
    env = os.environ | {"OCX_DATA": os.environ["OCX_DATA"] + "-forbidden"}
    done = subprocess.run([*outer, sys.executable, "-m", "ocxweb", "doctor"], env=env, capture_output=True, text=True)
    assert done.returncode == 1, done
    assert "forbids user namespaces" in done.stdout, done


def test_the_networks_set_up_is_tried_and_a_missing_program_is_named(podman, monkeypatch):
    assert probe.network_problem() == probe.network_problem(probe.engine()) == ""
    monkeypatch.setattr("shutil.which", lambda name, which=shutil.which, **more: name != "ip" and which(name, **more))
    assert probe.network_problem() == "ip is missing on the node. Install the packages iptables and iproute2."


def test_ubuntus_restriction_gets_its_own_advice(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    assert "apparmor_parser" in probe.advice_for("bwrap: setting up uid map: Permission denied", tmp_path)


def test_inside_a_container_the_advice_names_composes_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "_CONTAINER_MARKS", [tmp_path / ".dockerenv"])
    assert "security_opt" not in probe.advice_for("bwrap: No permissions to create new namespace", tmp_path)
    (tmp_path / ".dockerenv").touch()
    assert "security_opt" in probe.advice_for("bwrap: No permissions to create new namespace", tmp_path)


def test_a_nul_cannot_begin_an_option_of_bubblewraps(tmp_path):
    with pytest.raises(OcxError, match="NUL"):
        Container(Workspace(tmp_path), ["true"], {"A": "b\0--chdir\0/"}, Limits())


def test_measuring_the_disk_leaves_a_programs_files_as_they_are():
    script = "touch f; chmod 444 f; mkdir d; chmod 0 d; until [ -x d ] || [ $((n += 1)) = 20 ]; do sleep .05; done"
    assert run(f"{script}; stat -c %a f")[1] == "444\n"


def test_a_program_is_an_ordinary_user_with_no_network_and_few_folders_to_write(run_in):
    script = """pwd; echo $HOME $GIVEN; wc -c; grep CapEff /proc/self/status
    grep -c : /proc/net/dev; test "$(id -u)" != 0 && echo ordinary
    for place in . ~ /tmp / /etc /bin /run/ocx/usr/lib; do touch $place/new 2>/dev/null && echo $place; done
    kill -9 $$"""
    exit, log = run_in(script, env={"GIVEN": "a b"})
    assert log.split() == f"/src /home/ocx a b 1000000 CapEff: {'0' * 16} 1 ordinary . /home/ocx /tmp".split()
    assert exit.code == 137


@pytest.mark.usefixtures("_either_way")
def test_a_program_can_raise_none_of_its_own_limits(run_in):
    _, log = run_in("cat /proc/self/limits", disk_mb=7)
    limits = {line[:26].strip(): line[26:].split()[:2] for line in log.splitlines()}
    assert limits["Max core file size"] == ["0", "0"]
    assert limits["Max file size"] == [str(8 << 20)] * 2


@pytest.mark.usefixtures("_either_way")
def test_a_programs_name_is_not_taken_for_a_variable():
    with temp_workspace.workspace() as workspace:
        workspace.put(workspace.src, "a=b", b'#!/bin/sh\necho "$1"', "x")
        exit = Container(workspace, ["./a=b", "c=d"], {}, Limits()).run(io.BytesIO(), log := io.BytesIO(), str)
    assert log.getvalue() == b"c=d\n"
    assert exit.code == 0


@pytest.mark.parametrize(("limit", "script"), [("seconds", "sleep 900"), ("output_mb", "yes")])
def test_the_time_and_output_limits_end_a_program(run_in, limit, script):
    assert run_in(script, **{limit: 1})[0].limit == limit


def test_a_stop_is_term_and_then_kill_for_every_process(run_in, monkeypatch):
    monkeypatch.setattr("ocxlib.sandbox.container._GRACE_SECONDS", 1)
    mark = marker()
    script = f"(trap '' TERM; echo ready; exec setsid sleep {mark}) & trap 'echo bye' TERM; wait; wait"
    exit, log = run_in(script, stop=lambda log: "Stopped." * (b"ready" in log and bool(sleepers(mark))))
    assert exit.stop == "Stopped."
    assert log == "ready\nbye\n"
    assert sleepers(mark) == []


def test_a_program_whose_helper_waits_for_its_end_is_not_suspended(run_in):
    helper = "subprocess.Popen(['sh', '-c', 'trap : TERM; echo ready; read x; read x'], stdin=-1).wait()"
    exit, _ = run_in(f'exec python3 -c "import subprocess; {helper}"', stop=lambda log: "Stopped." * (b"ready" in log))
    assert exit.code == 143


@pytest.mark.parametrize("script", ["{}; echo went on", "({}; true) | cat; echo went on"])
def test_a_program_under_a_shell_has_its_time_to_clean_up(run_in, script):
    program = """sh -c 'trap "sleep 0.3; echo cleaned >&2; exit" TERM; sh -c "echo ready >&2; exec sleep 900" & wait'"""
    exit, log = run_in(script.format(program), stop=lambda log: "Stopped." * (b"ready" in log))
    assert (exit.code, log) == (143, "ready\ncleaned\n")


@pytest.mark.parametrize(
    "script",
    [
        'python3 -c "print(1); import time; time.sleep(60)"',
        """perl -e 'use v5.12; say 1; sleep 60'""",
        "(echo 0; sleep 60) | sed s/0/1/ | grep 1 | cut -c1",
        """awk 'BEGIN { print 1; while (1) {} }'""",
    ],
    ids=["python", "perl", "filters", "awk"],
)
def test_a_line_is_in_the_log_while_its_program_runs(script):
    exit, log = run(script, stop=lambda log: "Stopped." * (log == b"1\n"), seconds=20)
    assert exit.stop == "Stopped."
    assert log.startswith("1\n")


def test_a_program_is_told_not_to_buffer_and_still_has_no_terminal(run_in):
    script = 'test -t 1 || echo "$PYTHONUNBUFFERED [$PERL5OPT] ${RUBYOPT#* }"; set -- $RUBYOPT; cat "${1#-r}"'
    assert run_in(script, env={"PERL5OPT": "", "RUBYOPT": "-w"})[1] == "1 [] -w\nSTDOUT.sync = true\n"


def test_only_a_library_that_the_image_has_is_preloaded(podman, monkeypatch):
    assert run("echo $LD_PRELOAD", image=services.BUSYBOX)[1] == "\n"
    monkeypatch.setattr("ocxlib.sandbox.unbuffered_output.STDBUF", ["/usr/bin/fossil", "/bin/sh"])
    assert run("echo $LD_PRELOAD", image=services.BUSYBOX)[1].splitlines()[-1] == "/bin/sh"


def test_a_program_that_the_image_lacks_fails_with_its_name(podman):
    workspace, log = Workspace(paths.scratch() / secrets.token_hex(16)), io.BytesIO()
    workspace.create()
    container = Container(workspace, ["absent"], {}, Limits(), sandbox=probe.sandbox_for(services.BUSYBOX))
    assert container.run(io.BytesIO(), log, str).code == 127
    assert b"absent cannot be started" in log.getvalue()
    clean_up(workspace)


def test_only_images_that_ocx_pulled_are_removed_when_unused(podman):
    for name in ("old", "used"):
        services.call_podman(podman, "tag", services.BUSYBOX, f"localhost/{name}")
        (paths.inside("images") / name).write_text(f"localhost/{name}")
    os.utime(paths.inside("images") / "old", (time.time() - 31 * 86400,) * 2)
    probe.engine().remove_unused_images()
    listed = set(services.call_podman(podman, "images", "--format={{.Repository}}").split())
    assert listed - {engines.EMPTY_IMAGE[:-2]} == {"localhost/used", services.BUSYBOX[:-2]}


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("./check.sh", "is not executable. Run chmod +x ./check.sh and check that in"),
        ("check.sh", "The checkout has a file of that name: write ./check.sh"),
        ("./chekc.sh", "The checkout has no such file"),
        ("./scripts", "is a folder"),
        ("absent", 'Name it in "packages"'),
    ],
)
def test_a_program_that_cannot_start_is_refused_with_the_cause(program, cause):
    with temp_workspace.workspace() as workspace:
        (workspace.src / "check.sh").write_text("true\n")
        (workspace.src / "scripts").mkdir()
        with pytest.raises(OcxError) as refusal:
            Container(workspace, [program], {}, Limits()).run(io.BytesIO(), io.BytesIO(), str)
    assert cause in str(refusal.value)
    assert ("/usr" in str(refusal.value)) == (program == "absent")
