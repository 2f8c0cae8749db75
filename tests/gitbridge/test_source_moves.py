"""What changes, gates and runs make of the things that people do to branches on their forge."""

import pytest

from changes import controller, services
from changes.models import BranchRule, Change, Review
from changes.status import Status
from core.accounts import people
from core.mirror import sync
from core.mirror.models import Project
from gitbridge import branches, following, jobs, origin
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, checkins
from ocxlib.protocol.pages import Branch
from ops import needs_you
from runs.models import Run
from tests.gitbridge.support import Git, forge
from tests.gitbridge.test_importer import assert_sound, check_in, tips
from tests.gitbridge.test_remotes import save, sweep
from tests.support import block


def admin():
    return people.actor(Project.objects.get(name="shop"), "admin")


def change(branch):
    return Change.objects.latest_of(admin().project, branch)


def rows():
    return list(Change.objects.order_by("position").values_list("branch", "state", "target", "tip", "result"))


def follow():
    following.want_update("shop")
    sweep()
    assert not following.problem("shop")
    for _ in range(3):  # one post can call for another
        controller.advance(admin().project)


@pytest.fixture
def update(server, shop):
    """Returns the runs that it has started. At the end, a rebuild must find the same changes."""

    def update():
        before = Run.objects.count()
        follow()
        runs = Run.objects.order_by("position")[before:]
        return sorted(run.request.get("tag") or run.checkin_branch for run in runs)

    save(server, "follow", minutes=0, starts_runs="on")
    update()
    yield update
    assert not Change.objects.filter(state="open", due=True)
    assert_sound(shop)
    before = rows()
    sync.rebuild(admin().project)
    assert rows() == before


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "copy.git").mkdir()
    Git(tmp_path / "copy.git")("init", "-q", "--bare", "--template=")
    with forge(tmp_path) as served:
        yield f"{served.url}/copy.git"


def work_on(source, branch, start, *files):
    source("checkout", "-q", "-B", branch, start)
    tip = [source.commit({name: branch}) for name in files][-1]
    source("checkout", "-q", "main")
    return tip


@pytest.mark.parametrize("how", ["--ff-only", "--no-ff"])
@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_change_that_is_merged_on_the_forge_is_merged(source, shop, update, how, is_deleted, goes_on):
    base = source("rev-parse", "main")
    work_on(source, "fix", "main", "one")
    update()
    services.propose(admin(), "fix")
    tip = work_on(source, "fix", "fix", "two", "three")
    update()
    source("merge", "-q", how, "-m", "Merge", "fix")
    result = source("rev-parse", "main")
    if is_deleted:
        source("branch", "-d", "fix")
    if goes_on:
        source.commit({"later": ""})
    update()
    found = Status(change("fix"))
    assert found.change.state == "merged"
    wanted = [checkins.resolve(shop.repository, each) for each in (base, tip, result)]
    assert [found.base, found.tip, found.change.result] == wanted
    assert len(found.checkins) == 3


def test_one_that_is_deleted_with_work_left_is_closed(source, update):
    work_on(source, "fix", "main", "one")
    update()
    services.propose(admin(), "fix")
    work_on(source, "fix", "fix", "two")
    update()
    source("merge", "-q", "--ff-only", "fix^")
    source("branch", "-D", "fix")
    update()
    assert change("fix").state == "closed"


@pytest.mark.parametrize("is_shared", [False, True])
def test_one_that_is_reset_to_its_target_is_closed(source, update, is_shared):
    work_on(source, "staging" if is_shared else "fix", "main", "one")
    update()
    if is_shared:
        source("branch", "fix", "staging")
        update()
    services.propose(admin(), "fix")
    source("branch", "-f", "fix", "main")
    update()
    assert change("fix").state == "closed"


@pytest.mark.parametrize("how", ["--ff-only", "--no-ff"])
def test_one_that_is_amended_under_an_older_branch_and_then_merged_is_merged(source, update, how):
    work_on(source, "staging", "main", "old")
    update()
    work_on(source, "fix", "main", "one")
    update()
    services.propose(admin(), "fix")
    source("branch", "-f", "staging", work_on(source, "fix", "main", "amended"))
    update()
    source("merge", "-q", how, "-m", "Merge", "fix")
    update()
    assert change("fix").state == "merged"


