"""Who is mailed about what, and how much they are told."""

import re
from datetime import timedelta
from itertools import count
from unittest import mock

import pytest
from django.utils import timezone

from changes import services as changes
from core.accounts import links, people
from ocxlib.errors import OcxError
from ops import notification_delivery, notification_settings
from ops.models import Notification
from runs import schedules
from runs.models import Run
from tests.support import block
from tests.support.damage import away
from tests.support.repo import Repo

EXPIRE = "UPDATE user SET info = info || ' expires 2025-01-31' WHERE login = 'dev'"


@pytest.fixture(autouse=True)
def receivers(repo, server, settings):
    settings.EMAIL_HOST, settings.WEBHOOK_URL = "localhost", "http://localhost/never-called"
    repo.sql("UPDATE user SET info = login || '@example.org'")
    repo.pattern("test", command=["true"])


@pytest.mark.parametrize("change", [EXPIRE, "UPDATE user SET uid = 99 WHERE login = 'dev'"])
def test_no_mail_is_made_for_one_who_is_gone(repo, server, change):
    repo.ask(pattern="test")
    lease_id = server.begin()
    repo.sql(change)
    server.node.finish(lease_id, outcome="failed")
    assert list(Notification.objects.values_list("channel", flat=True)) == [Notification.WEBHOOK]


@pytest.mark.parametrize(
    ("contact", "address"),
    [
        ("Dev <r&d@example.org>, expires 2999-01-01", "r&d@example.org"),
        ("mailto:ivan@example.xn--p1ai.", "ivan@example.xn--p1ai"),
        ("邮箱\uff1adev@example.org(work)", "dev@example.org"),
        ("Dev|“dev@example.org”<br>", "dev@example.org"),
        ("h.müller@example.org", None),
        ("sean.o\u2019brien@example.org", None),
        ("sales/eu@example.org", None),
        ("a=b@example.org", None),
        ("dev@example.orgé", None),
        ("dev@mail.example.рф", None),
    ],
)
def test_a_mail_goes_to_the_whole_address_as_it_is_when_it_is_sent_or_to_none(
    repo, server, mailoutbox, contact, address
):
    repo.ask(pattern="test")
    server.carry_out(outcome="failed")
    repo.sql("UPDATE user SET info = ? WHERE login = 'dev'", contact)
    notification_delivery.deliver_due(Notification.MAIL)
    assert [each.to for each in mailoutbox] == ([[address]] if address else [])


def test_an_expiry_in_the_home_project_ends_the_mail_of_a_linked_account(repo, server, tmp_path, mailoutbox):
    with Repo(tmp_path / "other.fossil") as other:
        server.attach(other)
        other.sql("UPDATE user SET info = 'dev@example.org' WHERE login = 'dev'")
        other.pattern("test", command=["true"])
        links.link(other.repository, "dev")
        repo.sql(EXPIRE)
        other.ask(pattern="test")
        server.sweep()
        server.carry_out(outcome="failed")
        notification_delivery.deliver_due(Notification.MAIL)
        assert mailoutbox == []
        assert "Fossil still lets them into other" in server.browser("admin").get("/people/").text


def test_a_mail_whose_address_is_in_a_missing_home_project_waits_alone(repo, server, tmp_path, mailoutbox):
    with Repo(tmp_path / "other.fossil") as other:
        project, run = server.attach(other), other.shell("false")
        server.sweep()
        lease_id = server.begin()
        with away(repo.path):
            assert server.node.finish(lease_id, outcome="failed").status_code == 200
            assert Run.objects.get(project=project, hash=run).outcome == "failed"
        notification_delivery.deliver_due(Notification.MAIL)
    assert [each.to for each in mailoutbox] == [["admin@example.org"]]


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_queued_mail_is_sent_only_while_its_reader_is_live(repo, server, mailoutbox, is_gone):
    repo.ask(pattern="test")
    server.carry_out(outcome="failed")
    if is_gone:
        repo.sql(EXPIRE)
    notification_delivery.deliver_due(Notification.MAIL)
    assert [each.to for each in mailoutbox] == ([] if is_gone else [["dev@example.org"]])


@pytest.mark.parametrize(
    ("on_ticket", "reader", "note"), [(False, "2jo", "The merger is off."), (True, "2jo", None), (False, "2", None)]
)
def test_the_webhook_gets_no_note_that_the_forums_readers_may_not_read(repo, server, on_ticket, reader, note):
    repo.grant("member", reader)
    text = block("run", pattern="test")
    repo.ticket(icomment=text) if on_ticket else repo.post(text)
    server.carry_out(outcome="failed", note="The merger is off.")
    assert Notification.objects.get(channel=Notification.WEBHOOK).content["data"]["note"] == note
    assert "The merger is off." in Notification.objects.get(channel=Notification.MAIL).content["text"]


