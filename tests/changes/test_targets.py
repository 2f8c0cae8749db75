"""Stacked changes, and the names by which a branch is found."""

import pytest

from changes import services
from changes.models import HELD, QUEUED, Change
from core.mirror import sync
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from tests.support import as_read, block
from tests.support.changes import BASE, check, gate, now, proposed
from tests.support.server import merge_form

pytestmark = pytest.mark.usefixtures("is_rebuilt_the_same")
FIRST = BASE | {"new": "one\ntwo\n"}


def stack_on_work(repo, name="more"):
    return repo.commit(FIRST | {name: "m"}, branch=name, parent="work")


def trunk(repo):
    return set(repo.tree(checkins.resolve(repo.repository, "trunk")))


def test_a_stacked_change_follows_its_base_into_trunk_with_its_approval(repo, server, as_):
    gate(repo, approvals=1)
    first, base = proposed(repo, as_)
    tip = stack_on_work(repo)
    second = services.propose(as_("dev"), "more")
    assert second.target == "work"
    services.review(as_("dev2"), first, base, "approve")
    services.review(as_("dev2"), second, tip, "approve")
    services.merge(as_("dev"), "work", base)
    assert now(server, "more").change.target == "trunk"
    assert now(server, "more").base == base
    services.merge(as_("dev"), "more", tip)
    assert {"new", "more"} <= trunk(repo)


def test_it_follows_a_base_that_was_merged_in_a_checkout_and_then_meets_the_gate(repo, server, as_):
    gate(repo, approvals=1)
    _, base = proposed(repo, as_)
    tip = stack_on_work(repo)
    services.propose(as_("dev"), "more")
    repo.commit(FIRST, merged=[base])
    assert now(server).change.state == "merged"
    with pytest.raises(OcxError, match="approval"):
        services.merge(as_("dev"), "more", tip)


def test_a_merge_that_was_asked_for_the_base_does_not_go_into_trunk(repo, server, as_):
    _, base = proposed(repo, as_)
    tip = stack_on_work(repo)
    services.propose(as_("dev"), "more")
    repo.post(block("run", pattern="test", checkout="more"))
    lease_id = server.begin()
    asked = services.merge(as_("dev"), "more", tip)
    assert asked.state == QUEUED
    services.merge(as_("dev"), "work", base)
    server.node.finish(lease_id)
    check(server)
    asked.refresh_from_db()
    assert asked.state == HELD
    assert "now for trunk" in asked.note
    assert "more" not in trunk(repo)


@pytest.mark.parametrize("how", ["tool", "post", "merge"])
def test_a_branch_that_grew_from_a_merged_one_is_for_trunk(repo, server, as_, how):
    _, base = proposed(repo, as_)
    services.merge(as_("dev"), "work", base)
    tip = stack_on_work(repo)
    {
        "tool": lambda: services.propose(as_("dev"), "more"),
        "post": lambda: repo.post(block("propose", branch="more")),
        "merge": lambda: services.merge(as_("dev"), "more", tip),
    }[how]()
    assert now(server, "more").change.target == "trunk"


def test_a_branch_that_replaces_a_closed_one_has_its_target(repo, server, as_):
    """As after `git commit --amend`, since no push may be forced."""
    change, _ = proposed(repo, as_)
    stack_on_work(repo, "amended")
    stack_on_work(repo, "early")
    repo.commit(FIRST | {"amended": "a slip"}, branch="work", parent="work")
    stack_on_work(repo, "above")
    assert services.propose(as_("dev"), "early").target == "work"
    services.close(as_("dev"), change)
    assert services.propose(as_("dev"), "amended").target == "trunk"
    assert services.propose(as_("dev"), "above").target == "work"


def test_the_top_of_three_reaches_trunk_if_the_middle_is_merged_first(repo, server, as_):
    proposed(repo, as_)
    middle = stack_on_work(repo)
    services.propose(as_("dev"), "more")
    top = repo.commit(FIRST | {"more": "m", "top": "t"}, branch="top", parent="more")
    services.propose(as_("dev"), "top")
    taken_in = services.merge(as_("dev"), "more", middle).result
    services.merge(as_("dev"), "work", taken_in)
    services.merge(as_("dev"), "top", top)
    assert {"new", "more", "top"} <= trunk(repo)