def test_a_merged_change_keeps_its_commits_when_its_branch_is_deleted_later(source, update):
    work_on(source, "fix", "main", "one", "two")
    update()
    services.propose(admin(), "fix")
    source("merge", "-q", "--ff-only", "fix")
    update()
    source("branch", "-d", "fix")
    update()
    assert (change("fix").state, len(Status(change("fix")).checkins)) == ("merged", 2)


@pytest.mark.parametrize(("merged", "state"), [("fix", "merged"), ("fix^", "closed")])
def test_a_deleted_branch_with_no_commit_of_its_own_goes_by_its_last_tip(source, update, merged, state):
    work_on(source, "staging", "main", "old")
    update()
    work_on(source, "fix", "main", "one")
    update()
    services.propose(admin(), "fix")
    source("branch", "-f", "staging", "fix")
    update()
    work_on(source, "fix", "fix", "two")
    source("branch", "-f", "staging", "fix")
    update()
    source("merge", "-q", "--no-ff", "-m", "Merge", merged)
    source("branch", "-D", "fix")
    update()
    assert change("fix").state == state


@pytest.mark.parametrize("order", [("step", "docs"), ("docs", "step")])
def test_a_stack_that_is_merged_and_deleted_at_once_is_merged(source, update, order):
    work_on(source, "step", "main", "one")
    work_on(source, "docs", "step", "two")
    update()
    for name in order:
        services.propose(admin(), name)
    source("merge", "-q", "--no-ff", "-m", "Merge", "docs")
    source("branch", "-d", "step", "docs")
    update()
    assert [row[1] for row in rows()] == ["merged", "merged"]


def test_a_base_that_was_amended_and_then_deleted_closes_its_stack(source, update):
    work_on(source, "step", "main", "one")
    update()
    services.propose(admin(), "step")
    work_on(source, "step", "main", "amended")
    work_on(source, "docs", "step", "two")
    update()
    services.propose(admin(), "docs")
    source("branch", "-D", "step")
    update()
    assert [row[1] for row in rows()] == ["closed", "closed"]


def test_a_rebuild_keeps_a_change_whose_branch_has_just_been_deleted(source, update):
    for name in ("first", "fix"):
        work_on(source, name, "main", name)
    update()
    for name in ("first", "fix"):
        services.propose(admin(), name)
    source("branch", "-D", "fix")
    following.want_update("shop")
    sweep()
    sync.rebuild(admin().project)
    update()
    assert [row[:2] for row in rows()] == [("first", "open"), ("fix", "closed")]


@pytest.mark.parametrize("last", ["review", "reopen"])
def test_a_rebuild_keeps_what_was_said_just_before_a_branch_was_deleted(source, update, last):
    tip = work_on(source, "fix", "main", "one")
    update()
    services.propose(admin(), "fix")
    if last == "review":
        services.review(admin(), change("fix"), tip, "comment", "It looks right.")
    else:
        services.close(admin(), change("fix"))
        services.reopen(admin(), change("fix"))
    source("merge", "-q", "--no-ff", "-m", "Merge", "fix")
    source("branch", "-d", "fix")
    following.want_update("shop")
    sweep()
    sync.rebuild(admin().project)
    update()
    assert (change("fix").state, Review.objects.count()) == ("merged", last == "review")


def test_an_earlier_merge_of_that_name_does_not_count(source, shop, update):
    work_on(source, "fix", "main", "one")
    update()
    source("merge", "-q", "--ff-only", "fix")
    source("branch", "-d", "fix")
    update()
    tip = check_in(shop, "main", "two", branch="fix")
    services.propose(admin(), "fix")
    renamed = tuple(artifacts.onto_branch("other", tip, "fix"))
    shop.push("admin", artifacts.Control(date=artifacts.next_date(), user="admin", tags=renamed))
    update()
    assert change("fix").state == "closed"


@pytest.mark.parametrize("is_deleted", [False, True])
def test_each_of_two_stacked_branches_is_run_and_the_upper_follows_its_base(source, shop, update, is_deleted):
    shop.pattern("test", command=["true"], on=["*"])
    work_on(source, "step", "main", "one")
    work_on(source, "docs", "step", "two")
    assert update() == ["docs", "step"]
    assert [services.propose(admin(), name).target for name in ("step", "docs")] == ["main", "step"]
    source("merge", "-q", "--ff-only", "step")
    if is_deleted:
        source("branch", "-d", "step")
    update()
    assert [row[:3] for row in rows()] == [("step", "merged", "main"), ("docs", "open", "main")]


