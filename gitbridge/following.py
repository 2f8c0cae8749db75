"""Queue a followed project's update when its time has come, or when its source has called the webhook."""

from datetime import timedelta
from pathlib import Path

from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from ocxlib import paths
from ocxlib.errors import Busy

from . import jobs, remotes
from .importer import Order

_RETRY = timedelta(minutes=5)


def _wish(project: str) -> Path:
    return paths.inside("git") / f"{project}.wanted"


def want_update(project: str) -> None:
    """One that is under way may have missed the news, so another follows it."""
    _wish(project).touch()


def queue_if_due(project: str) -> None:
    if not (following := remotes.of(project).following):
        return
    job, every = jobs.last(project), timedelta(minutes=following.minutes)
    if job and job.state == "failed":  # a webhook does not call again
        pause = _RETRY * 2 ** min(max(job.failures - 1, 0), 8)
        every = min(every or pause, pause)
    is_due = _wish(project).exists() or (every and (not job or timezone.now() - job.at > every))
    if is_due and not (job and job.state == "running"):
        try:
            jobs.enqueue_unchecked(Order(following.source, project, following.login))
        except Busy:
            return
        _wish(project).unlink(missing_ok=True)


def problem(project: str) -> str:
    job = jobs.last(project) if remotes.of(project).following else None
    return job.fault if job else ""


@csrf_exempt
@require_POST
def hook(request: HttpRequest, project: str, secret: str) -> HttpResponse:
    """It reads no body, so it takes any forge's call."""
    following = remotes.of(project).following
    if not (following and constant_time_compare(secret, following.hook)):
        return HttpResponse("There is no such webhook. Copy it from the project's git settings.\n", "text/plain", 404)
    want_update(project)
    return HttpResponse("An update is on its way.\n", "text/plain", 202)
