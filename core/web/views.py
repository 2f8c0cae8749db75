import sys

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.views import defaults

from core import outages
from ocxlib.errors import DiskFull

from . import health


def healthz(request: HttpRequest) -> HttpResponse:
    service = request.GET.get("part", "").strip().lower()
    if service and service not in health.SERVICES:
        return JsonResponse(
            {"ok": False, "problems": {"part": f"Name one of {', '.join(health.SERVICES)}."}}, status=400
        )
    problems = {name: text for name, text in health.problems().items() if service in ("", name) or name == "database"}
    warnings = health.warnings(has_database="database" not in problems)
    if service == "disk":  # whoever watches it wants to hear in time
        problems = {name: text for name, text in warnings.items() if name == service} | problems
    answer = {"ok": not problems, "problems": problems, "warnings": warnings}
    return JsonResponse(answer, status=503 if problems else 200)


def problem(request: HttpRequest, title: str, text: str, status: int) -> HttpResponse:
    return render(request, "problem.html", {"title": title, "text": text}, status=status)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return problem(request, "Not found", "There is nothing at this address that you may see.", 404)


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    text = "The form is out of date, or came from another site. Go back, reload the page and send it again."
    return problem(request, "Nothing was changed", text, 403)


def outage(error: BaseException | None) -> HttpResponse | None:
    """It is rendered without the request, whose session may be out of reach."""
    if not (cause := outages.behind(error)):
        return None
    title = "The disk is full" if isinstance(cause, DiskFull) else "OCX cannot do this now"
    return HttpResponse(render_to_string("problem.html", {"title": title, "text": str(cause)}), status=503)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django takes a session that it cannot save for one that was ended."""
    return outage(exception) or defaults.bad_request(request, exception)


def bug(request: HttpRequest) -> HttpResponse:
    """No other handler sees an outage that a middleware has met."""
    text = "This is a bug in OCX. The server's output has the cause."
    return outage(sys.exception()) or problem(request, "Something went wrong", text, 500)
