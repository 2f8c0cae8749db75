"""Reviews that counted when they were sent, and what ends that."""

import pytest

from changes import progress, services
from tests.support import block
from tests.support.changes import BASE, gate, now, proposed, review_post

pytestmark = pytest.mark.usefixtures("is_rebuilt_the_same")


def edit(repo, change, post, text="", by="dev2"):
    return repo.push(by, repo.draft(text, user=by, to=change.hash, previous=post))


def move_aside(repo, checkin):
    repo.fossil("amend", checkin, "--branch", "mistake", "--close", "-R", repo.path, "--user", "admin")


def test_what_was_taken_off_the_target_does_not_return_under_an_approval(repo, server, as_):
    bad = repo.commit(BASE | {"bad": "oops\n"})
    gate(repo, approvals=1)
    change, tip = proposed(repo, as_, bad="oops\n", new="n\n")
    review_post(repo, change, tip)
    assert now(server).holds == []
    move_aside(repo, bad)
    assert "needs 1 approval" in now(server).holds[0]
    assert "approved a smaller change" in server.browser("dev").get(change.get_absolute_url()).text
    assert [each.sentence for _, each in progress.needing(as_("dev2"))] == ["It waits for your review."]
    review_post(repo, change, tip)
    assert now(server).holds == []


def test_an_approval_outlasts_a_target_that_only_moves_on(repo, server, as_):
    gate(repo, approvals=1)
    change, tip = proposed(repo, as_)
    review_post(repo, change, tip)
    now(server)
    repo.commit(BASE | {"later": "l\n"})
    assert now(server).approvers == ["dev2"]


@pytest.mark.parametrize("verdict", ["approve", "changes"])
def test_the_verdict_of_someone_who_was_removed_no_longer_counts(repo, server, as_, verdict):
    gate(repo, approvals=1)
    change, tip = proposed(repo, as_)
    review_post(repo, change, tip, verdict=verdict)
    assert now(server).verdicts == {"dev2": verdict}
    repo.grant("dev2", "")
    assert now(server).verdicts == {}
    assert "no longer a developer" in server.browser("dev").get(change.get_absolute_url()).text


@pytest.mark.parametrize(("by", "verdicts"), [("dev2", {}), ("admin", {}), ("dev", {"dev2": "changes"})])
def test_only_its_writer_or_an_admin_deletes_a_request_for_changes(repo, server, as_, by, verdicts):
    change, tip = proposed(repo, as_)
    edit(repo, change, review_post(repo, change, tip, verdict="changes"), by=by)
    assert now(server).verdicts == verdicts


def test_a_request_for_changes_stands_again_once_the_approval_after_it_is_deleted(repo, server, as_):
    change, tip = proposed(repo, as_)
    review_post(repo, change, tip, verdict="changes")
    edit(repo, change, review_post(repo, change, tip))
    assert now(server).verdicts == {"dev2": "changes"}


def test_an_edit_of_a_verdict_is_answered_and_one_of_the_prose_is_not(repo, server, as_):
    change, tip = proposed(repo, as_)
    fields = {"branch": "work", "checkin": tip}
    reworded = edit(
        repo, change, review_post(repo, change, tip), "Fine.\n\n" + block("review", **fields, verdict="approve")
    )
    turned = edit(repo, change, reworded, block("review", **fields, verdict="changes"))
    assert now(server).verdicts == {}
    assert not repo.explanations(reworded)
    assert "an edit does not change what a review" in repo.explanations(turned)[0]


def test_the_words_of_a_deleted_review_or_reply_are_no_longer_shown(repo, server, as_):
    change, tip = proposed(repo, as_)
    comment = {"file": "new", "line": 1, "text": "marmot", "suggestion": "beaver"}
    review = review_post(repo, change, tip, verdict="comment", text="hunter2", comments=[comment])
    key = now(server).change.comments.get().key
    reply = repo.post(block("reply", branch="work", comment=key, text="otter"), "dev2", to=change.hash)
    services.reply(as_("dev"), change, key, "That is a password")

    def shown():
        now(server)
        said = server.browser("dev").get(change.get_absolute_url()).text
        said += str(server.api("dev").call("read_change", branch="work"))
        return [word for word in ("marmot", "beaver", "hunter2", "otter", "is a password") if word in said]

    assert len(shown()) == 5
    edit(repo, change, edit(repo, change, review, "A typo"))
    edit(repo, change, reply)
    assert shown() == ["is a password"]


def test_an_approval_that_is_read_only_after_the_target_lost_a_checkin_does_not_count(repo, server, as_):
    bad = repo.commit(BASE | {"bad": "oops\n"})
    change, tip = proposed(repo, as_, bad="oops\n", new="n\n")
    review_post(repo, change, tip)
    move_aside(repo, bad)
    assert now(server).approvers == []


def test_an_approval_outlasts_the_deletion_of_a_mere_comment(repo, server, as_):
    change, tip = proposed(repo, as_)
    review_post(repo, change, tip)
    edit(repo, change, review_post(repo, change, tip, verdict="comment", text="Wrong thread"))
    assert now(server).approvers == ["dev2"]


def test_an_edit_of_an_approval_revives_no_earlier_request_for_changes(repo, server, as_):
    change, tip = proposed(repo, as_)
    review_post(repo, change, tip, verdict="changes")
    edit(repo, change, review_post(repo, change, tip), "Fine")
    assert now(server).verdicts == {}


def test_a_verdict_outlasts_a_change_of_login(repo, server, as_):
    change, tip = proposed(repo, as_)
    review_post(repo, change, tip, verdict="changes")
    now(server)
    repo.sql("UPDATE user SET login = 'dev3' WHERE login = 'dev2'")
    assert now(server).verdicts == {"dev2": "changes"}


def test_a_rebuild_keeps_a_deletion_after_a_demotion_and_a_shun(repo, server, as_):
    repo.grant("dev", "s")
    change, tip = proposed(repo, as_)
    between = edit(repo, change, review_post(repo, change, tip, verdict="changes"), "hunter2")
    edit(repo, change, between, by="dev")
    assert now(server).verdicts == {}
    repo.grant("dev", "v")
    repo.shun(between)
