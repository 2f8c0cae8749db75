"""Remove the rows and files that would otherwise pile up. The mirror is as large as Fossil, and is left."""

import time
from datetime import timedelta

from axes.models import AccessAttempt
from django.conf import settings
from django.contrib.sessions.models import Session
from django.utils import timezone

from core.accounts import credentials, tokens
from core.accounts.models import Token
from core.mirror.models import Project, WriteKey
from gitbridge import working_copies
from ocxlib import job_artifacts
from runs.models import FetchFailure, Trial, Turn

from .models import Notification

_EVERY_SECONDS = 3600
_due = 0.0


def sweep() -> None:
    global _due
    tokens.revoke_ownerless()
    credentials.forget_deleted()
    if time.monotonic() > _due:
        _due = time.monotonic() + _EVERY_SECONDS
        clear()


def clear() -> None:
    job_artifacts.prune(settings.ARTIFACT_DAYS, settings.ARTIFACT_MB)
    for project in Project.all_ready():
        working_copies.prune(project)
    now = timezone.now()
    week_ago = now - timedelta(days=7)
    Session.objects.filter(expire_date__lt=now).delete()
    Token.objects.filter(expires__lt=now - timedelta(days=30)).delete()
    Notification.objects.filter(created__lt=week_ago).delete()
    AccessAttempt.objects.filter(attempt_time__lt=week_ago).delete()
    for model in (WriteKey, Turn, Trial, FetchFailure):
        model.objects.filter(at__lt=week_ago).delete()
