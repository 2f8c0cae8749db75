"""Who is told of a run's end, and how much."""

import pytest

from ops import notification_delivery
from ops.models import Notification
from tests.support import block

EXPIRE = "UPDATE user SET info = info || ' expires 2025-01-31' WHERE login = 'dev'"


@pytest.fixture(autouse=True)
def receivers(repo, server, settings):
    settings.EMAIL_HOST, settings.WEBHOOK_URL = "localhost", "http://localhost/never-called"
    repo.sql("UPDATE user SET info = 'dev@example.org' WHERE login = 'dev'")
    repo.pattern("test", command=["true"])


@pytest.mark.parametrize("change", [EXPIRE, "UPDATE user SET uid = 99 WHERE login = 'dev'"])
def test_no_mail_is_made_for_one_who_is_gone(repo, server, change):
    repo.ask(pattern="test")
    lease_id = server.begin()
    repo.sql(change)
    server.node.finish(lease_id)
    assert list(Notification.objects.values_list("channel", flat=True)) == [Notification.WEBHOOK]


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_queued_mail_is_sent_only_while_its_reader_is_live(repo, server, mailoutbox, is_gone):
    repo.ask(pattern="test")
    server.carry_out()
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