def test_a_change_goes_on_when_an_older_branch_is_moved_to_its_tip(source, shop, update):
    work_on(source, "staging", "main", "old")
    update()
    tip = work_on(source, "fix", "main", "one")
    update()
    services.propose(admin(), "fix")
    source("branch", "-f", "staging", "fix")
    update()
    assert change("fix").state == "open"
    services.review(admin(), change("fix"), tip, "comment", "It looks right.")
    services.merge(admin(), "fix", tip)
    update()
    assert change("fix").state == "merged"
    assert checkins.tree(shop.repository, checkins.tip(shop.repository, "main")).keys() == {"a", "one"}


def test_a_target_with_no_commit_of_its_own_keeps_its_changes_and_takes_no_merge(source, shop, update):
    released = work_on(source, "develop", "main", "one")
    tip = work_on(source, "fix", "develop", "two")
    update()
    services.propose(admin(), "fix")
    source("merge", "-q", "--ff-only", "develop")
    update()
    assert (change("fix").state, change("fix").target) == ("open", "develop")
    with pytest.raises(OcxError, match="develop has no check-in of its own, so a merge here would go to main"):
        services.merge(admin(), "fix", tip)
    assert tips(shop, "main") == [released]


@pytest.mark.parametrize("keeps_the_old", [False, True])
def test_a_renamed_main_branch_keeps_its_gate_and_its_changes(server, source, shop, update, mirror, keeps_the_old):
    def warned():
        return {item.title for item in needs_you.items(admin())[0] if "names main" in item.title}

    shop.wiki("branch/main", block("branch", approvals=1))
    shop.pattern("deploy", command=["true"], on=["Main"])
    save(server, "mirror", target=mirror, branches="main")
    tip = work_on(source, "fix", "main", "one")
    update()
    services.propose(admin(), "fix")
    assert warned() == set()
    source("branch", "-m", "main", "Stable")
    if keeps_the_old:
        source("branch", "main")
        update()
        assert (change("fix").target, warned()) == ("main", set())
        source("branch", "-D", "main")
    update()
    assert (change("fix").state, change("fix").target) == ("open", "Stable")
    assert BranchRule.of(admin().project, "Stable").settings == {"approvals": 1}
    with pytest.raises(OcxError, match="approval"):
        services.merge(admin(), "fix", tip)
    assert warned() == {"The page run/deploy names main", "The git mirror names main"}
    shop.pattern("deploy", command=["true"], on=["stable"])
    update()
    assert warned() == {"The git mirror names main"}


@pytest.mark.parametrize(
    ("page", "its_own", "wanted"),
    [
        ("release-1", {"approvals": 0}, {"approvals": 0}),
        ("release-*", {"approvals": 2, "checks": ["test"]}, {"approvals": 2, "checks": ["test"]}),
        ("release-*", {"checks": ["lint"]}, {"approvals": 1, "checks": ["lint", "test"]}),
        ("*", {"approvals": 0}, {"approvals": 1, "checks": ["test"]}),
    ],
)
def test_only_a_page_of_its_own_gives_a_new_main_branch_a_weaker_gate(source, shop, update, page, its_own, wanted):
    shop.wiki("branch/main", block("branch", approvals=1, checks=["test"]))
    shop.wiki(f"branch/{page}", block("branch", **its_own))
    update()
    source("branch", "-m", "main", "release-1")
    update()
    assert Branch.read(BranchRule.of(admin().project, "release-1").settings) == Branch.read(wanted)


def test_a_closed_change_is_reopened_for_the_renamed_main_branch(source, update):
    work_on(source, "fix", "main", "one")
    update()
    services.close(admin(), services.propose(admin(), "fix"))
    source("branch", "-m", "main", "stable")
    update()
    services.reopen(admin(), change("fix"))
    update()
    assert (change("fix").state, change("fix").target) == ("open", "stable")


def test_one_that_a_reset_has_closed_has_nothing_to_reopen(source, update):
    work_on(source, "fix", "main", "one")
    update()
    services.propose(admin(), "fix")
    source("branch", "-f", "fix", "main")
    update()
    source("branch", "-m", "main", "stable")
    update()
    with pytest.raises(OcxError, match="already in stable"):
        services.reopen(admin(), change("fix"))
    assert change("fix").state == "closed"


def test_one_whose_target_is_gone_is_to_be_proposed_again(source, update):
    work_on(source, "step", "main", "one")
    work_on(source, "docs", "step", "two")
    update()
    services.propose(admin(), "docs")
    source("branch", "-D", "step")
    update()
    with pytest.raises(OcxError, match=r"Its target, step, is gone\. Propose docs again"):
        services.reopen(admin(), change("docs"))
    assert services.propose(admin(), "docs").target == "main"


