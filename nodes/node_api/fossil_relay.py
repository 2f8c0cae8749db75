"""Let a node clone and pull through the node API, so that it needs no address but the dashboard's."""

import zlib

from django.http import HttpRequest, HttpResponse

from ocxlib import paths, site
from ocxlib.errors import NotAllowed
from ocxlib.fossil import program

_LARGEST = 64 << 20
_READING = {b"", b"#", b"clone", b"cookie", b"gimme", b"igot", b"login", b"pragma", b"pull", b"reqconfig"}


def to_fossil(request: HttpRequest, project: str) -> HttpResponse:
    """Fossil checks the node's login. A request that could write does not reach it, under any login."""
    try:
        cards = zlib.decompressobj().decompress(request.read(_LARGEST)[4:], _LARGEST)
    except zlib.error:
        cards = b"?"
    if len(cards) >= _LARGEST or any(line.lstrip().partition(b" ")[0] not in _READING for line in cards.split(b"\n")):
        raise NotAllowed("A node may only clone and pull.")
    body = len(cards).to_bytes(4) + zlib.compress(cards, 1)  # so that Fossil reads just what was checked
    cookie = next(iter(request.headers.get("Cookie", "").splitlines()), "")
    path, home = site.load().project(project).path, paths.inside("fossil")
    reply = program.xfer(path, "application/x-fossil", body, home=home, cookie=cookie, seconds=300)
    head_back, _, content = reply.partition(b"\r\n\r\n")
    plain = b"x-fossil-uncompressed" in head_back
    response = HttpResponse(content, content_type="application/x-fossil" + "-uncompressed" * plain)
    response["Content-Length"] = len(content)
    return response
