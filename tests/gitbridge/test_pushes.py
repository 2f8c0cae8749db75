"""`git push` to /git/PROJECT.git."""

import os

import pytest

from changes.models import Review
from core.accounts import tokens
from core.mirror import audit
from core.mirror.models import Checkin
from gitbridge import commits, receive_pack
from ocxlib.diffs import files
from ocxlib.fossil import cards, checkins, merger
from runs.models import Run
from tests.gitbridge.support import Git, against_ocx
from tests.support import block
from tests.support.repo import CAST


@pytest.fixture
def clone(repo, server, tmp_path):
    """A developer's, on a new branch."""
    repo.commit({"a": "1"})
    repo.grant("dev", CAST["dev"] + "g")
    assert against_ocx(tmp_path, "clone", "--template=", "OCX/git/demo.git", "clone", token=tokens.issue("dev"))[0] == 0
    Git(tmp_path / "clone")("checkout", "-q", "-b", "work")
    return Git(tmp_path / "clone")


def push(clone, *arguments, login="dev", project="demo", **limits):
    """Whether it went through, and what git said."""
    token = login and tokens.issue(login, **limits)
    status, said = against_ocx(clone.path, "push", f"OCX/git/{project}.git", *arguments, token=token)
    return not status, said


def refusal(*arguments, **options):
    went_through, said = push(*arguments, **options)
    assert not went_through, said
    return said


def test_a_branch_becomes_checkins_with_the_same_ids_and_can_be_proposed(each_fossil, repo, server, clone, back):
    repo.pattern("test", command=["true"], on=["*"])
    clone.commit({"a": "2", "large": os.urandom(2 << 20)})
    signed = clone.sign(clone.commit({"b": "1"}, "As a forge writes it"))
    went_through, said = push(clone, "work")
    assert went_through, said
    assert "/projects/demo/change/new/?branch=work" in said
    tip = checkins.resolve(repo.repository, signed)
    assert repo.tree(tip)["a"] == ("", b"2")
    pushed = Checkin.objects.filter(branch="work").values_list("artifact__sender", "artifact__claimed_user")
    assert list(pushed) == [("dev", "dev")] * 2
    assert Run.objects.get(cause=tip).asker == "dev"
    assert server.api("dev").call("propose", branch="work")["branch"] == "work"
    server.api("admin").call("review", branch="work", checkin=signed[:7], verdict="approve")
    assert Review.objects.get().checkin == tip

    moved = repo.commit({"a": "1", "c": "on trunk"})
    clone("fetch", "-q", back("demo").path, "trunk")
    clone("merge", "-q", "--no-edit", "FETCH_HEAD")
    clone("tag", "-a", "-m", "The first", "v1")
    assert push(clone, "--follow-tags", "work")[0]
    assert checkins.parents(repo.repository, checkins.tip(repo.repository, "v1")) == (tip, moved)
    assert checkins.leaves(repo.repository, "work") == [checkins.tip(repo.repository, "v1")]
    assert back("demo")("rev-parse", "work", "v1") == clone("rev-parse", "work", "v1")
    assert audit.findings(server.project) == []


def lines(word):
    return "".join(f"{word} {number}\n" for number in range(20))


def differences(repo, old, new):
    found = files.between(repo.repository, *(checkins.resolve(repo.repository, each) for each in (old, new)))
    return [(each.how, each.old_path, each.path) for each in found]


def test_diffs_and_merges_follow_a_file_that_git_has_moved(each_fossil, repo, clone, back, tmp_path):
    start = clone.commit({"old": lines("old"), **{f"many/{number}": str(number) for number in range(30)}})
    clone("mv", "old", "nëw name")
    moved = clone.commit({"nëw name": lines("old") + "end\n"})
    clone("mv", "nëw name", "old")
    as_before = clone.commit({"old": lines("old")})
    clone("checkout", "-q", "-b", "other", start)
    edited = clone.commit({"old": "top\n" + lines("old")})
    assert push(clone, "work")[0]
    assert push(clone, "other")[0]
    assert differences(repo, start, moved) == [("renamed", "old", "nëw name")]
    assert differences(repo, moved, as_before) == [("renamed", "nëw name", "old")]
    assert differences(repo, start, as_before) == []
    merged = merger.merge(repo.repository, *(checkins.resolve(repo.repository, x) for x in (moved, edited)), tmp_path)
    assert not merged.conflicts
    assert merged.files["nëw name"].hash == cards.name_of(f"top\n{lines('old')}end\n".encode())
    assert back("demo")("rev-parse", "work", "other") == clone("rev-parse", "work", "other")


def test_a_merge_in_git_may_bring_a_moved_file_and_another_under_its_old_name(repo, clone):
    start = clone.commit({"settings": lines("old")})
    clone("mv", "settings", "legacy")
    clone.commit({})
    clone.commit({"settings": lines("new")})
    assert push(clone, "work")[0]
    clone("checkout", "-q", "-b", "other", start)
    clone.commit({"own": "1"})
    clone("merge", "-q", "--no-edit", "work")
    assert push(clone, "other")[0]
    assert differences(repo, "work", "other") == [("added", "", "own")]