def test_a_rename_that_is_cut_off_sends_no_change_to_a_third_branch(source, update, bring, monkeypatch):
    for name in ("trunk", "fix"):
        work_on(source, name, "main", name)
    update()
    services.propose(admin(), "fix")
    work_on(source, "fix", "fix", "more")
    source("branch", "-m", "main", "stable")
    with monkeypatch.context() as patch:
        patch.setattr(branches, "corrections", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            bring(source)
    sync.catch_up(admin().project)
    controller.advance(admin().project)
    update()
    assert (change("fix").state, change("fix").target) == ("open", "stable")


def test_a_change_stays_for_a_new_branch_with_the_main_ones_earlier_name(source, shop, update):
    source("branch", "-m", "main", "stable")
    update()
    check_in(shop, "stable", "one", branch="main")
    check_in(shop, "main", "two", branch="fix")
    services.propose(admin(), "fix", target="main")
    update()
    assert (change("fix").state, change("fix").target) == ("open", "main")


def test_a_change_stays_for_a_branch_that_is_no_longer_the_main_one(source, update):
    work_on(source, "develop", "main", "next")
    work_on(source, "hotfix", "main", "urgent")
    update()
    services.propose(admin(), "hotfix")
    source("checkout", "-q", "develop")
    update()
    assert (change("hotfix").state, change("hotfix").target) == ("open", "main")


def test_a_branch_that_is_forced_back_and_forth_runs_each_time(source, shop, update):
    shop.pattern("deploy", command=["true"], on=["main"])
    commits = []
    for text in ("old", "new"):
        commits.append(source.commit({"a": text}))
        assert update() == ["main"]
    for commit in commits * 2:
        source("reset", "-q", "--hard", commit)
        assert update() == ["main"]
        assert Run.objects.order_by("position").last().checkin == checkins.resolve(shop.repository, commit)
        assert update() == []


def test_a_tag_with_a_branchs_name_starts_its_runs_once_the_branch_is_gone(source, shop, update):
    shop.pattern("publish", command=["true"], on_tags=["v*"])
    source("tag", "-a", "-m", "Two", "v2", work_on(source, "v2", "main", "one"))
    assert update() == []
    assert update() == []
    assert jobs.last("shop").text == "Nothing is new. The tag v2 starts no run until it can be in Fossil."
    assert origin.notes(shop.repository).keys() == {"v2"}
    source("branch", "-D", "v2")
    assert update() == ["v2"]
    assert origin.notes(shop.repository) == {}
    assert update() == []


def test_a_tag_that_is_not_in_utf_8_is_not_waited_for(source, shop, update):
    source("tag", b"caf\xe9")
    assert update() == []
    assert update() == []
    assert jobs.last("shop").text == "Nothing is new."
    assert origin.notes(shop.repository).keys() == {"caf\ufffd"}


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_branch_that_is_renamed_in_two_steps_names_its_newest_commit(source, shop, update, goes_on):
    tip = work_on(source, "old", "main", "one", "two")
    update()
    source("branch", "new", "old")
    update()
    source("branch", "-D", "old")
    tip = work_on(source, "new", "new", "three") if goes_on else tip
    update()
    assert tips(shop, "new", "old") == [tip, ""]


def test_an_update_gives_a_branch_back_the_checkins_that_have_lost_its_name(source, shop, update, bring):
    tip = work_on(source, "work", "main", "one", "two", "three")
    update()
    middle = checkins.parent(shop.repository, checkins.tip(shop.repository, "work"))
    shop.fossil("tag", "cancel", "work", middle, "-R", shop.path, "--user", "admin")
    assert tips(shop, "work") != [tip]
    tags = (
        artifacts.Tag("*", "branch", "*", "mine"),
        artifacts.Tag("*", "sym-mine", "*"),
    )  # as `fossil commit` has them
    parent = checkins.resolve(shop.repository, tip)
    mine = artifacts.Checkin(
        date=checkins.date_after(shop.repository, parent),
        user="admin",
        comment="Mine",
        files=(),
        parents=(parent,),
        tags=tags,
    )
    shop.push("admin", mine)
    assert update() == []
    assert tips(shop, "work") == [tip]
    newest = shop.newest()
    bring(source)
    assert shop.newest() == newest
