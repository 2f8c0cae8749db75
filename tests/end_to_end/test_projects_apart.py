"""One project's trouble stays in it."""

import json
import os
import re
import signal
import socket
import sys
import zipfile
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from ocxlib import paths
from ocxlib.fossil import administration, http_server
from tests.support import block, services, wait_for
from tests.support.damage import overwrite
from tests.support.dashboard import Dashboard
from tests.support.repo import Repo
from tests.support.server import merge_form
from tests.support.stack import Stack

STALLED_REBUILD = """
import django, signal
django.setup()
from core.mirror import models, sync
from ocxlib import paths

def stall(step, *_):
    if step == "Copying artifacts":
        (paths.data() / "stalled").touch()
        signal.pause()

sync.rebuild(models.Project.objects.get(name="demo"), stall)
"""


@contextmanager
def three_projects(folder):
    """The home project, the one in trouble, and one that comes after it."""
    with (
        Repo(folder / "demo.fossil") as home,
        Repo(folder / "ill.fossil") as ill,
        Repo(folder / "well.fossil") as well,
        Stack(folder, home) as stack,
    ):
        stack.start(home.path, ill.path, well.path)
        stack.repo = well
        yield stack, ill


def assert_works(stack):
    """A post, the sweep that ends a run which has waited too long, and a release of a private app."""
    assert stack.ended(stack.repo.shell("true"))["outcome"] == "succeeded"
    stack.repo.pattern("never", command=["true"], checkout=False, labels=["absent"], limits={"wait_seconds": 1})
    assert stack.ended(stack.repo.ask(pattern="never"))["limit"] == "wait_seconds"
    stack.repo.app("site", private=True)
    with Dashboard(stack) as admin:
        admin.ship("site", {"index.html": "Well"})
        assert admin.http.get(admin.url("site"), follow_redirects=True).text == "Well"


def assert_merges(stack):
    with Dashboard(stack) as admin:
        tip = stack.repo.commit({"index.html": "Better"}, branch="work")
        stack.repo.post(block("propose", branch="work", title="Better"))
        page = "/projects/well/changes/work/"
        wait_for(lambda: tip in admin.http.get(page).text, "the change's page")
        assert admin.post(merge_form(admin.http.get(page))[0], checkin=tip).status_code == 302
        wait_for(lambda: stack.repo.tree(stack.repo.tip())["index.html"][1] == b"Better", "the merge")


def test_a_project_whose_writes_are_held_up_holds_up_no_other(tmp_path):
    with three_projects(tmp_path) as (stack, ill):
        ill.pattern("never", command=["true"], checkout=False, labels=["absent"], limits={"wait_seconds": 1})
        overdue = ill.ask(pattern="never")
        wait_for(lambda: stack.query("SELECT 1 FROM runs_run WHERE hash = ?", overdue))
        with paths.Lock(stack.data / "locks/ill.project"):
            held = ill.shell("true")
            assert_works(stack)
            assert ill.reports(held) == []
        wait_for(lambda: ill.reports(held, "ended") and ill.reports(overdue, "ended"), "the held runs")


def test_a_start_waits_for_other_work_on_the_home_project_alone(tmp_path):
    with three_projects(tmp_path) as (stack, ill):
        stack.stop()
        held = ill.shell("true")
        with paths.Lock(stack.data / "locks/ill.project"):
            with paths.Lock(stack.data / "locks/demo.project"):
                stack.log.write_text("")
                stack.process = stack.spawn(*stack.up_arguments())
                wait_for(lambda: "Waiting for other work on the project demo" in stack.output)
            wait_for(lambda: "OCX is up" in stack.output or stack.process.poll() is not None, "ocx up", 120)
            assert "has the project ill. It follows" in stack.output
            assert_works(stack)
            assert ill.reports(held) == []
        wait_for(lambda: ill.reports(held, "ended"), "the held run")


def test_a_repository_that_another_program_has_locked_holds_up_no_other(tmp_path):
    with three_projects(tmp_path) as (stack, ill):
        with ExitStack() as locks:
            with paths.Lock(stack.data / "locks/ill.project"):
                held = [ill.shell("true") for _ in range(8)]  # more than there are slots
                locks.enter_context(ill.locked())
            wait_for(lambda: "holds the write lock on ill.fossil" in stack.output)
            assert "ill: Another program holds its write lock" in stack.ocx("doctor").stdout
            # A form that waits for Fossil's lock has the turn meanwhile.
            locks.enter_context(paths.Lock(http_server.turn_file(stack.data / "fossil", ill.path)))
            assert_works(stack)
            assert_merges(stack)
            assert not any(map(ill.reports, held))
        wait_for(lambda: all(ill.reports(each, "ended") for each in held), "the held runs")
        assert [ill.kinds(each) for each in held] == [["started", "ended"]] * len(held)
        assert {ill.reports(each, "ended")[0].fields["outcome"] for each in held} == {"succeeded"}