@pytest.fixture
def mails(server, mailoutbox):
    """Those since the last call, by login."""

    def mails():
        server.sync()
        mailoutbox.clear()
        notification_delivery.deliver_due(Notification.MAIL)
        found = {each.to[0].removesuffix("@example.org"): each for each in mailoutbox}
        assert len(found) == len(mailoutbox)
        return found

    return mails


def subjects(mails):
    return {login: each.subject for login, each in mails.items()}


def test_a_failure_goes_to_its_pusher_and_its_recovery_to_all_who_were_told(repo, server, mails):
    def push(sender, outcome, comment, branch="trunk", **result):
        repo.commit({"a": comment}, sender=sender, comment=comment, branch=branch)
        return server.carry_out(outcome=outcome, **result)

    repo.pattern("test", command=["true"], on=["*"])
    push("dev", "succeeded", "Fine")
    assert mails() == {}
    log = b"early\n" + b"more\n" * 100 + b"\x1b[31mAssertionError\x1b[0m: 2 != 3\n"
    run = push("dev2", "failed", "Break\r\nBcc: x@example.org", log=log)
    assert subjects(told := mails()) == {"dev2": '[demo] test: failed on trunk, "Break"'}
    assert "    AssertionError: 2 != 3\n" in told["dev2"].body
    assert "early" not in told["dev2"].body
    assert f"/projects/demo/runs/{run}/\n" in told["dev2"].body
    assert "/settings/notifications/" in told["dev2"].body
    push("dev", "succeeded", "Elsewhere", branch="fix")
    assert mails() == {}
    push("dev", "succeeded", "Fix it")
    assert subjects(mails()) == dict.fromkeys(("dev", "dev2"), '[demo] test: recovered on trunk, "Fix it"')
    push("dev", "succeeded", "Still fine")
    server.lose_database()
    assert mails() == {}
    calls = [each.content["data"] for each in Notification.objects.filter(channel="webhook").order_by("pk")]
    assert [each["branch"] for each in calls] == ["trunk", "trunk", "fix", "trunk", "trunk"]
    assert [each["message"] for each in calls if each["recovered"]] == ["Fix it"]


def test_a_schedule_that_keeps_failing_is_mailed_only_when_there_is_news(repo, server, mails):
    def told(outcome="failed", **result):
        schedules._looked.clear()
        with mock.patch("runs.schedules.timezone", now=lambda: timezone.now() + timedelta(days=next(days))):
            schedules.start_due(server.project)
        server.carry_out(outcome=outcome, **result)
        return list(mails())

    days = count(2, 2)
    repo.pattern("test", command=["true"], schedule="@daily")
    server.sync()
    assert [told(), told(), told("stopped"), told()] == [["admin"], [], [], []]
    assert Notification.objects.filter(channel=Notification.WEBHOOK).count() == 4
    repo.commit({"a": "1"})
    assert [told(), told()] == [["admin"], []]
    assert [told("succeeded"), told(), told()] == [["admin"], ["admin"], []]
    repo.ask(pattern="test")
    server.carry_out()
    assert "recovered" in mails()["admin"].subject
    assert [told(), told(note="Another cause."), told(note="Another cause.")] == [["admin"], ["admin"], []]


def test_the_checks_that_ocx_asks_for_are_mailed_to_whoever_is_behind_the_code(repo, server, mails):
    repo.wiki("branch/trunk", block("branch", checks=["test"]))
    tip = repo.commit({"a": "1"}, branch="work", sender="dev2")
    server.sync()
    changes.propose(people.actor(server.project, "dev"), "work", "A title", "")
    mails()
    server.sweep()
    server.carry_out(outcome="failed")
    assert subjects(mails()) == {"dev2": '[demo] test: failed on work, "A change"'}
    repo.ask(pattern="test", checkout=tip)
    server.carry_out()
    assert set(mails()) == {"dev", "dev2"}
    repo.pattern("after", command=["true"], on=["trunk"])
    server.sync()
    changes.merge(people.actor(server.project, "admin"), "work", tip)
    server.sweep()
    server.carry_out(outcome="failed")
    assert subjects(mails()) == {"admin": '[demo] after: failed on trunk, "Merge work into trunk"'}


@pytest.mark.parametrize(("capabilities", "is_sent", "has_log"), [("4ijo", True, True), ("4j", False, False)])
def test_rights_are_checked_again_when_a_mail_is_sent(repo, server, mails, capabilities, is_sent, has_log):
    repo.ask(pattern="test")
    server.carry_out(outcome="failed", log=b"a secret line\n")
    repo.grant("dev", capabilities)
    assert bool(told := mails()) == is_sent
    assert any("a secret line" in each.body for each in told.values()) == has_log


