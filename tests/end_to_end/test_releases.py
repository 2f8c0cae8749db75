"""From a stage to a rollback, with real builds."""

import hashlib
import re
import shutil

import pytest

from tests.support import wait_for
from tests.support.dashboard import Dashboard, fetch
from tests.support.programs import service
from tests.support.stack import UNTIL_RELEASED


def builder(repo, app, script, **settings):
    repo.pattern(f"build-{app}", command=["sh", "-c", script], ask=["admins"])
    repo.app(app, **{"build": f"build-{app}", "folder": "out", **settings})


def runs_of(stack, request):
    return [each.hash for each in stack.repo.said() if each.fields.get("cause") == request]


def test_a_build_becomes_an_archive_whose_hash_is_in_fossil(stack, admin):
    repo = stack.repo
    repo.pattern("lint", command=["sh", "-c", f"cat page; seq 20000; {UNTIL_RELEASED}"])
    builder(repo, "built", "mkdir out; tr a-z A-Z <page >out/index.html", checks=["lint"])
    checkin = repo.commit({"page": "hello"})
    request = repo.stage("Built ")
    staged = admin.answer(request)
    build, check = runs_of(stack, request)
    fields = staged.fields
    assert fields["checkin"] == checkin
    assert fields["run"] == build
    assert fields["checks"] == [check]
    assert staged.artifact.parent == request
    assert stack.ended(build)["archive"] == fields["archive"]
    archive = stack.data / f"releases/demo/{fields['archive']}.tar"
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == fields["archive"]
    assert fetch(admin.preview_url("built", staged.hash)).text == "HELLO"

    stack.await_output(check)
    assert "lint has not finished" in admin.switch("accept", "built", staged.hash)["note"]
    stack.release(check)
    assert stack.printed(check)[:5] == "hello"
    assert len(stack.printed(check)) < 33 << 10
    assert "\n10000\n" in admin.http.get(f"/projects/demo/runs/{check}/log/").text
    assert admin.switch("accept", "built", staged.hash)["kind"] == "served"
    assert fetch(admin.url("built")).text == "HELLO"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("exit 2", "failed. The program exited with 2"),
        ("true", 'folder "out" is missing'),
        ("mkdir -p out/empty", 'folder "out" is missing, empty'),
        ("ln -s /etc out", "or a link"),
        ("mkdir out; ln -s /etc/passwd out/x", "link x -> /etc/passwd leaves the release"),
        ("mkdir out; ln -s . out/a; ln -s a/.. out/b", "link b -> a/.. leaves the release"),
        ("mkdir out; truncate -s 1025M out/large", "1,024 MiB"),
        ("mkdir out; cd out; seq 100001 | xargs touch", "100,001 files"),
    ],
    ids=["failed", "missing", "empty", "linked folder", "link", "link through a link", "large", "many"],
)
def test_a_bad_build_is_declined_and_changes_nothing(stack, admin, script, cause):
    if not admin.current("bad"):
        builder(stack.repo, "bad", "mkdir out; echo good >out/index.html")
        admin.ship("bad")
    builder(stack.repo, "bad", script)
    assert cause in admin.answer(stack.repo.stage("bad")).fields["note"]
    assert fetch(admin.url("bad")).text == "good\n"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["sleep", "900"], "not healthy within 2 s"),
        (["sh", "-c", "exit 7"], "exited with 7"),
        (["no-such-program"], "no-such-program"),
    ],
    ids=["never listens", "exits", "absent"],
)
def test_a_service_that_never_gets_healthy_is_declined(stack, admin, command, cause):
    if not admin.current("ill"):
        stack.repo.app("ill", serve="service", command=["python3", "server.py"])
        admin.ship("ill", service("good"))
    stack.repo.app("ill", serve="service", command=command, health_seconds=2)
    release = admin.stage("ill")
    wait_for(lambda: "Its preview is not healthy" in admin.page("ill"))
    assert cause in admin.switch("accept", "ill", release)["note"]
    assert fetch(admin.url("ill")).json()["version"] == "good"


def test_a_service_must_also_be_healthy_on_the_served_data(stack, admin):
    stack.repo.app("fussy", serve="service", command=["python3", "server.py"], health="health", health_seconds=3)
    admin.ship("fussy", service("one"))
    (stack.data / "apps/demo/fussy/data/refuse-two").touch()
    note = admin.switch("accept", "fussy", admin.stage("fussy", service("two")))["note"]
    assert "served app's data" in note
    assert "GET /health, was answered with 500" in note
    assert fetch(admin.url("fussy")).json()["version"] == "one"