def test_what_is_refused_gets_its_reason_and_the_rest_goes_through(repo, server, clone, monkeypatch):
    repo.wiki("branch/release-*", block("branch", approvals=1))
    server.sync()
    first = clone.commit({"a": "2"})
    said = refusal(clone, "work:trunk", "work:TRUNK", "work:release-1", "work:upstream/x", "work:refs/notes/x")
    assert said.count("is the main branch") == 2
    for reason in ("release-1 has a gate", "begin with upstream/.", "only branches and tags"):
        assert reason in said
    assert checkins.tip(repo.repository, "release-1") == ""
    assert "begin with ocx/merging/." in refusal(clone, "work:ocx/merging/x")
    clone("checkout", "-q", "-b", "above")
    clone.commit({"a": "3"})
    assert "main branch" in refusal(clone, "above", "work", "work:trunk")
    assert checkins.tip(repo.repository, "work") == checkins.resolve(repo.repository, first)
    assert checkins.parent(repo.repository, checkins.tip(repo.repository, "above")) == checkins.tip(
        repo.repository, "work"
    )
    clone("commit", "-q", "--amend", "-m", "Rewritten")
    assert "no forced push" in refusal(clone, "--force", "above")
    assert "deletes nothing" in refusal(clone, "--delete", "above")
    assert "on work already" in refusal(clone, "work:copy")
    assert "named work already" in refusal(clone, "work:refs/tags/work")
    assert "on no branch here" in refusal(clone, "above:refs/tags/v1")
    clone.commit({"film": os.urandom(2000)})
    with monkeypatch.context() as patched:
        patched.setattr(commits, "LARGEST_FILE", 1000)
        assert "'film' has over" in refusal(clone, "above:large")
        patched.setattr(receive_pack, "LARGEST_PACK", 1000)
        assert "a push may have" in refusal(clone, "above:large")
    blob = clone("rev-parse", "HEAD:a")
    tree = clone("mktree", stdin=f"100644 blob {blob}\t.git\n".encode())
    assert "finds fault" in refusal(clone, f"{clone('commit-tree', '-m', 'Odd', tree)}:refs/heads/odd")
    assert set(Checkin.objects.values_list("branch", flat=True)) == {"trunk", "work", "above"}


def test_no_push_changes_which_branch_is_the_main_one(repo, clone):
    clone.commit({"a": "2"})
    assert push(clone, "work:master")[0]
    repo.sql("UPDATE tag SET tagname = 'sym-first' WHERE tagname = 'sym-trunk'")
    assert checkins.main_branch(repo.repository) == "master"
    clone.commit({"a": "3"})
    for ref in ("refs/heads/main", "refs/tags/main"):
        assert "take the place of master" in refusal(clone, f"work:{ref}")
    assert checkins.main_branch(repo.repository) == "master"


def test_only_a_developers_writing_token_may_push(clone):
    clone.commit({"a": "2"})
    assert "could not read Username" in refusal(clone, "work", login="")
    assert "Only a developer" in refusal(clone, "work", login="member")
    assert "read-only" in refusal(clone, "work", read_only=True)
    assert not Checkin.objects.filter(branch="work").exists()


def test_a_reviewer_is_told_of_a_submodule_and_an_update_leaves_the_branch_alone(source, shop, bring, back):
    source("checkout", "-q", "-b", "bump")
    bumped = source.submodule("lib", "1" * 40)
    assert push(source, "bump", login="admin", project="shop")[0]
    assert Checkin.objects.get(branch="bump").comment.endswith(f"Fossil does not show:\nlib: now {'1' * 40}")
    source("checkout", "-q", "main")
    assert bring(source) == "Nothing is new."
    source("branch", "-D", "bump")
    assert bring(source) == "Nothing is new."
    assert back()("rev-parse", "bump") == bumped


@pytest.mark.parametrize("body", [b"", b"00", b"0001", b"zzzz", b"0008junk0000", b"0005a" * 2000])
def test_a_damaged_request_is_refused(server, client, body):
    headers = {"Authorization": f"Bearer {tokens.issue('dev')}"}
    assert client.post("/git/demo.git/git-receive-pack", body, "text/plain", headers=headers).status_code == 400


def test_a_fast_forward_over_another_branch_forks_nothing(repo, clone, back):
    for branch in ("work", "work-more"):
        clone("checkout", "-q", "-B", branch)
        clone.commit({"a": branch})
        assert push(clone, branch)[0]
    clone("checkout", "-q", "-B", "work")
    tip = clone.commit({"a": "3"})
    assert push(clone, "work")[0]
    assert checkins.leaves(repo.repository, "work") == [checkins.resolve(repo.repository, tip)]
    assert list(back("demo").ids()) == [f"refs/heads/{name}" for name in ("trunk", "work", "work-more")]
    clone.commit({"a": "4"})
    assert "beside refs/heads/work" in refusal(clone, "work:refs/heads/work/inside")


def test_a_clone_from_before_a_shun_cannot_bring_its_history_again(source, shop, bring):
    source.commit({"key": "leaked"})
    bring(source)
    shop.shun(cards.name_of(b"leaked"))
    source.branch("work", {"a": "2"})
    assert "under another id" in refusal(source, "work", login="admin", project="shop")


def test_a_history_of_its_own_is_proposed_for_the_main_branch(server, source):
    assert push(source, "main")[0]
    assert server.api("dev").call("propose", branch="main")["target"] == "trunk"
