"""What the app host tells the proxy to do with a request. `ocxweb/proxy/apps.py` carries it out."""

import html
from dataclasses import dataclass
from enum import StrEnum
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote

from ocxlib.protocol.strict_json import storable

ROUTE, METHOD, TARGET = "Ocx-Route", "Ocx-Method", "Ocx-Target"
"""The headers of the proxy's question: the host name or the port, and the method and the path that were asked for."""
FILE, STATUS, SOCKET, VISITOR = "Ocx-File", "Ocx-Status", "Ocx-Socket", "Ocx-Visitor"
"""The headers of an answer that has it send a file, or pass the request on. Any other answer goes to the visitor."""
OWN_COOKIES = r"[=\s]*(?:ocx_|fossil-)"
"""How their names begin. Cookies ignore ports, so a browser may send these to an app on the same host name."""
HEAD_BYTES = 120 << 10
"""Of a request. The proxy refuses a longer one, and a CGI program could not be given it."""
IN_A_FRAME = "; SameSite=None; Secure; Partitioned"

PAGE = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><title>{0}</title>
<body style="font:15px/1.5 system-ui;max-width:32em;margin:15vh auto;padding:0 20px">
<meta name="color-scheme" content="light dark"><h1 style="font-size:20px">{0}</h1><p>{1}</p></body></html>
"""
Headers = list[tuple[str, str]]


class Rule(StrEnum):
    """A header of an answer that has the proxy change the app's response."""

    PREVIEW = "Ocx-Preview"
    PRIVATE = "Ocx-Private"
    FRAMED = "Ocx-Framed"
    """The review page shows it in a frame."""
    OWN_PREVIEW = "Ocx-Own-Preview"
    """It is a release of OCX itself, which no one has accepted, and which can read every project."""


@dataclass
class Answer:
    status: int
    headers: Headers
    text: str = ""

    def with_rules(self, rules: list[Rule]) -> "Answer":
        return Answer(self.status, [*self.headers, *((rule.value, "yes") for rule in rules)], self.text)


class Rejected(Exception):
    """OCX answers in the app's place."""

    def __init__(self, status: HTTPStatus, text: str, *headers: tuple[str, str]) -> None:
        super().__init__(text)
        own = [("Content-Type", "text/html; charset=utf-8"), ("Cache-Control", "no-store")]
        self.answer = Answer(status, [*own, *headers], page(status, storable(text)))


def page(status: HTTPStatus, text: str) -> str:
    return PAGE.format(status.phrase, html.escape(text))


def redirect(to: str, *headers: tuple[str, str], status: int = 302) -> Answer:
    """It is not cached, even if it is permanent: a rollback must undo it."""
    return Answer(status, [("Location", escaped(to)), ("Cache-Control", "no-store"), *headers])


def send_file(path: Path, status: int, headers: Headers) -> Answer:
    return Answer(200, [(FILE, str(path)), *([(STATUS, str(status))] * (status != 200)), *headers])


def pass_on(socket: Path) -> Answer:
    return Answer(200, [(SOCKET, socket.name)])


def escaped(url: str, also_safe: str = "") -> str:
    """Leaves what is escaped already."""
    return quote(url, safe="".join(map(chr, range(33, 127))) + also_safe, errors="surrogateescape")