def test_a_rebuild_of_the_home_project_holds_up_no_other_and_is_finished_if_it_is_killed(tmp_path):
    with three_projects(tmp_path) as (stack, _), Repo(tmp_path / "demo.fossil", create=False) as home:
        done = home.shell("true")
        wait_for(lambda: home.reports(done, "ended"))
        env = stack.env | {"DJANGO_SETTINGS_MODULE": "ocxweb.settings"}
        with services.running([sys.executable, "-c", STALLED_REBUILD], signal.SIGKILL, env=env):
            wait_for((stack.data / "stalled").exists)
            later = home.shell("true")
            assert_works(stack)
            with Dashboard(stack) as admin:
                page = admin.http.get("/")
                assert page.status_code == 200
                assert "rebuilding its mirror" in page.text
            assert "succeeded" in stack.ocx("status", done).stdout
            assert home.reports(later) == []
        wait_for(lambda: home.reports(later, "ended"), "the sync worker to finish the rebuild")
        assert home.kinds(done) == home.kinds(later) == ["started", "ended"]
        assert list((stack.data / "rebuilds").iterdir()) == []
        assert "Traceback" not in stack.output


@pytest.mark.parametrize("content", [None, b"no repository" * 1000], ids=["missing", "damaged"])
def test_the_rest_go_on_start_and_are_backed_up_without_a_repository(tmp_path, content):
    with three_projects(tmp_path) as (stack, ill):
        stack.stop()
        ill.repository.close()
        ill.path.rename(kept := tmp_path / "kept")
        if content:
            ill.path.write_bytes(content)
        well, stack.repo = stack.repo, None
        stack.start()
        stack.repo = well
        assert "The project ill is left out" in stack.output
        assert_works(stack)
        token = stack.ocx("token", "admin").stdout.strip()
        assert stack.ocx("status", "--project", "well", OCX_URL=stack.url, OCX_TOKEN=token).returncode == 0
        with Dashboard(stack) as admin:
            assert "The project ill cannot be read" in admin.http.get("/").text
            assert "ill.fossil" in admin.http.get("/projects/ill/").text
            for page in ("/settings/", "/people/", "/imports/", "/projects/well/nodes/"):
                assert admin.http.get(page).status_code == 200, page
            backup = stack.ocx("backup", "ocx.zip")
            assert "The project ill is left out" in backup.stdout + backup.stderr
            assert backup.returncode == 1
            assert "projects/well.fossil" in zipfile.ZipFile(tmp_path / "ocx.zip").namelist()
            assert stack.ocx("restore", "ocx.zip", OCX_DATA=str(tmp_path / "restored")).returncode == 0
            kept.replace(ill.path)
            with Repo(ill.path, create=False) as stack.repo:
                assert stack.ended(stack.repo.shell("true"))["outcome"] == "succeeded"
            assert "cannot be read" not in admin.http.get("/").text
        assert "Traceback" not in stack.output


def test_a_repository_that_is_cut_short_under_a_running_server_is_named_and_restored_alone(tmp_path):
    with three_projects(tmp_path) as (stack, ill), Dashboard(stack) as admin:
        ill.pattern("quick", command=["true"], checkout=False)
        token = {"Authorization": f"Bearer {stack.ocx('token', 'admin').stdout.strip()}"}
        assert admin.http.get("/projects/ill/").status_code == 200
        assert stack.ocx("backup", "ocx.zip").returncode == 0
        ill.repository.close()
        administration.checkpoint(ill.path)
        os.truncate(ill.path, 20_000)

        assert "mirror" in wait_for(stack.problems)
        assert "The project ill cannot be read" in admin.http.get("/").text
        assert admin.http.get("/projects/ill/").status_code == 503
        assert 'ocx_repository_up{project="ill"} 0.0' in admin.http.get("/metrics", headers=token).text
        asked = admin.http.post("/api/v1/tools/create/?project=ill", headers=token, json={"pattern": "quick"})
        assert asked.status_code == 503
        assert "restore it from a backup" in asked.json()["detail"]
        assert stack.ocx("backup", "--replace", "ocx.zip").returncode == 1
        rebuilt = stack.ocx("rebuild")
        assert "Rebuilt well" in rebuilt.stdout
        assert "ill was not rebuilt" in rebuilt.stderr

        for path in tmp_path.glob("ill.fossil*"):
            path.rename(path.with_name(f"damaged-{path.name}"))
        (tmp_path / "new").write_bytes(zipfile.ZipFile(tmp_path / "ocx.zip").read("projects/ill.fossil"))
        (tmp_path / "new").rename(ill.path)
        with Repo(ill.path, create=False) as stack.repo:
            assert stack.ended(stack.repo.ask(pattern="quick"))["outcome"] == "succeeded"
            assert len(stack.query("SELECT 1 FROM runs_run WHERE project_id = 'ill'")) == 1


