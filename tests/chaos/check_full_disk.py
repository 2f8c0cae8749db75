"""An `ocx up` whose data, repository and scratch folder share one small tmpfs. test_chaos.py mounts it."""

import os
import secrets
import shutil
import sqlite3
import tarfile
import zipfile
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.support import as_read, services, wait_for
from tests.support.dashboard import Dashboard, visitor
from tests.support.repo import Repo, password
from tests.support.stack import UNTIL_RELEASED, Stack, marker, sleepers

DISK = Path(os.environ["SMALL_DISK"])


@contextmanager
def only_free(megabytes):
    """Yields what takes any room that has come free since."""

    def fill():
        while (spare := shutil.disk_usage(DISK).free - (megabytes << 20)) > 0:
            with suppress(OSError), (DISK / "filler").open("ab") as file:  # OCX may take some of it first
                os.posix_fallocate(file.fileno(), file.tell(), min(spare, 8 << 20))

    fill()
    try:
        yield fill
    finally:
        (DISK / "filler").unlink()


@pytest.fixture
def stack(tmp_path):
    folder = DISK / tmp_path.name[:20]
    folder.mkdir(0o711)
    with Repo(folder / "demo.fossil") as repo, Stack(folder, repo, OCX_SCRATCH=str(folder)) as stack:
        stack.log, stack.scratch = tmp_path / "up.log", folder
        yield stack.start()
    print(stack.output[-8000:])
    shutil.rmtree(folder)


def test_it_is_named_ahead_of_time_and_when_it_happens(stack):
    token = {"Authorization": f"Bearer {stack.ocx('token', 'admin').stdout.strip()}"}
    stack.repo.pattern("quick", command=["true"], checkout=False)
    run = stack.repo.shell(UNTIL_RELEASED)
    stack.await_output(run)
    with Dashboard(stack) as admin, Dashboard(stack, "dev") as dev, visitor(base_url=stack.url) as other:
        assert other.get("/healthz").json() == {"ok": True, "problems": {}, "warnings": {}}
        with only_free(30):
            health, doctor = other.get("/healthz"), stack.ocx("doctor")
            assert (health.status_code, list(health.json()["warnings"])) == (200, ["disk"])
            assert other.get("/healthz?part=disk").status_code == 503
            assert doctor.returncode == 0
            assert f"warning  The disk of {stack.data} is nearly full" in doctor.stdout
            assert f"The disk of {stack.data} is nearly full" in as_read(admin.http.get("/").text)
            assert "nearly full" not in dev.http.get("/").text

        other.get("/sign-in/")
        form = {"csrfmiddlewaretoken": other.cookies["ocx_csrf"], "username": "dev", "password": password("dev")}
        # Or SQLite could go on writing in the room that its journal already has.
        wait_for(lambda: stack.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0] == 0, "an empty journal")
        with only_free(0) as fill:
            stack.release(run)
            wait_for(lambda: fill() or "sync" in stack.problems(), "the heartbeats to stop")
            assert "disk" in stack.problems()
            assert not any("silent" in text or str(DISK) in text for text in stack.problems().values())
            doctor = stack.ocx("doctor")
            assert (doctor.returncode, doctor.stderr) == (1, "")
            assert f"problem  The disk of {stack.data} is full" in doctor.stdout
            assert "silent" not in doctor.stdout
            assert f"The disk of {stack.data} is full" in as_read(admin.http.get("/").text)
            assert other.get("/api/v1/", headers=token).status_code == 200
            fill()
            refused = [other.post("/sign-in/", data=form)]
            refused += [other.post("/api/v1/tools/create/", json={"pattern": "quick"}, headers=token)]
            for answer in refused:
                assert answer.status_code == 503, answer.text
                assert "disk is full" in answer.text
                assert str(DISK) not in answer.text
            typed = stack.ocx("token", "admin")
            assert (typed.returncode, "Traceback" in typed.stderr) == (1, False)
            assert f"The disk of {stack.data} is full" in typed.stderr

        assert stack.ended(run)["outcome"] == "succeeded"
        assert stack.printed(run) == "waiting\nreleased\n"
        assert other.post("/sign-in/", data=form).status_code == 302
    stack.await_health()
    stack.settle()


