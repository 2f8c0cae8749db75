"""Queue one event for each webhook and each person that has chosen its topic."""

import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.urls import reverse

from core.accounts import links, people
from core.accounts.people import Actor
from core.mirror.models import Project
from core.web.pages import public_url
from ocxlib.errors import Corrupt, Unreadable
from ocxlib.fossil import users

from . import topics, webhooks
from .models import Notification, Preference

UNADDRESSED = "account:"
"""With a login, it stands for an address that is looked up when the mail is sent."""


@dataclass(frozen=True)
class Mail:
    reader: Actor
    subject: str
    text: str
    needs: Collection[str] = ()
    """The capabilities behind the text. They are checked again when it is sent, which may be a day later."""
    log_of: str = field(default="", kw_only=True)
    """The key of a run whose log's end is added then, if the reader may have it."""


def has_receivers(project: Project) -> bool:
    """It makes no query, since it is asked for each message."""
    return bool(settings.EMAIL_HOST or settings.WEBHOOK_URL or webhooks.of(project.name))


def topics_of(login: str) -> set[str]:
    """A topic that they have never been asked about has the server's default."""
    chosen = Preference.objects.filter(login=login).values_list("topics", flat=True).first() or {}
    return {each for each in topics.ALL if chosen.get(each, each in topics.OTHERS or each in settings.EMAIL_OUTCOMES)}


def address_of(project: Project, login: str) -> str:
    """Nothing for a person whose account in the home project has ended."""
    with project.open() as repository:
        user, address = users.find(repository, login), users.address(repository, login)
        with suppress(Unreadable, Corrupt):  # with an address of its own, it need not wait for the home project
            if not people.current(login):
                return "" if user and links.account(project, repository, user, is_home=False).is_linked else address
    if address:
        return address
    with people.open_home() as home:
        return users.address(home, login)


def _address_or_later(project: Project, login: str) -> str:
    """This project's mirror must not wait for the home project."""
    try:
        return address_of(project, login)
    except (Unreadable, Corrupt):
        return UNADDRESSED + login


def add(project: Project, kind: str, about: Collection[str], data: dict[str, Any], mails: Collection[Mail]) -> None:
    """`about` are its topics, and `data` is for the webhooks."""
    event, content = f"{kind}/{project.name}/{data['id']}", {"type": kind, "data": data}
    receivers = [""] * bool(settings.WEBHOOK_URL)
    receivers += [each.id for each in webhooks.of(project.name) if not set(each.topics).isdisjoint(about)]
    rows = [Notification(event=event, channel=Notification.WEBHOOK, to=each, content=content) for each in receivers]
    for mail in mails if settings.EMAIL_HOST else ():
        login = mail.reader.login
        with project.open() as repository:
            user = users.find(repository, login)
        if user and not topics_of(login).isdisjoint(about) and (to := _address_or_later(project, login)):
            written = {
                "subject": " ".join(f"[{project.name}] {mail.subject}".split()),
                "text": f"{mail.text.strip()}\n\n{data['url']}\n",
                "footer": f"Choose what you are told of: {public_url()}{reverse('notifications')}",
                "reader": [project.name, login, user.uid],
                "needs": sorted(mail.needs),
                "log_of": mail.log_of,
            }
            rows.append(Notification(event=event, channel=Notification.MAIL, to=to, content=written))
    Notification.objects.bulk_create(rows, ignore_conflicts=True)


def add_test(actor: Actor, id: str) -> None:
    webhooks.check_admin(actor)
    project, name = actor.project.name, secrets.token_hex(32)
    data = {"id": name, "project": project, "url": public_url() + reverse("webhooks", args=[project])}
    Notification.objects.create(
        event=f"ping/{project}/{name}",
        channel=Notification.WEBHOOK,
        to=webhooks.named(project, id).id,
        content={"type": "ping", "data": data},
    )
