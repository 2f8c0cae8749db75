import sys

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views import defaults

from ocxlib import disks
from ocxlib.errors import DiskFull

from . import health


def healthz(request: HttpRequest) -> HttpResponse:
    service = request.GET.get("part", "").strip().lower()
    if service and service not in health.SERVICES:
        return JsonResponse(
            {"ok": False, "problems": {"part": f"Name one of {', '.join(health.SERVICES)}."}}, status=400
        )
    problems = {name: text for name, text in health.problems().items() if service in ("", name) or name == "database"}
    if service == "disk":  # whoever watches it wants to hear in time
        problems = {name: text for name, text in health.warnings().items() if name == service} | problems
    answer = {"ok": not problems, "problems": problems, "warnings": health.warnings()}
    return JsonResponse(answer, status=503 if problems else 200)


def problem(request: HttpRequest, title: str, text: str, status: int) -> HttpResponse:
    return render(request, "problem.html", {"title": title, "text": text}, status=status)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return problem(request, "Not found", "There is nothing at this address that you may see.", 404)


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    text = "The form is out of date, or came from another site. Go back, reload the page and send it again."
    return problem(request, "Nothing was changed", text, 403)


def disk_full(request: HttpRequest) -> HttpResponse:
    return problem(request, "The disk is full", str(DiskFull()), 503)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django takes a session that it cannot save for one that was ended."""
    return disk_full(request) if disks.is_cause_of(exception) else defaults.bad_request(request, exception)


def bug(request: HttpRequest) -> HttpResponse:
    if disks.is_cause_of(sys.exception()):  # in a middleware, where no other handler sees it
        return disk_full(request)
    return problem(request, "Something went wrong", "This is a bug in OCX. The server's output has the cause.", 500)