@pytest.mark.parametrize("table", ["tagxref", "event", "user"])
def test_a_start_leaves_out_a_project_with_a_damaged_table_and_doctor_names_it(tmp_path, table):
    with three_projects(tmp_path) as (stack, ill):
        ill.commit({"a": "1"})
        stack.stop()
        ill.shell("true", checkout="trunk")
        overwrite(ill.path, table)
        stack.start(tmp_path / "demo.fossil").settle()
        doctor = stack.ocx("doctor")
        assert set(re.findall(r"(ok|problem) +(ill|well): ", doctor.stdout)) == {("problem", "ill"), ("ok", "well")}


@pytest.mark.parametrize("harm", [partial(os.truncate, length=20_000), partial(overwrite, table="unclustered")])
def test_a_node_makes_a_damaged_clone_again(tmp_path, repo, harm):
    with Stack(tmp_path, repo).start() as stack:
        assert stack.printed(repo.shell("cat a", checkout=repo.commit({"a": "1"}))) == "1"
        stack.stop()
        (clone,) = stack.data.glob("nodes/local/clones/[!.]*.fossil")
        administration.checkpoint(clone)
        harm(clone)
        assert stack.start().printed(repo.shell("cat a", checkout=repo.commit({"a": "2"}))) == "2"


def test_a_silent_git_remote_holds_up_no_other_projects_mirror_or_import(tmp_path):
    with ExitStack() as holds:
        stack, ill = holds.enter_context(three_projects(tmp_path))
        admin, reached = holds.enter_context(Dashboard(stack)), []

        def reach_a_silent_remote(path, field, **form):
            (remote := holds.enter_context(socket.create_server(("127.0.0.1", 0)))).settimeout(120)
            address = f"http://127.0.0.1:{remote.getsockname()[1]}/new-{len(reached)}.git"
            assert admin.post(path, **form, **{field: address}).status_code == 302
            reached.append(holds.enter_context(remote.accept()[0]).recv(4))

        for repo in (ill, stack.repo):
            repo.commit({"a": "1"})
            form = {"save": "mirror", "mirror-branches": "*"}
            reach_a_silent_remote(f"/projects/{repo.path.stem}/git/settings/", "mirror-target", **form)
            reach_a_silent_remote("/imports/", "source", password="a long enough password")
        assert reached == [b"GET "] * 4


def test_a_project_that_takes_no_writes_stops_neither_a_new_node_nor_a_start(tmp_path):
    with three_projects(tmp_path) as (stack, ill):
        administration.set_setting(ill.repository, "localauth", "1")
        assert stack.ocx("node", "add", "far").returncode == 0
        stack.stop()
        assert "The project ill is left out" in stack.start(tmp_path / "demo.fossil").output
        assert stack.ended(stack.repo.shell("true"))["outcome"] == "succeeded"


def test_a_copy_that_replaces_a_repository_gets_wal_again(tmp_path):
    with three_projects(tmp_path) as (_, ill):
        ill.fossil("backup", "-R", ill.path, tmp_path / "copy")
        for path in tmp_path.glob("ill.fossil*"):
            path.rename(path.with_name(f"old-{path.name}"))
        assert (tmp_path / "copy").read_bytes()[18] == 1, "SQLite's mark of a rollback journal"
        (tmp_path / "copy").rename(ill.path)
        wait_for(lambda: ill.path.read_bytes()[18] == 2)


def test_only_the_same_repository_gets_a_detached_projects_name(tmp_path):
    (tmp_path / "other").mkdir()
    with Repo(tmp_path / "demo.fossil") as home, Repo(tmp_path / "ill.fossil") as ill, Stack(tmp_path, home) as stack:
        assert stack.ocx("init", home.path, ill.path).returncode == 0
        listed = json.loads((stack.data / "site.json").read_text())
        (stack.data / "site.json").write_text(json.dumps(listed | {"projects": listed["projects"][:1]}))
        with Repo(tmp_path / "other/unrelated.fossil") as unrelated:
            unrelated.repository.copy_to(tmp_path / "other/ill.fossil")
        for command in (["init", tmp_path / "other/ill.fossil"], ["project", "import", tmp_path, "--name", "ill"]):
            assert "would get its data, secrets and tokens" in stack.ocx(*command).stderr
        assert stack.ocx("backup", tmp_path / "ocx.zip").returncode == 0
        restored = Stack(tmp_path / "other")
        assert restored.ocx("restore", tmp_path / "ocx.zip").returncode == 0
        assert "would get its data" in restored.ocx("init", tmp_path / "other/ill.fossil").stderr
        assert stack.ocx("init", ill.path).returncode == 0
