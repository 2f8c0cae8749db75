"""A tool that is called from a checkout works on that checkout's project."""

import subprocess

import pytest

from ocxlib import checkouts
from ocxlib.fossil import administration, git_ids, program
from tests.gitbridge.support import Git
from tests.support.repo import Repo


@pytest.fixture
def check_out(tmp_path, monkeypatch):
    """Goes into a folder of a new checkout of a clone."""

    def check_out(repo):
        folder = tmp_path / f"my work? #{repo.path.stem}"
        repo.fossil("clone", "--no-open", repo.path, clone := tmp_path / f"copy of {repo.path.name}")
        (folder / "src").mkdir(parents=True)
        command = [program.executable(), "open", "--force", "--nosync", clone]
        subprocess.run(command, cwd=folder, env=program.environment(tmp_path), check=True, capture_output=True)
        monkeypatch.chdir(folder / "src")

    return check_out


def project_of(api, **arguments):
    response = api.send("create", {checkouts.HEADER: checkouts.here()}, pattern="test", **arguments)
    return response.json().get("project") or response.json()["detail"]


@pytest.fixture
def api(server, repo, second):
    for each in (repo, second):
        each.pattern("test", command=["true"], checkout=False)
    server.sync()
    return server.api("dev")


def test_a_fossil_checkout(each_fossil, server, api, second, check_out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert project_of(api) == "demo"
    check_out(second)
    assert project_of(api) == "second"
    assert project_of(api, project="demo") == "demo"
    assert "checkout of no project that you may see" in project_of(server.api("dev", project="demo"))
    second.grant("dev", "")
    assert project_of(api).endswith("one of yours: demo.")


def test_a_checkout_of_something_else_runs_nothing(api, check_out, tmp_path):
    with Repo(tmp_path / "other.fossil") as other:
        check_out(other)
    assert "--project with one of yours: demo, second" in project_of(api)
    assert project_of(api, project="second") == "second"


@pytest.mark.parametrize(
    ("remote", "project"),
    [
        ("https://dev@ocx.example.org/git/second.git", "second"),
        ("http://127.0.0.1:8000/git/second/", "second"),
        ("http://127.0.0.1:8000/git/Second.git", "second"),
        ("https://zoe:secret@Forge.example/team/shop.git/", "second"),
        ("git@forge.example:team/shop.git", "second"),
        ("ssh://git@forge.example:22/team/shop", "second"),
        ("https://forge.example/team/shop-docs.git", "demo"),
        ("https://example.org/someone/second.git", "demo"),
        ("https://example.org/git/unrelated.git", "demo"),
    ],
)
def test_a_git_clone_and_its_worktree(api, second, tmp_path, monkeypatch, remote, project):
    administration.set_setting(second.repository, git_ids.SOURCE, "https://forge.example/team/shop")
    clone = Git.new(tmp_path / "clone")
    clone("remote", "add", "origin", remote)
    clone.commit({"a": "1"})
    clone("worktree", "add", "../tree")
    for folder in ("clone", "tree"):
        monkeypatch.chdir(tmp_path / folder)
        assert project_of(api) == project
