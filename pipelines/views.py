import tarfile
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePosixPath

from django.http import (
    FileResponse,
    Http404,
    HttpRequest,
    HttpResponse,
    HttpResponseBase,
    JsonResponse,
    StreamingHttpResponse,
)
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_safe

from core.accounts.people import Actor
from core.web.pages import project_page, show
from ocxlib.protocol import job_script, pipeline_file
from ocxlib.protocol.strict_json import storable
from runs import log_html, log_lines, logs
from runs import services as runs

_BLOCK = 1 << 16


@require_safe
def json_schema(request: HttpRequest) -> HttpResponse:
    """It needs no sign-in, so that an editor can fetch it."""
    return JsonResponse(pipeline_file.json_schema(), json_dumps_params={"indent": 2})


@project_page
def step_log(request: HttpRequest, actor: Actor, run: str, number: int) -> HttpResponse:
    found = runs.find_with_output(actor, run)
    if not (found.plan and (job := found.planned.job)):
        raise Http404
    with logs.open_log(found) as log:
        section = next((each for each in job_script.sections(log, len(job.steps)) if each.step == number), None)
        part = section and log_html.read(log, section.start, log_html.Style(), section.end)
        first_line = section and log_lines.line_at(log, section.start)
    return show(request, actor, "pipelines/_step_log.html", {"part": part, "first_line": first_line})


@project_page
def artifacts(request: HttpRequest, actor: Actor, run: str) -> HttpResponseBase:
    found = runs.find_with_output(actor, run)
    return FileResponse(runs.artifacts_of(found).open("rb"), as_attachment=True, filename=f"{found.hash[:10]}.tar")


@project_page
def artifact(request: HttpRequest, actor: Actor, run: str, number: int) -> HttpResponseBase:
    path = runs.artifacts_of(runs.find_with_output(actor, run))
    with tarfile.open(path, "r:") as tar:
        member = next(islice(tar, min(number, 1 << 30), None), None)
    if not (member and member.isreg()):
        raise Http404

    def content() -> Iterator[bytes]:
        with path.open("rb") as file:
            file.seek(member.offset_data)
            for sent in range(0, member.size, _BLOCK):
                yield file.read(min(_BLOCK, member.size - sent))

    name = content_disposition_header(True, storable(PurePosixPath(member.name).name))
    headers = {"Content-Disposition": name, "Content-Length": member.size}
    return StreamingHttpResponse(content(), content_type="application/octet-stream", headers=headers)
