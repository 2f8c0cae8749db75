"""Workers, scheduled commands, migrations, snapshots, limits and logs."""

import base64
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ocxlib.errors import DiskFull, OcxError
from ocxlib.protocol.pages import App
from ocxlib.protocol.planner import Refusal
from ocxlib.protocol.schemas import Invalid
from ocxlib.sandbox.masking import Mask
from releases import rollout
from releases.host import client, logs, one_off, snapshots, switch_records
from releases.host.schedule import Schedule
from releases.host.spec import Secrets, Spec
from tests.support import wait_for
from tests.support.programs import service

SERVICE = {"serve": "service", "command": ["python3", "server.py"]}


def sh(script):
    return ["sh", "-c", script]


def appending(word):
    return sh(f"printf '{word} ' >>/data/note")


def states(hosting, spec):
    return {each.name: each.state for each in hosting.status(spec).processes}


def test_workers_are_kept_running_and_never_beside_those_of_the_last_release(hosting):
    slow_to_end = "trap 'sleep 1; rmdir /data/only; exit' TERM"
    alone = sh(f"mkdir /data/only || echo twice; {slow_to_end}; cat version; echo; sleep 900 & wait")
    first = hosting.serve(service("one"), workers={"queue": alone, "broken": sh("exit 7")}, **SERVICE)
    wait_for(lambda: states(hosting, first) == {"web": "running", "queue": "running", "broken": "failing"})
    assert "exited with 7" in client.call("problems", project="demo")["app"]
    wait_for(lambda: "queue | one" in hosting.log(first))
    second = hosting.serve(service("two"), workers={"queue": alone}, **SERVICE)
    wait_for(lambda: "queue | two" in hosting.log(second))
    assert "twice" not in hosting.log(second)
    assert client.call("problems", project="demo") == {}


def test_a_scheduled_command_starts_when_it_is_due_and_never_twice_at_once(hosting):
    waiting = sh("echo begun; until [ -e /data/go ]; do sleep 0.05; done; exit 3")
    leap_day = "30 2 29 2 *"  # so that the app host's own clock does not start it
    spec = hosting.serve(service("one"), schedule={leap_day: waiting}, **SERVICE)
    schedule, served = Schedule(), hosting.app_host.host.reconciler.pool.running()
    due = datetime(2096, 2, 29, 2, 30, tzinfo=UTC)
    for now in (due - timedelta(days=1), due - timedelta(seconds=1)):
        schedule.start_due(served, now)
    assert states(hosting, spec)[leap_day] == "waiting"
    for now in (due, due + timedelta(seconds=1), due.replace(year=2104)):
        schedule.start_due(served, now)
    assert hosting.log(spec).count("still running") == 1
    (spec.data / "go").touch()
    wait_for(lambda: states(hosting, spec)[leap_day] == "failing")
    assert hosting.log(spec).count("| begun") == 1


@pytest.mark.parametrize("ends", ["before", "after"])
def test_a_scheduled_commands_failure_outlasts_a_switch(hosting, ends):
    def serve(version):
        spec = hosting.serve(service(version), schedule={leap_day: failing}, **SERVICE)
        return spec, [hosting.app_host.host.reconciler.pool.find(spec)]

    failing, leap_day = sh("until [ -e /data/go ]; do sleep 0.05; done; exit 3"), "30 2 29 2 *"
    schedule, due = Schedule(), datetime(2096, 2, 29, 2, 30, tzinfo=UTC)
    first, served = serve("one")
    for now in (due - timedelta(days=1), due):
        schedule.start_due(served, now)
    if ends == "before":
        (first.data / "go").touch()
        wait_for(lambda: states(hosting, first)[leap_day] == "failing")
    second, served = serve("two")
    schedule.start_due(served, due)
    (first.data / "go").touch()
    wait_for(lambda: states(hosting, second)[leap_day] == "failing")


