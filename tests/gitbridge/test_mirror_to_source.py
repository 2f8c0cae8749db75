"""A project that follows its source and also mirrors to it."""

import pytest

from changes import services
from changes.status import Status
from gitbridge import git, mirroring, ssh_keys
from gitbridge.sources import Source
from gitbridge.transport import Remote
from ocxlib.fossil import administration, checkins, git_ids
from tests.gitbridge.support import SECRET, USER, forge, ssh_forge
from tests.gitbridge.test_importer import check_in, tips
from tests.gitbridge.test_pushes import push
from tests.gitbridge.test_remotes import SETTINGS, needed, save, sweep
from tests.gitbridge.test_source_moves import admin, change, follow, work_on
from tests.support import free_port
from tests.support.changes import review_post


def update():
    follow()
    sweep()


def push_all_again(server):
    server.browser("admin").post(f"{SETTINGS}push/")
    sweep()


@pytest.fixture
def both_ways(server, source, private):
    source("config", "receive.denyCurrentBranch", "updateInstead")
    secret = {"git_user": USER, "git_token": SECRET}
    save(server, "follow", minutes=0, starts_runs="on", **secret)
    save(server, "mirror", target=f"{private.url}/shop", branches="*", tags="*", **secret)
    update()
    return private.shop


def test_it_does_not_give_back_what_was_withdrawn(server, source, both_ways):
    clean = source.ids()
    source.commit({"a": "a leak"})
    source("tag", "-a", "-m", "A leak", "v1")
    source("tag", "plain")
    source("tag", "-a", "-m", "With its branch's name", "leaky", work_on(source, "leaky", "main", "b"))
    update()
    source("reset", "-q", "--hard", "main^")
    source("tag", "-d", "v1", "plain", "leaky")
    source("branch", "-D", "leaky")
    push_all_again(server)
    assert (source.ids(), needed()) == (clean, {})


def withdraw_one_and_make_another(server, source, repo):
    work_on(source, "leaky", "main", "b")
    update()
    source("branch", "-D", "leaky")
    check_in(repo, "main", "ours", branch="work")
    push_all_again(server)


def test_nor_over_https_to_a_source_that_is_read_over_http(server, source, both_ways, tmp_path, monkeypatch):
    with forge(source.path.parent, keys=tmp_path / "keys") as secure:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "keys/fullchain.pem"))
        save(server, "mirror", target=f"{secure.url}/shop", branches="*")
        withdraw_one_and_make_another(server, source, both_ways)
    assert list(source.ids()) == ["refs/heads/main", "refs/heads/work"]


def test_nor_over_ssh(server, source, both_ways, tmp_path):
    (keys := tmp_path / "keys").write_text(ssh_keys.public("shop"))
    with ssh_forge(source.path.parent, port := free_port(), keys):
        save(server, "mirror", target=f"ssh://git@localhost:{port}/shop", branches="*")
        withdraw_one_and_make_another(server, source, both_ways)
    assert list(source.ids()) == ["refs/heads/main", "refs/heads/work"]


@pytest.mark.parametrize("is_kept_elsewhere", [False, True])
def test_nor_beneath_work_from_here(source, both_ways, is_kept_elsewhere):
    clean = source("rev-parse", "main")
    source.commit({"leak": "1"})
    if is_kept_elsewhere:
        source("branch", "unfinished")
    update()
    check_in(both_ways, "main", "ours")
    update()
    assert not mirroring.problem("shop")
    source("reset", "-q", "--hard", clean)
    update()
    check_in(both_ways, "main", "more")
    update()
    assert source("rev-parse", "main") == clean
    assert "main was not pushed, since it has a commit that the source has withdrawn" in mirroring.problem("shop")


def files(source, ref):
    return source("ls-tree", "--name-only", ref).split()


