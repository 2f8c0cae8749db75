"""A pattern's latest outcome on a branch, as an image for a README."""

from urllib.parse import urlencode

from django.db.models import F, Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.crypto import constant_time_compare, salted_hmac

from core.mirror import snapshot
from core.mirror.models import Project
from core.web.pages import public_url
from ocxlib.fossil import checkins
from ocxlib.protocol.constants import Outcome, State
from ocxlib.protocol.lifecycle import SUPERSEDED

from .models import Run

_COLOURS = {Outcome.SUCCEEDED.value: "#15753a", Outcome.FAILED.value: "#c22121"}


def _key(project: str, pattern: str) -> str:
    """A README's image comes with no sign-in, so its address is what shows that someone chose to publish it."""
    return salted_hmac("ocx.badge", f"{project}/{pattern}", algorithm="sha256").hexdigest()[:16]


def url(project: str, pattern: str) -> str:
    return public_url() + reverse("badge", args=[project, pattern]) + "?" + urlencode({"key": _key(project, pattern)})


def _last_outcome(project: Project, pattern: str, branch: str) -> str:
    """On the newest check-in that has one, whoever asked. A tag's run may publish, so it is passed over."""
    runs = Run.objects.filter(project=project, pattern=pattern, checkin_branch=branch, state=State.ENDED, shunned=False)
    runs = runs.filter(Q(is_verdict=True) | Q(cause=F("checkin"))).exclude(request__has_key="tag")
    runs = runs.exclude(outcome=Outcome.STOPPED, stop__startswith=SUPERSEDED)
    rows = runs.order_by("-checkin_position", "-position").values_list("request", "checkin", "outcome")
    for request, checkin, outcome in rows.iterator(20):
        if (checkout := request.get("checkout") or branch) == branch or checkin.startswith(checkout):
            return str(outcome)
    return ""


def badge(request: HttpRequest, project: str, name: str) -> HttpResponse:
    return snapshot.as_fallback(lambda: _badge(request, project, name))


def _badge(request: HttpRequest, project: str, name: str) -> HttpResponse:
    found = Project.named(project)
    if not found or not constant_time_compare(request.GET.get("key", ""), _key(project, name)):
        raise Http404
    with found.open() as repository:
        branch = request.GET.get("branch", "").replace("\0", "") or checkins.main_branch(repository)
    word = _last_outcome(found, name, branch) or "no run"
    found.require_whole()
    label = name[:40]
    left, right = 7 * len(label) + 12, 7 * len(word) + 12
    sizes = {"left": left, "right": right, "width": left + right, "middles": (left // 2, left + right // 2)}
    context = {"label": label, "word": word, "colour": _COLOURS.get(word, "#62626c"), **sizes}
    return render(request, "runs/badge.svg", context, content_type="image/svg+xml")