def test_neither_branch_nor_log_goes_to_one_who_reads_no_code(repo, server, mails):
    repo.pattern("test", command=["true"], ask=["member"])
    repo.grant("member", "4j")
    repo.commit({"a": "1"}, comment="Buy Acme")
    repo.ask("member", pattern="test")
    server.carry_out(outcome="failed", log=b"a secret line\n")
    assert subjects(told := mails()) == {"member": "[demo] test: failed"}
    assert not re.search("Acme|trunk|secret", told["member"].body)
    data = Notification.objects.get(channel=Notification.WEBHOOK).content["data"]
    assert data["branch"] is None
    assert data["message"] is None


def test_a_sealed_or_shunned_log_is_not_mailed(repo, server, mails, begin):
    lease_id = begin()
    assert server.node.tool(lease_id, "read_chat")[0] == 200
    server.node.finish(lease_id, outcome="failed", log=b"from the chat\n", note="also from the chat")
    assert server.run(lease_id.run).is_sealed
    assert "from the chat" not in mails()["dev"].body
    repo.ask(pattern="test")
    repo.shun(server.run(server.carry_out(outcome="failed", log=b"a leak\n")).ended["log"])
    assert "a leak" not in mails()["dev"].body


def test_a_review_is_asked_of_those_named_or_else_of_every_developer(repo, server, mails):
    def proposed(branch, text):
        repo.commit({"a": branch}, branch=branch)
        server.sync()
        changes.propose(people.actor(server.project, "dev"), branch, "A title", text)
        return subjects(mails())

    assert proposed("one", "") == dict.fromkeys(("admin", "dev2"), "[demo] dev asks for your review: one, A title")
    assert proposed("two", "For @dev2") == {"dev2": "[demo] dev mentioned you: two, A title"}
    server.browser("dev2").post("/settings/notifications/", {"topics": ["review"]})
    assert proposed("three", "For @dev2") == {"dev2": "[demo] dev asks for your review: three, A title"}
    repo.ask(pattern="test")
    server.carry_out()
    Notification.objects.all().delete()
    server.lose_database()
    assert mails() == {}


def test_an_agents_change_is_for_the_person_who_asked(server, mails, begin):
    lease_id = begin("dev2", {"prompt": "Tidy up"})
    server.node.push(lease_id, {"a": b"tidy\n"})
    server.node.finish(lease_id)
    assert subjects(mails()) == {"dev2": f"[demo] agent-a asks for your review: ocx/{lease_id.run[:10]}, Tidy up"}


def test_a_persons_choices_replace_the_servers_default(repo, server, mails, settings, monkeypatch):
    def mailed():
        outcomes = []
        for outcome in ("succeeded", "failed"):
            repo.ask(pattern="test", prompt="No check")
            server.carry_out(outcome=outcome)
            outcomes += [outcome] * len(mails())
        return outcomes

    def ticked():
        return re.findall(r'value="(\w+)"\s+checked', dev.get("/settings/notifications/").text)

    dev = server.browser("dev")
    assert ticked() == ["failed", "lost", "refused", "recovered", "mention", "review", "release", "outage"]
    assert mailed() == ["failed"]
    monkeypatch.setenv("OCX_EMAIL_OUTCOMES", "Succeeded, failed")
    settings.EMAIL_OUTCOMES = notification_settings.outcomes()
    assert mailed() == ["succeeded", "failed"]
    dev.post("/settings/notifications/", {"topics": ["succeeded", "unknown"]})
    assert ticked() == ["succeeded"]
    assert mailed() == ["succeeded"]
    monkeypatch.setenv("OCX_EMAIL_OUTCOMES", "red")
    with pytest.raises(OcxError, match="may name only"):
        notification_settings.outcomes()


@pytest.mark.parametrize("typed", ["me@example.org:#secret", "me:12/secret", "me:se?cret"])
def test_a_password_that_breaks_the_mail_servers_address_is_refused(typed, monkeypatch):
    monkeypatch.setenv("OCX_EMAIL_FROM", "ocx@example.org")
    monkeypatch.setenv("OCX_EMAIL_URL", f"smtp+tls://{typed}@mail.example.org")
    with pytest.raises(OcxError, match="Percent-encode"):
        notification_settings.mail()
    monkeypatch.setenv("OCX_EMAIL_URL", "smtp+tls://me@example.org:%23secret@mail.example.org")
    assert notification_settings.mail()[0].hostname == "mail.example.org"
