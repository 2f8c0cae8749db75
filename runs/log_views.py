"""A run's log, in its page and as a file."""

from typing import BinaryIO

from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseBase, JsonResponse

from core.accounts.people import Actor
from core.web.pages import project_page, show, whole_number
from ocxlib import events
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import State

from . import log_lines, logs, services, viewers
from .models import Run

_SEARCH_CHARACTERS = 500


def log_context(run: Run) -> dict[str, object]:
    try:
        with logs.open_log(run) as log:
            return {"run": run, "part": log_lines.before(log, logs.times_of(run, log))}
    except OcxError as error:
        return {"run": run, "log_error": str(error)}


@project_page
def log_part(request: HttpRequest, actor: Actor, run: str) -> HttpResponse:
    """Lines `after` or `before` an offset, from a `line`, or the last. With `find` or `errors`, the lines' numbers."""
    found, asked = services.find_with_output(actor, run), request.GET
    number = {name: whole_number(asked[name]) for name in ("after", "before", "line") if name in asked}
    with logs.open_log(found) as log:
        if viewers.VIEWER in request.META:
            viewers.admit(request, actor, found, logs.topics(found) | {events.EVERYTHING})
            return HttpResponse(status=204)
        if "find" in asked or "errors" in asked:
            lines = _matches(log, asked.get("find"), number.get("line", 0))
            return JsonResponse({"lines": lines, "more": len(lines) == log_lines.MATCHES})
        times = logs.times_of(found, log)
        start = log_lines.offset_of(log, number["line"]) if "line" in number else number.get("after")
        if start is None or ("line" in number and start == log.seek(0, 2)):
            part = log_lines.before(log, times, number.get("before"))
        else:
            part = log_lines.after(log, times, start)
    return show(request, actor, "runs/_log_part.html", {"run": found, "part": part})


def _matches(log: BinaryIO, words: str | None, after_line: int) -> list[int]:
    if words is None:
        return log_lines.errors(log, after_line)
    if not 0 < len(words) <= _SEARCH_CHARACTERS:
        raise OcxError(f"Search for 1 to {_SEARCH_CHARACTERS} characters.")
    return log_lines.containing(log, words, after_line)


@project_page
def log(request: HttpRequest, actor: Actor, run: str) -> HttpResponseBase:
    found = services.find_with_output(actor, run)
    name = f"{found.hash[:10]}.log"
    response = FileResponse(
        logs.open_log(found), as_attachment=True, filename=name, content_type="text/plain; charset=utf-8"
    )
    if found.state != State.ENDED:
        del response["Content-Length"]  # the file grows while it is sent
    return response
