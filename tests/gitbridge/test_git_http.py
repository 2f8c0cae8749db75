"""What git gets from /git/PROJECT.git."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.accounts import tokens
from gitbridge import git_http, ref_names
from ocxlib import paths
from ocxlib.fossil import artifacts, cards, checkins
from tests.gitbridge.support import Git, against_ocx


def tag(repo, name, checkin, user="dev"):
    repo.push(user, artifacts.Control(date=artifacts.next_date(), user=user, tags=(artifacts.Tag("+", name, checkin),)))


def test_each_fetch_is_up_to_date_and_the_ids_last(repo, back):
    first = repo.commit({"a": "1", ".git/config": "never"})
    clone = back("demo")
    assert clone("symbolic-ref", "HEAD") == "refs/heads/trunk"
    assert clone("ls-tree", "--name-only", "HEAD") == "a"
    for branch in ("ocx/1234", "two words", "trunk/more"):
        repo.commit({"a": branch}, branch=branch)
    tag(repo, "sym-v1", first), tag(repo, "sym-test-failed", first, "ocx")
    repo.commit({"late": "its file has yet to come"}, without=["late"])
    heads = [f"refs/heads/{name}" for name in ("ocx/1234", "trunk", "trunk_more", "two_words")]
    assert list(back("demo").refs()) == [*heads, "refs/tags/v1"]
    assert clone("show", "ocx/1234:a") == "ocx/1234"
    assert clone("show", "trunk:a") == "1"
    repo.push("dev", b"its file has yet to come")
    before = back("demo").refs()
    assert clone("ls-tree", "--name-only", "trunk") == "late"
    shutil.rmtree(paths.inside("git"))
    assert back("demo").refs() == before


def test_private_and_shunned_content_leaves(each_fossil, repo, back, tmp_path):
    repo.commit({"a": "1", "key": "leaked"})
    private, shunned = (repo.commit({"a": name}, branch=name) for name in ("private", "shunned"))
    objects = back("demo")("rev-parse", "trunk:key", "private:a", "shunned:a").split()
    repo.sql("INSERT INTO private SELECT rid FROM blob WHERE uuid = ?", private)
    repo.shun(shunned), repo.shun(cards.name_of(b"leaked"))
    shutil.rmtree(tmp_path / "demo-back")
    clone = back("demo")
    assert list(clone.refs()) == ["refs/heads/trunk"]
    assert clone("ls-tree", "--name-only", "trunk") == "a"
    held = Git(paths.inside("git") / "demo/served.git")("cat-file", "--batch-check", "--batch-all-objects")
    assert [name for name in objects if name in held] == []


def test_a_fork_is_a_branch_and_an_old_client_is_served(repo, server, tmp_path):
    root, one = checkins.resolve(repo.repository, "trunk"), repo.commit({"a": "1"})
    repo.push("dev", artifacts.Checkin(date=artifacts.next_date(), user="dev", comment="2", files=(), parents=(root,)))
    repo.grant("nobody", "g")
    assert against_ocx(tmp_path, "-c", "protocol.version=0", "clone", "--bare", "OCX/git/Demo/", "old")[0] == 0
    assert list(Git(tmp_path / "old").refs()) == ["refs/heads/trunk", f"refs/heads/trunk-fork-{one[:10]}"]


def test_git_shows_why_it_is_refused(source, server):
    assert "the capability g" in against_ocx(source.path, "fetch", "OCX/git/demo.git", token=tokens.issue("dev"))[1]
    assert "remote: Give any user name" in against_ocx(source.path, "fetch", "OCX/git/demo.git", token="wrong")[1]


@pytest.mark.parametrize("scheme", ["Bearer", "token"])
def test_a_token_may_come_in_a_header_of_its_own(server, client, scheme):
    headers = {"Authorization": f"{scheme} {tokens.issue('dev')}"}
    assert "dev may not clone" in client.get("/git/demo.git/info/refs?service=git-upload-pack", headers=headers).text


def test_git_takes_any_branchs_name(tmp_path):
    @settings(max_examples=30)
    @given(st.lists(st.sampled_from([*"a./@{ ~\\\né-", ".lock", "HEAD"]), min_size=1, max_size=5).map("".join))
    def check(name):
        (ref,) = ref_names._under("refs/heads", {name: ""}, "")
        Git(tmp_path)("check-ref-format", ref)

    check()


def test_a_crowd_of_clones_is_turned_away_and_each_gives_its_place_back(repo, server, client, monkeypatch):
    def ask():
        return client.get("/git/demo.git/info/refs?service=git-upload-pack")

    repo.grant("nobody", "g")
    monkeypatch.setattr(git_http, "_WAIT_SECONDS", 0)
    for _ in range(2):
        unread = [ask() for _ in range(8)]
        assert [each.status_code for each in unread] == [200] * 8
        assert ask().status_code == 503
        assert "too many clones" in ask().text
        for each in unread:
            each.getvalue()
