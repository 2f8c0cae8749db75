"""Deliver notifications, at least once. A webhook is signed as the Standard Webhooks specification says."""

import asyncio
import base64
import hashlib
import hmac
import json
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

import httpx
from django.conf import settings
from django.core.mail import EmailMessage
from django.utils import timezone

from core.accounts import people
from core.mirror.models import Project
from ocxlib.errors import Corrupt, OcxError, Unreadable
from ocxlib.logs import about
from ocxlib.protocol.strict_json import storable
from ocxlib.tools.client import is_loopback

from . import run_notifications, webhooks
from .models import Notification
from .notification_queue import UNADDRESSED, address_of

_PAUSES = (5, 30, 120, 600, 1800, 7200, 21600, 57600)
_CALL_SECONDS = 10
_SILENT_PAUSE = timedelta(seconds=30)

log = logging.getLogger(__name__)


def _due(channel: str) -> Iterator[Notification]:
    """The receivers take turns, so that a slow one's queue holds up no other."""
    served: set[str] = set()
    while True:
        due = Notification.objects.filter(channel=channel, due__lte=timezone.now()).order_by("due")
        if not (following := due.exclude(to__in=served).first()):
            served.clear()
            if not (following := due.first()):
                return
        served.add(following.to)
        yield following


def deliver_due(channel: str) -> None:
    for notification in _due(channel):
        row = Notification.objects.filter(pk=notification.pk)
        again = (
            timezone.now() + timedelta(seconds=_PAUSES[notification.tries])
            if notification.tries < len(_PAUSES)
            else None
        )
        # Its next try is booked first, in case this process dies.
        if row.filter(tries=notification.tries).update(
            tries=notification.tries + 1, due=again, fault="It was interrupted."
        ):
            try:
                (_mail if channel == Notification.MAIL else _call)(notification)
            except (OcxError, OSError, ValueError) as error:
                row.update(fault=storable(str(error)) or type(error).__name__)
                with about(notification.event.rpartition("/")[2] * notification.event.startswith("run.")):
                    log.warning("A %s failed, and is %s: %s", channel, "tried again" if again else "given up", error)
            else:
                row.update(due=None, fault="")


def _id(notification: Notification) -> str:
    return hashlib.sha256(f"{notification.event}/{notification.to}".encode()).hexdigest()[:32]


def _mail(notification: Notification) -> None:
    if not settings.EMAIL_HOST:
        raise OcxError("OCX_EMAIL_URL is no longer set.")
    content, to, log_end = notification.content, notification.to, ""
    if "reader" in content:  # a retry may come a day later
        name, login, uid = content["reader"]
        if why := people.why_gone(project := Project(name=name), login, uid):
            raise OcxError(why)
        reader = people.actor(project, login)
        if not reader.capabilities.issuperset(content.get("needs", ())):
            raise OcxError(f"{login} may no longer read what it tells of.")
        try:
            to = address_of(project, login)  # it may have been corrected
        except (Unreadable, Corrupt):
            if to.startswith(UNADDRESSED):
                raise
        if not to:
            return
        log_end = content.get("log_of") and run_notifications.end_of_log(content["log_of"], reader)
    footer = content.get("footer") and f"-- \n{content['footer']}"
    text = "\n\n".join(part.rstrip() for part in (content["text"], log_end, footer) if part) + "\n"
    headers = {"Auto-Submitted": "auto-generated", "Message-ID": f"<{_id(notification)}@ocx.invalid>"}
    EmailMessage(content["subject"], text, to=[to], headers=headers).send()


def _call(notification: Notification) -> None:
    if notification.to:
        webhook = webhooks.named(notification.event.split("/")[1], notification.to)
        url, key, addresses = webhook.url, webhook.key, webhooks.checked_addresses(webhook.url)
    elif settings.WEBHOOK_URL:
        url, key, addresses = settings.WEBHOOK_URL, settings.WEBHOOK_KEY, []
    else:
        raise OcxError("OCX_WEBHOOK_URL is no longer set.")
    now = str(int(time.time()))
    body = json.dumps(notification.content | {"timestamp": notification.created.isoformat()}).encode()
    signature = base64.b64encode(hmac.digest(key, f"{_id(notification)}.{now}.".encode() + body, "sha256"))
    headers = {
        "webhook-id": _id(notification),
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{signature.decode()}",
        "Content-Type": "application/json",
    }
    try:
        # httpx limits each read, so a receiver that answers a byte at a time could hold up everyone's calls.
        status = asyncio.run(asyncio.wait_for(_post(httpx.URL(url), addresses, body, headers), _CALL_SECONDS))
    except TimeoutError as error:
        _put_off_others(notification)
        raise OcxError(f"The receiver did not answer within {_CALL_SECONDS} s.") from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error).rstrip(".") or "it broke the connection"
        raise OcxError(f"The receiver did not answer: {cause}. Check its address, and that it is up.") from error
    if not httpx.codes.is_success(status):
        raise OcxError(f"The receiver answered {status}.")


async def _post(url: httpx.URL, addresses: list[str], body: bytes, headers: dict[str, str]) -> int:
    """With `addresses` it connects to one of those alone, and through no proxy. It never follows a redirect."""
    uses_proxy = not (addresses or is_loopback(str(url)))
    headers, named = headers | {"Host": url.netloc.decode()}, {"sni_hostname": url.raw_host.decode()}
    async with httpx.AsyncClient(trust_env=uses_proxy, verify=httpx.create_ssl_context(), timeout=None) as client:

        async def send(to: httpx.URL) -> int:
            async with client.stream("POST", to, content=body, headers=headers, extensions=named) as answer:
                return answer.status_code

        *first, last = [url.copy_with(host=each) for each in addresses] or [url]
        for each in first:
            with suppress(httpx.ConnectError):
                return await send(each)
        return await send(last)


def _put_off_others(notification: Notification) -> None:
    """A silent receiver with a long queue must not keep the other receivers waiting."""
    later = timezone.now() + _SILENT_PAUSE
    Notification.objects.filter(channel=notification.channel, to=notification.to, due__lt=later).update(due=later)
