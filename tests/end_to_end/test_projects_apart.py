"""One project's trouble stays in it."""

import zipfile
from contextlib import contextmanager

import pytest

from ocxlib import paths
from tests.support import wait_for
from tests.support.dashboard import Dashboard
from tests.support.repo import Repo
from tests.support.stack import Stack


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
    """A post, the sweep that ends a run which has waited too long, and a release."""
    assert stack.ended(stack.repo.shell("true"))["outcome"] == "succeeded"
    stack.repo.pattern("never", command=["true"], checkout=False, labels=["absent"], limits={"wait_seconds": 1})
    assert stack.ended(stack.repo.ask(pattern="never"))["limit"] == "wait_seconds"
    stack.repo.app("site")
    with Dashboard(stack) as admin:
        admin.ship("site", {"index.html": "Well"})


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
            assert "projects/well.fossil" in zipfile.ZipFile(tmp_path / "ocx.zip").namelist()
            assert stack.ocx("restore", "ocx.zip", OCX_DATA=str(tmp_path / "restored")).returncode == 0
            kept.replace(ill.path)
            with Repo(ill.path, create=False) as stack.repo:
                assert stack.ended(stack.repo.shell("true"))["outcome"] == "succeeded"
            assert "cannot be read" not in admin.http.get("/").text
        assert "Traceback" not in stack.output