def test_a_page_that_offered_a_merge_into_the_base_does_not_merge_into_trunk(repo, server, as_):
    _, base = proposed(repo, as_)
    stack_on_work(repo)
    dev = server.browser("dev")
    form = merge_form(dev.get(services.propose(as_("dev"), "more").get_absolute_url()))
    services.merge(as_("dev2"), "work", base)
    assert "now for trunk" in dev.post(*form, follow=True).text
    assert "more" not in trunk(repo)


def test_a_change_stays_moved_once_the_proposal_of_its_base_is_shunned(repo, server, as_):
    first, base = proposed(repo, as_)
    stack_on_work(repo)
    services.propose(as_("dev"), "more")
    services.merge(as_("dev"), "work", base)
    repo.shun(first.hash)
    sync.rebuild(server.project)
    assert now(server, "more").change.target == "trunk"


def test_a_target_that_is_named_stands(repo, server, as_):
    _, base = proposed(repo, as_)
    services.merge(as_("dev"), "work", base)
    stack_on_work(repo)
    assert services.propose(as_("dev"), "more", target="work").target == "work"


def test_changes_stay_with_a_branch_that_has_taken_others(repo, server, as_):
    repo.commit(FIRST, branch="work")
    feature = stack_on_work(repo, "feature")
    taken_in = services.merge(as_("dev"), "feature", feature).result
    stack_on_work(repo, "open")
    services.propose(as_("dev"), "open")
    services.merge(as_("dev"), "work", taken_in)
    stack_on_work(repo, "later")
    assert services.propose(as_("dev"), "later").target == "work"
    assert now(server, "open").change.target == "work"


@pytest.mark.parametrize(
    "typed",
    ["Fix_the_thing_ü", "fix the thing ü", "http://ocx.example/projects/demo/change/new/?branch=Fix+the+thing+%C3%BC"],
)
def test_a_branch_is_found_by_its_name_in_git_or_in_another_case_or_by_the_address_of_a_push(repo, server, typed):
    repo.commit(FIRST, branch="Fix the thing ü")
    server.sync()
    dev = server.api("dev")
    made = dev.call("propose", branch=typed, target="Trunk")
    assert (made["branch"], made["target"]) == ("Fix the thing ü", "trunk")
    assert dev.call("read_change", branch=typed)["change"]["id"] == made["id"]


def test_an_exact_name_comes_first_and_two_near_ones_name_neither(repo, server):
    for name in ("a b", "a_b", "Big", "BIG"):
        repo.commit(FIRST | {"name": name}, branch=name)
    server.sync()
    dev = server.api("dev")
    assert dev.call("propose", branch="a_b")["branch"] == "a_b"
    assert "has no branch" in dev.error("propose", 404, branch="big")


def test_a_change_is_merged_by_the_address_with_its_id(repo, server, as_):
    change, tip = proposed(repo, as_)
    services.merge(as_("dev"), f"http://ocx.example/projects/demo/change/{change.hash}/", tip)
    assert Change.objects.get(pk=change.pk).state == "merged"


def test_a_comments_path_may_begin_with_a_dot(repo, as_):
    change, tip = proposed(repo, as_)
    review = services.review(as_("dev2"), change, tip, "comment", "", [{"file": "./new", "line": 1, "text": "Hm"}])
    assert review.comments.get().file == "new"


def test_the_leaves_of_a_forked_target_that_a_merge_would_leave_out_are_named(repo, server, as_):
    base = repo.commit(BASE)
    left_out = repo.commit(BASE | {"one": "1"})
    repo.commit(BASE | {"two": "2"}, branch=base, parent=base)
    change, _ = proposed(repo, as_)
    assert server.api("dev").call("read_change", branch="work")["change"]["other_leaves"] == [left_out]
    page = as_read(server.browser("dev").get(change.get_absolute_url()).text)
    assert f"trunk has forked. This merges into its newest leaf, and leaves out {left_out[:10]}" in page
    repo.commit(BASE | {"one": "1", "two": "2"}, branch="work", parent="work", merged=[left_out])
    assert now(server).other_leaves == []