@pytest.mark.parametrize("then", ["more work", "all is pushed again"])
@pytest.mark.parametrize("is_updated", [False, True])
def test_nor_a_commit_that_was_made_here(server, source, both_ways, then, is_updated):
    clean = source("rev-parse", "main")
    leak = check_in(both_ways, "main", "leak")
    sweep()
    assert "leak" in files(source, "main")
    withdrawn = source("rev-parse", "main")
    source("reset", "-q", "--hard", clean)
    if is_updated:
        update()
    if then == "more work":
        check_in(both_ways, "main", "more")
    else:
        push_all_again(server)
    both_ways.tag(leak, "v1", sender="admin")
    sweep()
    assert source.ids() == {"refs/heads/main": clean}
    assert mirroring.problem("shop").count("was not pushed, since it has a commit that the source has withdrawn") == 2

    source("reset", "-q", "--hard", withdrawn)
    push_all_again(server)
    assert (mirroring.problem("shop"), source("rev-parse", "v1^{}")) == ("", withdrawn)


def test_nor_the_sources_own_commit_that_was_merged_here(source, both_ways):
    clean, tip = source("rev-parse", "main"), work_on(source, "fix", "main", "leak")
    update()
    services.merge(admin(), "fix", tip)
    update()
    assert "leak" in files(source, "main")
    source("reset", "-q", "--hard", clean)
    source("branch", "-D", "fix")
    update()
    check_in(both_ways, "main", "more")
    update()
    assert source.ids() == {"refs/heads/main": clean}


def test_nor_one_that_was_withdrawn_since_the_last_update(source, both_ways):
    clean = source("rev-parse", "main")
    source.commit({"leak": "1"})
    update()
    source("reset", "-q", "--hard", clean)
    check_in(both_ways, "main", "ours")
    sweep()
    assert source.ids() == {"refs/heads/main": clean}


def test_nor_one_that_an_older_branch_keeps(source, both_ways):
    work_on(source, "develop", "main", "next")
    update()
    clean, unfinished = work_on(source, "release", "main", "good"), work_on(source, "release", "release", "unfinished")
    update()
    check_in(both_ways, "release", "ours")
    update()
    source("branch", "-f", "develop", unfinished)
    source("branch", "-f", "release", clean)
    update()
    check_in(both_ways, "release", "more")
    update()
    assert source("rev-parse", "release") == clean


def test_one_that_another_branch_keeps_may_come_back_by_a_merge(source, both_ways):
    clean, early = source("rev-parse", "main"), work_on(source, "feature", "main", "early")
    source("merge", "-q", "--ff-only", "feature")
    update()
    source("reset", "-q", "--hard", clean)
    update()
    services.merge(admin(), "feature", early)
    update()
    assert (mirroring.problem("shop"), "early" in files(source, "main")) == ("", True)


def test_the_source_is_known_in_any_case_of_its_letters():
    assert Source("https://example.org/team/shop").is_same_repository("https://example.org/Team/Shop.git")
    assert not Source("https://example.org:3000/shop").is_same_repository("https://example.org/shop")
    assert not Source("/srv/shop").is_same_repository("/srv/Shop")


def test_a_tag_goes_while_the_source_is_ahead(source, both_ways):
    ours = check_in(both_ways, "main", "ours")
    sweep()
    source.commit({"theirs": "1"})
    both_ways.tag(ours, "v1", sender="admin")
    sweep()
    assert (mirroring.problem("shop"), source("rev-parse", "v1^{}")) == ("", source("rev-parse", "main^"))


def refs_with(source, commit):
    return source("for-each-ref", "--format=%(refname)", "--contains", commit).split()


def test_a_held_tag_stays_held_when_someone_pushes_to_the_forge(source, both_ways):
    clean, leak = source("rev-parse", "main"), check_in(both_ways, "main", "leak")
    sweep()
    withdrawn = source("rev-parse", "main")
    source("reset", "-q", "--hard", clean)
    update()
    both_ways.tag(leak, "v1", sender="admin")
    sweep()
    assert "v1 was not pushed" in mirroring.problem("shop")
    source.commit({"ordinary": "1"})
    mirroring.try_again("shop")  # as the pause's end does
    sweep()
    assert refs_with(source, withdrawn) == []