def test_a_backup_to_another_disk_works_whether_or_not_it_runs(stack, tmp_path):
    def check_backup(name):
        with only_free(0):
            done = stack.ocx("backup", tmp_path / name)
        assert done.returncode == 0, done.stderr
        with zipfile.ZipFile(tmp_path / name) as archive:
            assert "kept-token" in archive.read("backup.json").decode()
            with closing(sqlite3.connect(archive.extract("projects/demo.fossil", tmp_path / f"{name}.out"))) as db:
                assert db.execute("SELECT count(*) FROM blob WHERE uuid = ?", [run]).fetchone() == (1,)
            with archive.open("apps/demo/site/data.tar") as packed, tarfile.open(fileobj=packed) as tar:
                assert tar.extractfile("notes").read() == b"kept"

    stack.ocx("token", "admin", "--name", "kept-token")
    stack.ended(run := stack.repo.shell("true"))
    (stack.data / "apps/demo/site/data").mkdir(parents=True)
    (stack.data / "apps/demo/site/data/notes").write_text("kept")
    check_backup("running.zip")
    stack.stop()
    stack.repo.repository.close()
    for path in stack.folder.rglob("*-shm"):  # as the last connection's end does
        path.unlink()
    check_backup("stopped.zip")
    assert not list(tmp_path.glob(".*"))
    with only_free(0):
        refused = stack.ocx(*stack.up_arguments())
    assert (refused.returncode, "Traceback" in refused.stderr) == (1, False), refused.stderr
    assert f"The disk of {stack.data} is full" in refused.stderr


def test_a_run_that_prints_more_than_fits_ends_as_it_should(stack):
    with only_free(80):
        run = stack.repo.shell("echo First; yes | head -c 100000000; echo Last")
        assert stack.ended(run)["outcome"] == "succeeded"
        printed = stack.printed(run)
        assert printed.startswith("First\n")
        assert printed.endswith("y\nLast\n")
        assert "bytes are cut here, because the node's disk is nearly full" in printed
        with Dashboard(stack) as admin:
            address = f"/projects/demo/runs/{run}/log/"
            wait_for(lambda: admin.http.get(address).text.endswith("Last\n"), "the log's end in the dashboard")
        stack.settle()


def test_an_artifact_that_does_not_fit_fails_its_job_and_leaves_the_room(stack):
    job = "jobs: {build: {steps: ['head -c 60000000 /dev/urandom > built'], artifacts: [built]}}"
    stack.repo.pattern("ci", pipeline="ci.yml")
    with only_free(100):
        run = stack.repo.ask(pattern="ci", checkout=stack.repo.commit({"ci.yml": job}))
        assert stack.ended(run)["outcome"] == "failed"
        assert any("no room for its artifacts" in each.text for each in stack.repo.said())
        stack.settle()


def test_a_node_that_is_removed_ends_its_program_and_itself(tmp_path):
    with Repo(tmp_path / "demo.fossil") as repo, Stack(tmp_path, repo).start() as stack:
        token, mark = stack.ocx("node", "add", "far").stdout.strip(), marker()
        node = stack.spawn("node", "up", OCX_URL=stack.url, OCX_TOKEN=token, OCX_DATA=str(DISK / "far"))
        repo.shell(f"sleep {mark}", node="far")
        wait_for(lambda: sleepers(mark) and list(DISK.glob("far/nodes/far/clones/[!.]*.fossil")))
        with only_free(0):
            assert stack.ocx("node", "remove", "far").returncode == 0
            assert (node.wait(60), sleepers(mark)) == (1, [])
    shutil.rmtree(DISK / "far")


def test_postgresql_is_named_as_its_disk_fills_and_once_it_has_stopped_and_nothing_is_lost(tmp_path):
    with ExitStack() as holds:
        folder = holds.enter_context(services.open_folder(inside=DISK))
        url, repo = holds.enter_context(services.postgresql(folder=folder)), Repo(tmp_path / "demo.fossil")
        stack = holds.enter_context(Stack(tmp_path, holds.enter_context(repo), DATABASE_URL=url)).start()
        token = {"Authorization": f"Bearer {stack.ocx('token', 'admin').stdout.strip()}"}
        stack.await_output(running := repo.shell(UNTIL_RELEASED))
        (workspace,) = stack.workspaces()
        admin, other = holds.enter_context(Dashboard(stack)), holds.enter_context(visitor(base_url=stack.url))

        with only_free(0) as fill:
            long = {"thread": running, "text": secrets.token_hex(20_000)}
            refused = other.post("/api/v1/tools/post/", json=long, headers=token)
            assert (refused.status_code, "disk is full" in refused.text) == (503, True), refused.text
            assert admin.http.get("/").status_code == 200
            posted = [repo.shell(f"echo {secrets.token_hex(1500)}") for _ in range(5)]

            with suppress(psycopg.OperationalError):  # it stops once its log needs another file
                while True:
                    fill()
                    stack.query("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 8000000))")
            wait_for(lambda: fill() or not (folder / "data/postmaster.pid").exists(), "PostgreSQL to stop")
            posted.append(repo.shell("true"))
            (workspace / "go").touch()
            for answer in (admin.http.get("/", timeout=60), other.get("/api/v1/", headers=token, timeout=60)):
                assert (answer.status_code, "database does not answer" in answer.text) == (503, True), answer.text
            assert "PostgreSQL and its disk" in stack.ocx("doctor").stdout

        holds.enter_context(services.postgresql(folder=folder))
        for run in (running, *posted):
            assert stack.ended(run)["outcome"] == "succeeded"
            assert repo.kinds(run) == ["started", "ended"]
        stack.await_health()
        assert admin.http.get("/").status_code == 200
        stack.stop()
