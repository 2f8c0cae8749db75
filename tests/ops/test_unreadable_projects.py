"""What an operator does and sees while one project's repository is missing, damaged or locked."""

import zipfile
from functools import partial

import pytest
from click.testing import CliRunner
from django.test import Client
from django.urls import reverse

from changes.models import Change
from core.mirror import sync
from core.mirror.models import Project
from nodes import registry
from ocxlib import paths, site
from ocxlib.errors import Busy, Corrupt, OcxError
from ocxlib.fossil import administration, users
from ocxlib.fossil.repository import Repository
from ops import backup, commands
from tests.support import block
from tests.support.damage import away, overwrite, put
from tests.support.repo import Repo, password


@pytest.fixture
def others(server, tmp_path):
    """The paths of the project in trouble, and of one that comes after it."""
    for name in ("ill", "well"):
        with Repo(tmp_path / f"{name}.fossil") as repo:
            repo.commit({"a": "".join(map(str, range(50_000)))})
            server.attach(repo)
        administration.checkpoint(repo.path)
    return tmp_path / "ill.fossil", tmp_path / "well.fossil"


def node_user(path):
    with Repository(path) as repository:
        return users.find(repository, "node-far")


def test_a_node_is_removed_from_the_rest_at_once_and_from_that_project_when_it_is_back(server, others):
    ill, well = others
    server.add_node("far")
    with away(ill):
        registry.remove(registry.named("far"), "admin")
        assert not node_user(well).enabled
    assert node_user(ill).enabled
    server.sweep()
    assert not node_user(ill).enabled


def test_a_node_is_added_and_a_new_token_ends_its_password_there_too(server, others):
    ill, well = others
    with away(ill):
        server.add_node("far")
        assert node_user(well).enabled
    server.sweep()
    before = node_user(ill).secret
    with away(ill):
        registry.grant_access("far")
    server.sweep()
    assert node_user(ill).enabled
    assert node_user(ill).secret != before


def move_away(path):
    path.rename(path.with_name("away"))


def test_damage_that_a_message_meets_refuses_nothing_and_freezes_no_connection(repo, server):
    repo.commit({"a": "1"})
    repo.commit({"a": "2"}, branch="work")
    server.sync()
    proposal = repo.post(block("propose", branch="work"))
    whole = overwrite(repo.path, "leaf")
    with pytest.raises(Corrupt):
        server.sync()
    with server.project.open() as repository:
        with pytest.raises(Corrupt), repository.snapshot():
            repository.query("SELECT * FROM leaf")
        repo.grant("dev2", "")
        assert not users.find(repository, "dev2").enabled
        repo.grant("dev2", "v")
        assert users.find(repository, "dev2").enabled
    administration.checkpoint(repo.path)
    put(repo.path, whole)
    server.sync()
    assert Change.objects.get().hash == proposal


def test_a_locked_project_does_not_keep_a_node_from_being_added(server, others):
    ill, well = others
    with Repo(ill, create=False) as repo, repo.locked():
        node = server.add_node("far")
        assert node.call("hello").status_code == 200
        assert node_user(well).enabled
    server.sweep()
    assert node_user(ill).enabled


@pytest.mark.parametrize("harm", [move_away, partial(overwrite, table="mlink"), partial(overwrite, table="blob")])
def test_a_backup_that_lacks_a_project_does_not_replace_one_that_has_it(others, tmp_path, monkeypatch, harm):
    def back_up():
        return CliRunner().invoke(commands.backup, ["--replace", str(tmp_path / "ocx.zip")])

    monkeypatch.setattr("ops.backup.set_up_django", lambda: None)
    assert back_up().exit_code == 0
    whole = (tmp_path / "ocx.zip").read_bytes()
    administration.checkpoint(others[0])
    harm(others[0])
    done = back_up()
    assert done.exit_code == 1
    assert "The project ill is left out" in str(done.exception)
    assert (tmp_path / "ocx.zip").read_bytes() == whole
    held = [name for name in zipfile.ZipFile(tmp_path / "ocx.incomplete.zip").namelist() if name.endswith(".fossil")]
    assert held == ["projects/demo.fossil", "projects/well.fossil"]


def test_a_visitor_is_not_told_the_path_of_a_missing_home_project(repo, server):
    with away(repo.path):
        answer = Client().post(reverse("sign-in"), {"username": "admin", "password": password("admin")})
        to_git = Client().get("/git/demo.git/info/refs?service=git-upload-pack")
    assert str(repo.path) not in to_git.text
    assert answer.status_code == 503
    assert "ocx doctor" in answer.text
    assert str(repo.path) not in answer.text


def test_a_locked_project_is_named_by_the_health_check_the_overview_and_the_metrics(server, others):
    Project.objects.filter(name="ill").update(held_up=True)
    assert "write lock" in Client().get("/healthz").json()["warnings"]["writer"]
    assert "The project ill is locked" in server.browser("admin").get("/", follow=True).text
    metrics = server.api("admin").get("/metrics").text
    assert 'ocx_repository_up{project="ill"} 0.0' in metrics
    assert 'ocx_repository_up{project="well"} 1.0' in metrics


def test_a_form_is_told_of_a_missing_home_project(repo, server):
    browser = server.browser("admin")
    with away(repo.path):
        assert browser.post("/projects/demo/needs-you/dismiss/").status_code == 503


def test_a_backup_leaves_out_a_project_that_other_work_keeps(others, tmp_path, monkeypatch):
    monkeypatch.setattr(sync, "turn", partial(sync.turn, seconds=0.01))
    with paths.turn("ill.project"):
        written = backup.write(tmp_path / "ocx.zip")
    assert list(written.left_out) == ["ill"]
    assert "projects/well.fossil" in zipfile.ZipFile(written.path).namelist()


def test_a_node_loses_its_token_at_once_though_the_home_project_is_locked(repo, server, monkeypatch):
    far = server.add_node("far")
    monkeypatch.setattr(sync, "_WRITE_SECONDS", 0)
    with repo.locked():
        with pytest.raises(Busy, match="OCX has kept this"):
            registry.remove(registry.named("far"), "admin")
        assert far.call("claim").status_code == 401


def test_a_repository_that_was_moved_without_its_wal_is_not_attached(tmp_path):
    here = site.Site()
    here.add(tmp_path / "shop.fossil")
    (wal := tmp_path / "shop.fossil-wal").write_text("the last writes")
    with pytest.raises(OcxError, match="-wal was left behind"):
        here.add(tmp_path / "moved/shop.fossil")
    wal.unlink()
    here.add(tmp_path / "moved/shop.fossil")
    (tmp_path / "moved").symlink_to("elsewhere")
    (tmp_path / "elsewhere").mkdir(), (tmp_path / "elsewhere/shop.fossil").touch()
    here.add(tmp_path / "moved/shop.fossil")
    assert [each.path for each in here.projects] == [tmp_path / "elsewhere/shop.fossil"]