def test_a_branch_that_was_deleted_since_the_last_update_does_not_come_back(source, both_ways):
    withdrawn = work_on(source, "leaky", "main", "leak")
    update()
    source("branch", "-D", "leaky")
    check_in(both_ways, "leaky", "more")
    sweep()
    assert refs_with(source, withdrawn) == []


def test_nor_a_deleted_branch_whose_commit_was_made_here(source, both_ways):
    check_in(both_ways, "main", "leak", branch="leaky")
    update()
    update()
    withdrawn = source("rev-parse", "leaky")
    source("branch", "-D", "leaky")
    update()
    check_in(both_ways, "leaky", "more")
    sweep()
    assert refs_with(source, withdrawn) == []


def test_a_tag_on_a_commit_that_was_withdrawn_before_the_mirror_began_is_held(server, source, private):
    source("config", "receive.denyCurrentBranch", "updateInstead")
    secret = {"git_user": USER, "git_token": SECRET}
    save(server, "follow", minutes=0, starts_runs="on", **secret)
    clean, withdrawn = source("rev-parse", "main"), source.commit({"leak": "1"})
    update()
    ours = check_in(private.shop, "main", "ours")
    private.shop.tag(ours, "v1", sender="admin")
    source("reset", "-q", "--hard", clean)
    update()
    save(server, "mirror", target=f"{private.url}/shop", branches="*", tags="*", **secret)
    sweep()
    assert "main was not pushed" in mirroring.problem("shop")
    assert refs_with(source, withdrawn) == []


def test_a_tag_goes_after_its_branch_was_merged_and_deleted_on_the_forge(source, both_ways):
    tip = check_in(both_ways, "main", "ours", branch="release")
    update()
    source("merge", "-q", "--no-ff", "-m", "Merge", "release")
    source("branch", "-d", "release")
    both_ways.tag(tip, "v1", sender="admin")
    sweep()
    assert mirroring.problem("shop") == ""


def test_a_branch_that_was_pushed_with_git_as_advised_is_no_longer_held(server, source, both_ways):
    clean = source("rev-parse", "main")
    withdrawn = source.commit({"leak": "1"})
    update()
    check_in(both_ways, "main", "ours")
    source("reset", "-q", "--hard", clean)
    update()
    assert "main was not pushed" in mirroring.problem("shop")
    source("reset", "-q", "--hard", withdrawn)
    push_all_again(server)
    assert mirroring.problem("shop") == ""


def test_a_tag_on_a_commit_that_was_amended_since_the_last_update_is_held(source, both_ways):
    leak = check_in(both_ways, "main", "leak")
    sweep()
    source("commit", "-q", "--amend", "-m", "Another")
    both_ways.tag(leak, "v1", sender="admin")
    sweep()
    assert list(source.ids()) == ["refs/heads/main"]


def test_the_look_before_a_push_fetches_only_what_is_new(source, both_ways, monkeypatch):
    fetch, counts = Remote.fetch, []

    def counting(remote):
        fetch(remote)
        counts.append(git.run(remote._store, "count-objects", "-v").decode())

    monkeypatch.setattr(Remote, "fetch", counting)
    source("commit", "-q", "--allow-empty", "-m", "Theirs")
    check_in(both_ways, "main", "ours", branch="work")
    sweep()
    assert ["in-pack: 1\n" in each for each in counts] == [True]


