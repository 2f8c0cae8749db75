"""A run's log, in its page and as a file."""

from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseBase

from core.accounts.people import Actor
from core.web.pages import project_page, show, whole_number
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import State

from . import log_html, logs, services
from .models import Run


def log_context(run: Run, offset: int = 0, style: str = "") -> dict[str, object]:
    try:
        with logs.open_log(run) as log:
            return {"run": run, "part": log_html.read(log, offset, log_html.Style.read(style))}
    except OcxError as error:
        return {"run": run, "log_error": str(error)}


@project_page
def log_part(request: HttpRequest, actor: Actor, run: str) -> HttpResponse:
    found = services.find_with_output(actor, run)
    typed = request.GET.get("offset", "")
    context = log_context(found, whole_number(typed), request.GET.get("style", ""))
    part = context.get("part")
    if isinstance(part, log_html.Part) and found.state != State.ENDED and str(part.size) == request.GET.get("size"):
        response = HttpResponse(status=204)
    else:
        response = show(request, actor, "runs/_log.html", context)
    response["X-State"] = "" if "log_error" in context else found.state  # with an error, the log polls no more
    return response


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