def test_a_rollback_brings_back_the_old_command_and_settings(stack, admin):
    stack.repo.app("old", serve="service", command=["python3", "server.py"], env={"MODE": "old"})
    first = admin.ship("old", service("one"))
    stack.repo.app("old", serve="static")
    admin.ship("old", {"index.html": "files now"})
    assert fetch(admin.url("old")).text == "files now"
    assert admin.switch("rollback", "old", first)["kind"] == "served"
    assert fetch(admin.url("old")).json()["env"]["MODE"] == "old"


def test_a_late_build_changes_only_next(stack, admin):
    repo = stack.repo
    builder(repo, "late", f"mkdir out; cp index.html out; [ ! -e slow ] || {{ {UNTIL_RELEASED}; }}")
    request = repo.stage("late", checkout=repo.commit({"index.html": "slow", "slow": ""}))
    (build,) = wait_for(lambda: runs_of(stack, request))
    stack.await_output(build)
    served = admin.ship("late", {"index.html": "quick"})
    stack.release(build)
    assert admin.answer(request).fields["kind"] == "staged"
    assert admin.current("late") == served
    assert fetch(admin.url("late")).text == "quick"
    assert "No newer one is staged" in admin.page("late")


@pytest.mark.parametrize("moment", ["proving", "writing served"])
def test_an_accept_is_answered_once_though_the_server_is_killed_during_it(stack, admin, moment):
    app, repo = f"killed-{moment[0]}", stack.repo
    gated = "while [ -e /data/wait-$(cat version) ]; do touch /data/proving; sleep .02; done; exec python3 server.py"
    repo.app(app, serve="service", command=["sh", "-c", gated])
    first, data = admin.ship(app, service("one")), stack.data / f"apps/demo/{app}/data"
    (data / "wait-two").touch()
    request = admin.press("accept", app, admin.stage(app, service("two")))
    wait_for((data / "proving").exists)
    assert fetch(admin.url(app)).json()["version"] == "one"
    if moment == "proving":
        stack.kill("web")
        (data / "wait-two").unlink()
    else:
        with stack.stalled_writes():
            (data / "wait-two").unlink()
            wait_for(lambda: stack.query("SELECT 1 FROM mirror_outgoing WHERE key = ?", f"answer/{request}"))
            stack.kill("web")
    assert admin.answer(request).fields["kind"] == "served"
    stack.await_health()
    assert fetch(admin.url(app)).json()["version"] == "two"
    done = stack.ocx("rollback", app)
    assert done.returncode == 0, done.stderr
    assert first[:10] in done.stdout, done.stderr
    assert fetch(admin.url(app)).json()["version"] == "one"
    assert len(repo.answers(request)) == 1


def test_accept_and_rollback_work_at_the_servers_terminal(stack, admin):
    stack.repo.app("typed", accept=["admins", "dev2"])
    first, second = (admin.stage("typed", {"index.html": text}) for text in ("one", "two"))

    def ocx(*arguments):
        done = stack.ocx(*arguments)
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout + done.stderr

    def says(code, words, *arguments):
        found, text = ocx(*arguments)
        return (found, words in text) == (code, True)

    assert says(1, "none to go back to", "rollback", "typed")
    assert says(1, "dev may not accept", "accept", "typed", first, "--user", "dev")
    assert says(1, "No release of typed", "accept", "typed", "0000000")
    assert says(1, "has no app", "accept", "absent", first)
    assert says(0, admin.url("typed"), "accept", "Typed", first[:8].upper(), "--replaces", "none", "--user", "dev2")
    assert stack.repo.said()[-2].sender == "dev2"
    assert says(1, "Declined. It would replace release", "accept", "typed", second, "--replaces", second)
    assert says(0, second[:10], "accept", "typed", second)
    assert says(0, f'trunk, "A change", by dev ({first[:10]})', "rollback", "typed", "--reason", "Too slow")
    assert stack.repo.said()[-2].fields["reason"] == "Too slow"
    assert fetch(admin.url("typed")).text == "one"

    assert says(2, "--reason", "reject", "typed", second)
    assert says(1, "is served now", "reject", "typed", first, "--reason", "No")
    assert says(0, "is rejected", "reject", "typed", second, "--reason", "Still slow")
    assert says(1, "admin rejected it", "accept", "typed", second)
    third = admin.stage("typed", {"index.html": "three"}, branch="idea")
    assert says(1, "give --branch=idea", "accept", "typed", third)
    assert says(1, "give --branch=idea", "accept", "typed", third, "--branch", "trunk")
    assert says(0, third[:10], "accept", "typed", third, "--branch", "idea")
    homeless = admin.stage("typed", {"public/index.html": "four"})
    assert says(0, "It has no index.html", "accept", "typed", homeless)
    assert says(1, "No snapshot is kept", "rollback", "typed", "--restore")