def test_a_migration_runs_once_before_an_accept_and_not_before_a_rollback(hosting):
    first = hosting.serve(service("one"), migrate=appending("one"), **SERVICE)
    second = hosting.release(service("two"), migrate=appending("two"), **SERVICE)
    request = hosting.switch(second, answer=False)
    hosting.restart_host()
    hosting.switch(second, request=request)
    hosting.switch(first, migrate=False)
    seen = hosting.get().json()
    assert seen["version"] == "one"
    assert seen["note"] == "one two "
    assert [each.served for each in snapshots.of("demo", "app")] == [first.release, ""]


@pytest.mark.parametrize("step", ["migrating", "migrated", "done"])
def test_a_switch_that_meets_a_full_disk_goes_on_later_and_migrates_once(hosting, monkeypatch, step):
    def save_unless_full(record, save=switch_records.Record.save):
        return Path("/dev/full").write_text("x") if record.step == step else save(record)

    hosting.serve(service("one"), **SERVICE)
    second = hosting.release(service("two"), migrate=appending("two"), **SERVICE)
    with monkeypatch.context() as full:
        full.setattr(switch_records.Record, "save", save_unless_full)
        with pytest.raises(DiskFull):
            hosting.switch(second, request="a" * 64)
    assert hosting.get().json()["version"] == "one"
    hosting.switch(second, request="a" * 64)
    assert [hosting.get().json()[each] for each in ("version", "note")] == ["two", "two "]


def test_an_apps_log_on_a_full_disk_does_not_flood_the_servers_output(hosting, capsys):
    spec = hosting.release(service("one"), **SERVICE)
    logs.files_of(*spec.app_key, logs.SERVED)[0].symlink_to("/dev/full")
    logs.note(spec, "A line")
    assert "No space" not in capsys.readouterr().err


def test_a_migration_that_fails_or_was_broken_off_switches_nothing_and_is_not_repeated(hosting):
    first, failing = hosting.serve(service("one"), **SERVICE), sh("printf half >>/data/note; echo no table; exit 2")
    second = hosting.release(service("two"), migrate=failing, **SERVICE)
    for _ in range(2):
        with pytest.raises(OcxError, match=r'"migrate" failed\. The program exited with 2\. The snapshot aaaa'):
            hosting.switch(second, request="a" * 64)
    assert "migrate | no table" in hosting.log(second)
    switch_records.Record(request="b" * 64, spec=second, step="migrating").save()
    hosting.restart_host()
    with pytest.raises(OcxError, match="broken off"):
        hosting.switch(second, request="b" * 64)
    assert hosting.get().json()["version"] == "one"
    assert hosting.get().json()["note"] == "half"
    hosting.switch(first, migrate=False, restore="a" * 64)
    assert hosting.get().json()["note"] is None


def test_a_restore_keeps_the_present_data_and_is_undone_if_the_release_does_not_work(hosting):
    first = hosting.serve(service("one"), **SERVICE)
    hosting.get("/write", "POST", content="before")
    needing = sh("test -e /data/table && exec python3 server.py")
    second = hosting.release(service("two"), migrate=sh("touch /data/table"), serve="service", command=needing)
    before = hosting.switch(second)
    hosting.get("/write", "POST", content="after")
    for name, cause in ((before, "before it was healthy"), ("f" * 64, "no snapshot")):
        with pytest.raises(OcxError, match=cause):
            hosting.switch(second, migrate=False, restore=name)
        assert hosting.get().json()["note"] == "after"
    present = hosting.switch(first, migrate=False, restore=before)
    assert hosting.get().json()["note"] == "before"
    hosting.switch(first, migrate=False, restore=present)
    assert hosting.get().json()["note"] == "after"
    assert sorted(path.name for path in first.data.parent.glob("data*")) == ["data"]


def test_a_crash_in_the_middle_of_a_restore_brings_the_data_back(hosting):
    spec = hosting.serve(service("one"), **SERVICE)
    hosting.get("/write", "POST", content="present")
    hosting.app_host.stop()
    switch_records.Record(request="a" * 64, spec=spec, step="restoring").save()
    spec.data.rename(spec.data.with_name("data.replaced"))
    spec.data.mkdir()
    hosting.app_host.start()
    assert hosting.get().json()["note"] == "present"