def test_a_tag_that_is_moved_here_is_reported_as_refused(source, both_ways):
    both_ways.tag(checkins.tip(both_ways.repository, "main"), "v1", sender="admin")
    update()
    update()
    both_ways.tag(check_in(both_ways, "main", "ours"), "v1", sender="admin")
    sweep()
    assert "refused v1" in mirroring.problem("shop")


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_branch_from_here_that_is_fast_forwarded_there_is_merged(source, both_ways, goes_on):
    check_in(both_ways, "main", "one", branch="work")
    tip = check_in(both_ways, "work", "two")
    update()
    services.propose(admin(), "work")
    source("merge", "-q", "--ff-only", "work")
    result = source("rev-parse", "main")
    source("branch", "-d", "work")
    if goes_on:
        source.commit({"later": ""})
    update()
    found = Status(change("work"))
    assert (found.change.state, found.tip, len(found.checkins)) == ("merged", tip, 2)
    assert found.change.result == checkins.resolve(both_ways.repository, result)


def test_a_main_branch_with_work_from_here_is_renamed_for_good(server, source, both_ways):
    tip = work_on(source, "first", "main", "zero")
    update()
    services.merge(admin(), "first", tip)
    update()
    tip = work_on(source, "fix", "main", "one")
    update()
    services.propose(admin(), "fix")
    source("branch", "-m", "main", "stable")
    update()
    assert change("fix").target == "stable"
    services.merge(admin(), "fix", tip)
    update()
    push_all_again(server)
    assert source("ls-tree", "--name-only", "stable").split() == ["a", "one", "zero"]
    assert "refs/heads/main" not in source.ids()
    assert not mirroring.problem("shop")


@pytest.mark.parametrize("had_work_from_here", [False, True])
def test_a_new_branch_may_have_the_main_ones_earlier_name(source, both_ways, had_work_from_here):
    if had_work_from_here:
        check_in(both_ways, "main", "ours")
        update()
    source("branch", "-m", "main", "stable")
    update()
    check_in(both_ways, "stable", "new", branch="main")
    update()
    assert "new" in source("ls-tree", "--name-only", "main").split()
    assert not mirroring.problem("shop")


def test_more_work_on_the_earlier_main_branch_is_held_back_with_a_reason(source, both_ways):
    check_in(both_ways, "main", "ours")
    update()
    source("branch", "-m", "main", "stable")
    update()
    tip = check_in(both_ways, "main", "late")
    update()
    assert "refs/heads/main" not in source.ids()
    assert "main was not pushed, since the source has renamed or deleted it" in mirroring.problem("shop")
    services.propose(admin(), "main", target="stable")
    services.merge(admin(), "main", tip)
    update()
    assert not mirroring.problem("shop")
    assert (list(source.ids()), source("show", "stable:late")) == (["refs/heads/stable"], "local")


def test_also_after_a_second_rename(source, both_ways):
    check_in(both_ways, "main", "ours")
    update()
    for old, new in (("main", "stable"), ("stable", "live")):
        source("branch", "-m", old, new)
        update()
        check_in(both_ways, "main", f"after {new}")
        update()
        assert list(source.ids()) == [f"refs/heads/{new}"]
        assert "main was not pushed" in mirroring.problem("shop")


def test_changes_follow_when_an_earlier_main_branch_that_ends_in_work_from_here_is_deleted(source, both_ways):
    work_on(source, "develop", "main", "next")
    work_on(source, "fix", "main", "one")
    check_in(both_ways, "main", "ours")
    update()
    services.propose(admin(), "fix")
    source("checkout", "-q", "develop")
    source("merge", "-q", "-m", "Merge", "main")
    update()
    source("branch", "-d", "main")
    update()
    assert (change("fix").state, change("fix").target) == ("open", "develop")


def test_a_stacked_change_keeps_its_approval_when_git_takes_in_its_base(source, both_ways):
    administration.set_user(both_ways.repository, "reviewer", "v", "a-long-password-1")
    check_in(both_ways, "main", "one", branch="base")
    tip = check_in(both_ways, "base", "two", branch="fix")
    update()
    for name in ("base", "fix"):
        services.propose(admin(), name)
    review_post(both_ways, change("fix"), tip, sender="reviewer")
    update()
    source("merge", "-q", "--ff-only", "base")
    update()
    assert (change("fix").target, Status(change("fix")).approvers) == ("main", ["reviewer"])


