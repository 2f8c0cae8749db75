"""Reviews, their comments, and whose approval counts."""

import pytest

from changes import services
from changes.comments import threads
from ocxlib.errors import NotFound, OcxError
from ocxweb.cli import printer
from ops.models import Notification
from tests.support import block
from tests.support.changes import BASE, gate, now, proposed, review_post
from tests.support.server import LINES

pytestmark = pytest.mark.usefixtures("is_rebuilt_the_same")


def test_a_review_of_what_is_not_there_is_refused(repo, server, as_):
    change, tip = proposed(repo, as_)
    for file, line, why in (("old", 1, "no file"), ("new", 3, "has 2 lines")):
        with pytest.raises(OcxError, match=why):
            services.review(as_("dev2"), change, tip, "comment", "", [{"file": file, "line": line, "text": "?"}])
    services.close(as_("dev"), change)
    with pytest.raises(OcxError, match="is closed"):
        services.review(as_("dev2"), change, tip, "approve")
    services.reopen(as_("dev"), change)
    services.review(as_("dev2"), change, tip, "approve", block("close", branch="work"))
    assert (change.state, change.reviews.count()) == ("open", 1)


def test_an_approval_counts_only_for_its_checkin_and_from_another_developer(repo, server, as_):
    gate(repo, approvals=1)
    change, tip = proposed(repo, as_)
    for login in ("dev", "member"):
        services.review(as_(login), change, tip, "approve")
    assert now(server).holds
    services.review(as_("dev2"), change, tip, "approve")
    assert not now(server).holds
    later = repo.commit(BASE | {"new": "other\n"}, branch="work", parent="work")
    with pytest.raises(OcxError, match="needs 1 approval"):
        services.merge(as_("admin"), "work", later)


def test_a_mention_tells_that_person_once(repo, server, as_, settings):
    settings.EMAIL_HOST = "localhost"
    repo.sql("UPDATE user SET info = login || '@example.org'")
    change, tip = proposed(repo, as_)
    services.review(as_("dev"), change, tip, "comment", "See, @Dev2. Not `@admin`, x@member or @outsider.")
    mentions = Notification.objects.filter(event__startswith="change.mentioned/")
    assert list(mentions.values_list("to", flat=True)) == ["dev2@example.org"]


def test_whoever_checked_in_cannot_approve_whatever_the_checkin_claims(repo, server, as_):
    gate(repo, approvals=1)
    change, _ = proposed(repo, as_)
    claims = {"user": "dev", "tags": [("+", "ocx-suggestion", "*", "0123456789-1")]}
    tip = repo.commit(BASE | {"new": "mine"}, branch="work", parent="work", sender="dev2", **claims)
    review_post(repo, change, tip, "dev2")
    assert now(server).approvers == []
    review_post(repo, change, tip, "admin")
    assert not now(server).holds
    review_post(repo, change, tip, "admin", verdict="changes")
    assert "admin asked for changes" in now(server).holds[1]


def test_comments_follow_renames_removed_lines_and_odd_names(repo, server, as_):
    odd = "d é/*a* [b](c) <i>#1.txt"
    change, tip = proposed(repo, as_, **{odd: "one\ntwo", "a": LINES.replace("3\n", "", 1)})
    comments = [{"file": odd, "line": 2, "text": "Last"}, {"file": "a", "line": 4, "side": "old", "text": "Keep it"}]
    review = services.review(as_("dev2"), change, tip, "comment", "", comments)
    page = repo.web("dev", f"/forumpost/{review.hash}")
    assert "*a* [b](c) &lt;i&gt;#1.txt, line 2" in page
    trunk = repo.commit(BASE | {"a": f"top\n{LINES}"})
    moved = BASE | {"moved": "zero\none\ntwo\n", "a": "top\n" + LINES.replace("3\n", "", 1)}
    repo.commit(moved, branch="work", parent="work", renames={"moved": odd}, merged=[trunk])
    placed = [(each.file, each.line, each.code) for each in threads(now(server))]
    assert placed == [("moved", 3, "two"), ("a", 5, "3")]
    repo.commit(BASE, branch="work", parent="work")
    assert threads(now(server))[0].line is None


def test_a_change_on_a_ticket_is_only_for_the_tickets_readers(repo, server, as_):
    repo.grant("dev2", "4ijk")
    tip = repo.commit(BASE | {"new": "n"}, branch="work")
    ticket, _ = repo.ticket(title="A secret", status="Open")
    change = services.propose(as_("dev"), "work", thread=ticket)
    with pytest.raises(NotFound):
        services.find(as_("dev2"), "work")
    assert server.api("dev2").call("read_change")["open"] == []
    post = repo.post(block("review", branch="work", checkin=tip, verdict="changes"), "dev2")
    assert (now(server).change.reviews.count(), change.ticket) == (0, ticket)
    assert "may not read tickets" in repo.explanations(post)[0]


def test_the_terminal_shows_where_each_comment_is(repo, server, as_, capsys):
    change, tip = proposed(repo, as_)
    comments = [{"file": "new", "line": 2, "text": "Shorter", "suggestion": "2"}]
    printer.show(server.api("dev2").call("review", branch="work", checkin=tip, verdict="changes", comments=comments))
    assert change.get_absolute_url() in capsys.readouterr().out
    services.reply(as_("dev"), change, change.comments.get().key, "Never", resolve=True)
    printer.show(server.api("dev").call("read_change", branch="work"))
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("  changes\n", "dev2  new  2  resolved\n", "Suggested:\n        2", "Never"))