def test_a_restore_is_refused_unless_the_present_data_can_be_kept_whole(hosting):
    spec = hosting.release(service("one"), migrate=appending("one"), **SERVICE)
    snapshot = hosting.switch(spec)
    with one_off.prepared(spec, print), pytest.raises(OcxError, match="exec"):
        hosting.switch(spec, migrate=False, restore=snapshot)
    hosting.serve(service("two"), migrate=sh("mkdir -m 300 /data/drop; touch /data/drop/file"), **SERVICE)
    with pytest.raises(OcxError, match="/data/drop cannot be read"):
        hosting.switch(spec, migrate=False, restore=snapshot)
    assert hosting.get().json()["note"] == "one "
    (spec.data / "drop").chmod(0o700)
    assert (spec.data / "drop/file").exists()


@pytest.mark.parametrize("meanwhile", ["a secret is set", "the app host is stopped"])
def test_a_switch_that_has_migrated_is_finished(hosting, meanwhile):
    gated = sh("touch /data/starting; until [ -e /data/go ]; do sleep 0.02; done; exec python3 server.py")
    spec = hosting.release(service("one"), migrate=appending("once"), serve="service", command=gated)
    with ThreadPoolExecutor(1) as controller:
        asked = controller.submit(hosting.switch, spec, request="a" * 64)
        wait_for((spec.data / "starting").exists)
        if meanwhile == "a secret is set":
            client.call("restart", project="demo", app="app", preview=False)
        else:
            hosting.restart_host()
            assert isinstance(asked.exception(), client.HostDown)
            asked = controller.submit(hosting.switch, spec, request="a" * 64)
        (spec.data / "go").touch()
        asked.result()
    assert hosting.get().json()["note"] == "once "


def test_a_damaged_file_of_the_app_hosts_stops_nothing(hosting):
    spec = hosting.serve({"index.html": "one"})
    for name in ("switch.json", "snapshots/a.json", "../../ports.json"):
        (spec.data.parent / name).write_bytes(b"")
    hosting.restart_host()
    assert hosting.get().text == "one"
    hosting.serve({"index.html": "two"})
    assert hosting.get().text == "two"


@pytest.mark.parametrize("line", ["0 0 15 * 1#1", "0 0 30 2 *", "* * * * * *", "daily"])
def test_a_cron_line_that_never_comes_is_refused(line):
    with pytest.raises(Invalid, match="is no cron line"):
        App.read({"schedule": {line: ["true"]}, **SERVICE})


def test_previews_can_be_kept_from_the_served_apps_hosts(hosting):
    with socket.create_server(("127.0.0.1", 0)) as database:
        port = database.getsockname()[1]
        connecting = ["python3", "-c", f"import socket; socket.create_connection(('localhost', {port}))"]
        fields = {"migrate": connecting, "limits": {"network": [f"localhost:{port}"]}, **SERVICE}
        hosting.serve(service("one"), preview_network=[], **fields)
        for own, status in (({}, 200), ({"preview_network": []}, 503)):
            hosting.preview(service("one"), **own, **fields)
            assert hosting.get(host="preview-1.localhost").status_code == status


def test_a_new_preview_is_migrated_once_and_has_workers(hosting):
    workers = {"queue": sh("echo at work; sleep 900")}
    spec = hosting.preview(service("one"), migrate=appending("once"), workers=workers, **SERVICE)
    assert hosting.get(host="preview-1.localhost").json()["note"] == "once "
    wait_for(lambda: "queue | at work" in hosting.log(spec))
    hosting.restart_host()
    assert hosting.get(host="preview-1.localhost").json()["note"] == "once "
    hosting.preview(service("one"), migrate=sh("exit 2"), **SERVICE)
    assert "migrate" in (failed := hosting.get(host="preview-1.localhost")).text
    assert failed.status_code == 503