def assert_nothing_has_forked(source, repo, *names):
    assert list(source.ids()) == [f"refs/heads/{name}" for name in sorted(names)]
    assert [len(checkins.leaves(repo.repository, name)) for name in names] == [1] * len(names)


def test_the_main_branch_follows_to_work_from_here_on_which_git_has_built(source, both_ways, back):
    check_in(both_ways, "main", "ours", branch="work")
    update()
    work_on(source, "later", "work", "theirs")
    update()
    for name in ("work", "later"):
        source("merge", "-q", "--ff-only", name)
        update()
        assert tips(both_ways, "main") == [source("rev-parse", name)]
        assert back().ids() == source.ids()
    assert checkins.leaves(both_ways.repository, "main") == [checkins.tip(both_ways.repository, "main")]


def test_a_branch_from_here_that_git_takes_in_and_continues_has_not_forked(source, both_ways):
    check_in(both_ways, "main", "ours", branch="work")
    update()
    source("merge", "-q", "--ff-only", "work")
    update()
    source("checkout", "-q", "work")
    theirs = source.commit({"theirs": "1"}, GIT_COMMITTER_DATE="2020-01-01T00:00:00Z")  # their clock may be behind
    source("checkout", "-q", "main")
    update()
    assert tips(both_ways, "work") == [theirs]
    assert_nothing_has_forked(source, both_ways, "main", "work")


def test_nor_has_a_stacked_one_whose_base_git_deletes(source, both_ways):
    check_in(both_ways, "main", "one", branch="base")
    check_in(both_ways, "base", "two", branch="fix")
    update()
    source("branch", "-D", "base")
    update()
    assert_nothing_has_forked(source, both_ways, "main", "fix")


def test_nor_has_one_from_both_sides_that_git_takes_in_and_deletes(source, both_ways):
    check_in(both_ways, "main", "ours", branch="work")
    update()
    work_on(source, "work", "work", "theirs")
    update()
    check_in(both_ways, "work", "more")
    update()
    source("merge", "-q", "--ff-only", "work")
    source("branch", "-D", "work")
    update()
    assert_nothing_has_forked(source, both_ways, "main")


def test_a_change_is_closed_with_its_branch_though_a_passed_leaf_is_left(source, both_ways):
    work_on(source, "staging", "main", "staged")
    update()
    check_in(both_ways, "main", "ours", branch="work")
    update()
    source("checkout", "-q", "staging")
    source("merge", "-q", "--no-ff", "-m", "Merged", "work")
    work_on(source, "work", "staging", "theirs")
    update()
    services.propose(admin(), "work", target="main")
    update()
    source("branch", "-D", "work")
    update()
    assert change("work").state == "closed"


def test_work_from_here_gets_no_copy_if_the_main_branch_has_gone_past_it(source, both_ways):
    ours = check_in(both_ways, "main", "ours", branch="work")
    update()
    work_on(source, "later", "work", "theirs")
    update()
    source("merge", "-q", "--ff-only", "later")
    update()
    assert tips(both_ways, "main") == [source("rev-parse", "later")]
    assert git_ids.COPY not in checkins.tags(both_ways.repository, ours)


def test_a_push_continues_the_checkin_and_not_its_copy_on_the_same_branch(source, both_ways, back):
    check_in(both_ways, "main", "ours", branch="work")
    update()
    for start in ("work", "main^"):
        source("reset", "-q", "--hard", start)
        update()
    clone = back()
    commit = clone("commit-tree", "-p", "work", "-m", "Pushed", "work^{tree}")
    assert push(clone, f"{commit}:refs/heads/work", login="admin", project="shop")[0]
    update()
    assert_nothing_has_forked(source, both_ways, "main", "work")
