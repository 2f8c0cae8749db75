"""`git clone`, `git fetch` and `git push` over HTTP. Git shows a refusal's text if it is plain."""

import re
import subprocess
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.views.decorators.csrf import csrf_exempt

from core import outages
from core.accounts import people, tokens
from core.mirror.models import Project
from core.web.pages import body_of, stream_of
from ocxlib.errors import Busy, Corrupt, NotAllowed, OcxError, Unreadable, status_of
from ocxlib.protocol.constants import plain_name

from . import exporter, git, receive_pack

_LARGEST_REQUEST = 16 << 20
_WAIT_SECONDS = 60
_admitted, _working = threading.BoundedSemaphore(40), threading.BoundedSemaphore(8)


@csrf_exempt
def serve(request: HttpRequest, project: str, step: str = "") -> HttpResponseBase:
    is_first = step == "info/refs"
    service = request.GET.get("service") if is_first else step
    try:
        if service not in ("git-upload-pack", "git-receive-pack") or request.method != ("GET" if is_first else "POST"):
            raise OcxError("This address is for git. Give it to `git clone`, with a token as the password.")
        kind = f"application/x-{service}-{'advertisement' if is_first else 'result'}"
        if service == "git-receive-pack":
            return HttpResponse(_receive(request, plain_name(project), is_first), kind)
        version = "version=2" * bool(re.search(r"\bversion=2\b", request.headers.get("Git-Protocol", "")))
        answer = _upload(_readable(request, plain_name(project)), version, None if is_first else _body(request))
        next(answer)  # up to here a refusal can still have its status
        return StreamingHttpResponse(answer, content_type=kind)
    except tokens.BadToken:
        text = "Give any user name, and as the password a token from the dashboard's Settings that has not expired."
        return _refusal(text, 401, {"WWW-Authenticate": 'Basic realm="OCX"'})
    except (Unreadable, Corrupt):
        return _refusal(Unreadable.FOR_VISITORS, 503, {})
    except Exception as error:
        if not isinstance(cause := outages.behind(error) or error, OcxError):
            raise
        return _refusal(str(cause), status_of(cause), {})


def _refusal(text: str, status: int, headers: dict[str, str]) -> HttpResponse:
    return HttpResponse(f"{text}\n", "text/plain; charset=utf-8", status, headers=headers)


@contextmanager
def _turn() -> Iterator[None]:
    """Each request has one of the dashboard's threads, also while it waits."""
    busy = Busy("OCX is serving too many clones and pushes at once. Try again in a minute.")
    if not _admitted.acquire(blocking=False):
        raise busy
    try:
        if not _working.acquire(timeout=_WAIT_SECONDS):
            raise busy
        try:
            yield
        finally:
            _working.release()
    finally:
        _admitted.release()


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


def _receive(request: HttpRequest, name: str, is_first: bool) -> bytes:
    actor = tokens.caller_of(tokens.presented(request, any_scheme=True))[0].actor(name, writing=True)
    actor.require_developer("push")
    with _turn():
        served = exporter.refresh(actor.project)
        return (
            receive_pack.advertisement(served) if is_first else receive_pack.answer(actor, served, stream_of(request))
        )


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


def _upload(project: Project, version: str, asked: bytes | None) -> Iterator[bytes]:
    """Its first part is empty."""
    with _turn(), tempfile.TemporaryFile() as given:
        store = exporter.refresh(project)
        yield b""
        if asked is None and not version:
            yield b"001e# service=git-upload-pack\n0000"
        arguments = ["upload-pack", "--stateless-rpc", *["--advertise-refs"] * (asked is None), str(store)]
        given.write(asked or b"")
        given.seek(0)
        streams = {"stdin": given, "stderr": subprocess.DEVNULL, "bufsize": 0}
        with git.started(store, *arguments, settings={}, env={"GIT_PROTOCOL": version}, **streams) as process:
            while chunk := git.pipe(process.stdout).read(1 << 16):
                yield chunk