def test_the_terminal_asks_before_it_restores_the_data(stack, admin):
    settings = {"serve": "cgi", "command": ["sh", "-c", r"printf 'Content-Type: text/plain\n\n'; ls /data"]}
    stack.repo.app("undone", **settings)
    first = admin.ship("undone")
    stack.repo.app("undone", **settings, migrate=["touch", "/data/migrated"])
    second = admin.ship("undone")
    refused = stack.ocx("rollback", "undone", "--restore", stdin="n\n")
    assert (refused.returncode, admin.current("undone")) == (1, second)
    assert "loses everything that was written to /data since 20" in refused.stderr
    assert stack.ocx("rollback", "undone", "--restore", stdin="y\n").returncode == 0
    assert (admin.current("undone"), fetch(admin.url("undone")).text) == (first, "")
    kept = stack.repo.said()[-2].hash  # a snapshot has the name of the request that took it
    assert stack.ocx("rollback", "undone", "--restore", kept[:8], "--yes").returncode == 0
    assert (admin.current("undone"), fetch(admin.url("undone")).text) == (second, "migrated\n")


def test_a_failed_migration_is_undone_by_the_command_in_its_answer(stack, admin):
    settings = {"serve": "cgi", "command": ["sh", "-c", r"printf 'Content-Type: text/plain\n\n'; ls /data"]}
    for name in ("one", "two"):
        stack.repo.app("halfway", **settings, migrate=["touch", f"/data/{name}"])
        served = admin.ship("halfway")
    stack.repo.app("halfway", **settings, migrate=["sh", "-c", '[ "$OCX_PREVIEW" = 1 ] || { rm /data/*; exit 1; }'])
    note = admin.switch("accept", "halfway", admin.stage("halfway"))["note"]
    unclear = stack.ocx("rollback", "halfway", "--restore", "--yes")
    assert "A migration has failed since" in unclear.stderr
    command = re.search(r"To restore it: ocx (.*? --restore \w+)", note)[1].split()
    assert stack.ocx(*command, "--yes").returncode == 0
    assert admin.current("halfway") == served
    assert fetch(admin.url("halfway")).text == "one\ntwo\n"


def test_the_same_releases_are_served_after_the_database_is_lost(stack, admin):
    builder(stack.repo, "kept", "mkdir out; cp index.html out", on=["kept"], branches=["trunk", "kept"])
    admin.ship("kept", {"index.html": "one"})
    stack.repo.commit({"index.html": "two"}, branch="kept")
    wait_for(lambda: "Accepting replaces" in admin.page("kept"))
    release = stack.query("SELECT hash FROM releases_release WHERE app = 'kept' ORDER BY position")[-1][0]
    preview = admin.preview_url("kept", release)
    stack.settle()
    assert stack.stop() == []
    posts = len(stack.repo.said())
    for path in stack.data.glob("ocx.sqlite3*"):
        path.unlink()
    stack.start().settle()
    assert fetch(admin.url("kept")).text == "one"
    assert fetch(preview).text == "two"
    assert len(stack.repo.said()) == posts + 3


def test_a_rollback_serves_the_exact_bytes_with_no_build(stack):
    with Dashboard(stack) as admin:
        builder(stack.repo, "exact", "mkdir out; head -c 999 /dev/urandom >out/index.html")
        first, content = admin.ship("exact"), fetch(admin.url("exact")).content
        admin.ship("exact")
        stack.kill("web")  # it cleans up when it starts
        stack.await_health()
        assert fetch(admin.url("exact")).content != content
        runs = stack.query("SELECT count(*) FROM runs_run")
        assert admin.switch("rollback", "exact", first)["kind"] == "served"
        assert fetch(admin.url("exact")).content == content
        assert stack.query("SELECT count(*) FROM runs_run") == runs


def test_an_archive_that_the_server_cannot_store_fails_the_build(stack, admin):
    builder(stack.repo, "homeless", "mkdir out; echo homeless >out/index.html")
    release = admin.answer(stack.repo.stage("homeless")).fields
    path = stack.data / f"releases/demo/{release['archive']}.tar"
    path.unlink()
    (path / "in the way").mkdir(parents=True)
    assert "could not be uploaded" in admin.answer(stack.repo.stage("homeless")).fields["note"]
    shutil.rmtree(path)
    assert stack.ocx("audit").stdout.split() == ["ok", "yes", "count", "0"]
