"""`git clone` and `git fetch` over HTTP. Git shows a refusal's text if it is plain."""

import re
import subprocess
import tempfile
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path

from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.views.decorators.csrf import csrf_exempt

from core.accounts import people, tokens
from core.mirror.models import Project
from core.web.pages import body_of
from ocxlib.errors import NotAllowed, OcxError, status_of
from ocxlib.protocol.constants import plain_name

from . import exporter, git

_LARGEST_REQUEST = 16 << 20
_packing = threading.BoundedSemaphore(8)


@csrf_exempt
def serve(request: HttpRequest, project: str, step: str = "") -> HttpResponseBase:
    service = request.GET.get("service") if step == "info/refs" else step
    try:
        if service == "git-receive-pack":
            raise NotAllowed("This address is read-only. Commit with Fossil, or push to the source and import again.")
        if service != "git-upload-pack" or request.method != ("GET" if step == "info/refs" else "POST"):
            raise OcxError("This address is for git. Give it to `git clone`, with a token as the password.")
        found = _readable(request, plain_name(project))
        asked = None if step == "info/refs" else _body(request)
        store = exporter.refresh(found)
    except tokens.BadToken:
        text = "Give any user name, and as the password a token from the dashboard's Settings that has not expired."
        return _refusal(text, 401, {"WWW-Authenticate": 'Basic realm="OCX"'})
    except OcxError as error:
        return _refusal(str(error), status_of(error), {})
    version = "version=2" * bool(re.search(r"\bversion=2\b", request.headers.get("Git-Protocol", "")))
    kind = "advertisement" if asked is None else "result"
    return StreamingHttpResponse(_answer(store, version, asked), content_type=f"application/x-git-upload-pack-{kind}")


def _refusal(text: str, status: int, headers: dict[str, str]) -> HttpResponse:
    return HttpResponse(f"{text}\n", "text/plain; charset=utf-8", status, headers=headers)


def _readable(request: HttpRequest, name: str) -> Project:
    """A visitor is asked for a token whether or not the project exists."""
    if not (token := tokens.presented(request, any_scheme=True)):
        project = Project.named(name)
        if not project or not people.actor(project, "nobody").can("g"):
            raise tokens.BadToken
        return project
    actor = tokens.caller_of(token)[0].actor(name)
    if not actor.can("g"):
        raise NotAllowed(f"{actor.login} may not clone {name}. An admin can grant the capability g in Fossil.")
    return actor.project


def _body(request: HttpRequest) -> bytes:
    body = body_of(request, _LARGEST_REQUEST)
    if len(body) < _LARGEST_REQUEST and "gzip" in request.headers.get("Content-Encoding", ""):
        try:
            body = zlib.decompressobj(wbits=31).decompress(body, _LARGEST_REQUEST)
        except zlib.error as error:
            raise OcxError("The request was damaged on its way. Fetch again.") from error
    if len(body) >= _LARGEST_REQUEST:
        raise OcxError("The request is too long. Fetch fewer branches at a time.")
    return body


def _answer(store: Path, version: str, asked: bytes | None) -> Iterator[bytes]:
    if asked is None and not version:
        yield b"001e# service=git-upload-pack\n0000"
    arguments = ["upload-pack", "--stateless-rpc", *["--advertise-refs"] * (asked is None), str(store)]
    with _packing, tempfile.TemporaryFile() as given:
        given.write(asked or b"")
        given.seek(0)
        streams = {"stdin": given, "stderr": subprocess.DEVNULL, "bufsize": 0}
        with git.started(store, *arguments, settings={}, env={"GIT_PROTOCOL": version}, **streams) as process:
            while chunk := git.pipe(process.stdout).read(1 << 16):
                yield chunk
