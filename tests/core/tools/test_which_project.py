"""A command or a call acts in the project that it names, or is typed in, and never in another."""

import pytest
from click.testing import CliRunner

from changes import commands as change_commands
from changes.models import Change
from core.accounts import tokens
from core.mirror.models import Post
from nodes.worker.secret_store import SecretStore
from ocxlib.fossil import artifacts, git_ids
from ocxweb.cli import main
from releases import app_commands, commands
from releases.models import Request
from tests.support import block
from tests.support.repo import Repo
from tests.support.server import Api


@pytest.fixture
def other(server, tmp_path, monkeypatch):
    for module in (commands, app_commands, change_commands):
        monkeypatch.setattr(module, "set_up_django", lambda: None)
    with Repo(tmp_path / "other.fossil") as repo:
        server.attach(repo)
        yield repo


@pytest.fixture
def in_clone(other, tmp_path, monkeypatch):
    (tmp_path / "clone/.git").mkdir(parents=True)
    (tmp_path / "clone/.git/config").write_text('[remote "origin"]\n\turl = http://ocx.example/git/other.git\n')
    monkeypatch.chdir(tmp_path / "clone")


def ocx(*words, **options):
    return CliRunner().invoke(main, words, **options)


def branch_in_both(server, other):
    for repo in (server.repo, other):
        repo.commit({"a": "1"})
        tip = repo.commit({"a": "2"}, branch="work")
    server.sync()
    return tip


@pytest.mark.usefixtures("in_clone")
def test_a_merge_in_a_clone_is_in_its_project(server, other):
    assert ocx("merge", "work", "--checkin", branch_in_both(server, other)).exit_code == 0
    assert Change.objects.get().project_id == "other"


def test_a_merge_is_in_the_project_of_its_address(server, other):
    address, tip = "http://ocx.example/projects/other/changes/work/", branch_in_both(server, other)
    assert "Keep to one" in ocx("merge", address, "--checkin", tip, "--project", "demo").output
    assert ocx("merge", address, "--checkin", tip).exit_code == 0
    assert Change.objects.get().project_id == "other"


@pytest.mark.usefixtures("in_clone")
@pytest.mark.parametrize(
    "words",
    [
        ("rollback", "site"),
        ("accept", "site", "abcd"),
        ("reject", "site", "abcd", "--reason=x"),
        ("app", "logs", "site"),
    ],
)
def test_a_command_in_a_clone_leaves_the_home_projects_app_alone(server, monkeypatch, words):
    monkeypatch.setattr(commands, "_check_running", lambda: None)
    server.repo.app("site")
    server.sync()
    assert 'other has no app "site"' in ocx(*words).output
    assert not Request.objects.exists()


@pytest.mark.usefixtures("in_clone")
def test_a_secret_that_is_set_in_a_clone_is_its_projects_unless_another_is_named():
    assert ocx("secret", "set", "OF_THE_CLONE", input="a long value").exit_code == 0
    assert ocx("secret", "set", "OF_HOME", "--project", "demo", input="a long value").exit_code == 0
    assert {"OF_THE_CLONE", "OF_HOME"} & set(SecretStore("secret", "other").names()) == {"OF_THE_CLONE"}
    assert {"OF_THE_CLONE", "OF_HOME"} & set(SecretStore("secret", "demo").names()) == {"OF_HOME"}
    ocx("secret", "remove", "OF_THE_CLONE")
    ocx("secret", "remove", "OF_HOME", "--project", "demo")


def test_a_tools_query_names_the_project(server, other):
    def post(query, **more):
        body = {"title": "Meant", "text": "For the other"} | more
        return server.api("admin").post(f"/api/v1/tools/post/?{query}", body, content_type="application/json")

    assert "Keep to one" in post("project=other", project="demo").json()["detail"]
    assert "in the JSON body" in post("projct=other").json()["detail"]
    assert post("project=other").status_code == 200
    assert Post.objects.get(title="Meant").project_id == "other"


def test_the_query_of_mcp_keeps_a_client_to_that_project(server, other):
    def post(**more):
        called = {"name": "post", "arguments": {"title": "Meant", "text": "For the other"} | more}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": called}
        return server.api("admin").post("/mcp?project=other", body, content_type="application/json").json()["result"]

    assert post(project="demo")["isError"]
    confined = Api(tokens.issue("admin", project="demo"))
    assert confined.post("/mcp?project=other", {}, content_type="application/json").status_code == 403
    post()
    assert Post.objects.get(title="Meant").project_id == "other"


@pytest.mark.parametrize("typed", ["5cd1126a33" * 4, "5cd1126", "5CD1126A33"])
def test_a_list_finds_a_checkin_by_its_id_in_git(repo, server, typed):
    checkin = repo.commit({"a": "1"})
    tag = artifacts.Tag("+", git_ids.PUSHED, checkin, "5cd1126a33" * 4)
    repo.push("admin", artifacts.Control(date=artifacts.next_date(), user="admin", tags=(tag,)))
    repo.pattern("test", command=["true"])
    repo.post(block("run", pattern="test"))
    run, dev = server.carry_out(), server.api("dev")
    assert [each["id"] for each in dev.get(f"/api/v1/runs/?checkin={typed}").json()["results"]] == [run]
    assert dev.get(f"/api/v1/checkins/{typed}/").json()["id"] == checkin
    assert git_ids.PUSHED in [each["name"] for each in dev.get(f"/api/v1/tags/?target={typed}").json()["results"]]


def test_someone_with_no_role_at_home_works_in_their_own_project(server, other):
    server.repo.grant("dev", "p")
    server.api("dev").call("post", title="Meant", text="For the other")
    assert Post.objects.get(title="Meant").project_id == "other"
