"""Deliver notifications, at least once. A webhook is signed as the Standard Webhooks specification says."""

import base64
import hashlib
import hmac
import json
import logging
import time
from datetime import timedelta

import httpx
from django.conf import settings
from django.core.mail import EmailMessage
from django.utils import timezone

from core.accounts import people
from core.mirror.models import Project
from ocxlib.errors import OcxError
from ocxlib.logs import about
from ocxlib.protocol.strict_json import storable
from ocxlib.tools.client import is_loopback

from .models import Notification

_PAUSES = (5, 30, 120, 600, 1800, 7200, 21600, 57600)

log = logging.getLogger(__name__)


def deliver_due(channel: str) -> None:
    while notification := Notification.objects.filter(channel=channel, due__lte=timezone.now()).order_by("due").first():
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
    if reader := notification.content.get("reader"):  # a retry may come a day later
        project, login, uid = reader
        if why := people.why_gone(Project(name=project), login, uid):
            raise OcxError(why)
    headers = {"Auto-Submitted": "auto-generated", "Message-ID": f"<{_id(notification)}@ocx.invalid>"}
    EmailMessage(
        notification.content["subject"], notification.content["text"], to=[notification.to], headers=headers
    ).send()


def _call(notification: Notification) -> None:
    url, now = settings.WEBHOOK_URL, str(int(time.time()))
    if not url:
        raise OcxError("OCX_WEBHOOK_URL is no longer set.")
    body = json.dumps(notification.content | {"timestamp": notification.created.isoformat()}).encode()
    signature = base64.b64encode(
        hmac.digest(settings.WEBHOOK_KEY, f"{_id(notification)}.{now}.".encode() + body, "sha256")
    )
    headers = {
        "webhook-id": _id(notification),
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{signature.decode()}",
    }
    headers["Content-Type"] = "application/json"
    try:
        with httpx.stream(
            "POST", url, content=body, headers=headers, timeout=10, trust_env=not is_loopback(url)
        ) as got:
            if not got.is_success:
                raise OcxError(f"The receiver answered {got.status_code}.")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise OcxError(f"The receiver did not answer: {error}") from error