def test_an_app_that_has_filled_its_disk_is_not_started_again_and_says_why(hosting):
    writing = sh("while head -c 200000 /dev/urandom >>/data/file.$((n += 1)); do sleep 0.05; done")
    spec = hosting.serve(service("one"), workers={"writer": writing}, limits={"disk_mb": 3}, **SERVICE)
    wait_for(lambda: "disk_mb is 3, so it is not started" in client.call("problems", project="demo").get("app", ""))
    wait_for(lambda: "writer ended. Its data takes" in hosting.log(spec))
    sizes, ends = [path.stat().st_size for path in spec.data.iterdir()], hosting.log(spec).count("writer ended")
    wait_for(lambda: hosting.log(spec).count("writer ended") > ends, "another try")
    assert [path.stat().st_size for path in spec.data.iterdir()] == sizes


def test_a_blocked_host_is_shown_without_the_secret_in_its_name(hosting):
    Secrets("demo", "app", preview=False).write("TOKEN", "hunter2hunter2")
    asking = sh("getent hosts db.example.org; getent hosts $TOKEN.example.org; sleep 900")
    spec = hosting.serve(service("one"), workers={"mail": asking}, secrets=["TOKEN"], **SERVICE)
    wait_for(lambda: "[secret].example.org" in str(hosting.status(spec).blocked))
    assert "Blocked: db.example.org" in hosting.log(spec)
    assert "hunter2" not in hosting.log(spec)


def test_a_program_that_fails_is_told_of_a_local_port_that_is_not_listed(hosting):
    env = {"DATABASE_URL": "postgresql://me@localhost:5432/shop", "CACHE": "127.0.0.1:6379"}
    spec = hosting.release(
        service("one"), migrate=["false"], env=env, limits={"network": ["localhost:6379"]}, **SERVICE
    )
    with pytest.raises(OcxError, match="migrate"):
        hosting.switch(spec)
    assert hosting.status(spec).blocked == ['localhost:5432, which DATABASE_URL names, is not in "limits.network"']


SPEC = Spec("demo", "app", "a" * 64, False, "", "", {})


def test_a_log_has_times_and_whole_lines_and_is_masked(app_host):
    mask = Mask(["hunter2-hunter2"])
    with logs.output(SPEC, "web", mask) as web, logs.output(SPEC, "queue", mask) as queue:
        web.write(b"Basic " + base64.b64encode(b"me:hunter2-hunter2") + b"\r\n100%s ")
        queue.write(b"caf\xe9\n")
        web.write(b"unfinished")
    lines = re.sub(rb"(?m)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ ", b"", logs.tail(SPEC, 1000)[0])
    assert lines == b"web | Basic bWU6[secret]\nqueue | caf\xe9\nweb | 100%s unfinished\n"


def test_a_log_is_rotated_and_a_follower_misses_no_line(app_host, monkeypatch):
    monkeypatch.setattr(logs, "FILE_BYTES", 500)
    reader, followed = logs.Reader("demo", "app", logs.SERVED), []
    for number in range(300):
        logs.note(SPEC, str(number))
        followed += reader.kept() if number % 23 == 0 else ()
    assert [int(line.split()[-1]) for line in followed] == list(range(300))
    assert sum(path.stat().st_size for path in logs.files_of("demo", "app", logs.SERVED)) <= 2500
    last, has_earlier = logs.tail(SPEC, 700)
    assert last.endswith(b"| 299\n")
    assert has_earlier


def test_only_its_own_fault_is_laid_on_a_release(hosting):
    def refusal(spec, restore):
        with pytest.raises(Refusal) as raised:
            rollout._see_it_work("switch", spec, request=spec.release, migrate=True, restore=restore)
        return str(raised.value)

    spec = hosting.release(service("one"), migrate=sh("true"), **SERVICE)
    snapshot = hosting.switch(spec)
    with one_off.prepared(spec, print):
        assert refusal(spec, snapshot).startswith("app was not switched. An `ocx app exec` is using its data.")
    assert "does not work" in refusal(hosting.release(service("two"), migrate=sh("false"), **SERVICE), None)
