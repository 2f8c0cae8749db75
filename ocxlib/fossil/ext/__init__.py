"""Fossil's /ext: a relay script that Fossil runs as a CGI, and the server's end of it."""

import hmac
import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from wsgiref.types import WSGIEnvironment

from ocxlib import paths, site
from ocxlib.errors import OcxError
from ocxlib.fossil import pool, users
from ocxlib.protocol.constants import SERVER

from . import relay

HOST = relay.HOST
OWN_SCRIPT = "ocx"
"""/ext/ocx shows the tools."""
_MARK = "#!/usr/bin/python3 -IS\n# Written by OCX, which replaces and removes it.\n"


def root() -> Path:
    """Outside the data folder, because Fossil may run under another account."""
    named = os.environ.get("OCX_EXTROOT", "").strip()
    folder = Path(named).expanduser().resolve() if named else paths.scratch() / "ext"
    try:
        if not folder.exists():
            folder.mkdir()
            folder.chmod(0o755)
    except OSError as error:
        raise OcxError(f"Cannot make {folder}: {error.strerror}. Correct OCX_EXTROOT.") from error
    return folder


def install(names: Collection[str], *, keep_others: bool = False) -> None:
    """Makes these and its own the only names that relay to OCX. Other people's files are left alone."""
    names = {*names, OWN_SCRIPT}
    address = (site.load().web_host or "127.0.0.1", site.load().port)
    script = f"{_MARK}{Path(relay.__file__).read_text()}\nrelay{address!r}\n".encode()
    for path in {*root().iterdir(), *(root() / name for name in names)}:
        found = _start_of(path, len(script) + 1)
        if found is not None and not found.startswith(_MARK.encode()):
            continue
        if path.name not in names:
            if not keep_others:
                path.unlink(missing_ok=True)
        elif found != script or not os.access(path, os.X_OK):  # a kill can come between these two
            paths.write_privately(path, script)
            path.chmod(0o755)


def _start_of(path: Path, size: int) -> bytes | None:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b"" if path.exists() else None


def unwrap(key: str, variables: str) -> tuple[str, dict[str, str]] | None:
    """The project, and the CGI variables that Fossil gave. Nothing, unless the relay could read that repository."""
    for project in site.load().projects:
        server = None
        with suppress(OcxError), pool.borrow(project.path) as repository:
            server = users.find(repository, SERVER)
        if server and hmac.compare_digest(relay.key(server.secret), key if key.isascii() else ""):
            return project.name, {"PATH_INFO": "", "HTTP_HOST": "localhost"} | json.loads(variables)
    return None


def script_of(request: WSGIEnvironment) -> str:
    return str(request.get("SCRIPT_NAME", "").rpartition("/")[2])


def login_of(request: WSGIEnvironment) -> str:
    return str(request.get("FOSSIL_USER", "").encode("latin-1").decode(errors="replace"))


def for_django(relayed: WSGIEnvironment) -> WSGIEnvironment | None:
    """Without cookies: the person is who Fossil says, whoever may be signed in to the dashboard."""
    found = unwrap(relayed.get("HTTP_OCX_KEY", ""), relayed.get("HTTP_OCX_VARIABLES", ""))
    if not found or script_of(found[1]) != OWN_SCRIPT:
        return None
    project, given = found
    request = {name: value for name, value in relayed.items() if name.islower() or name == "CONTENT_LENGTH"} | given
    request["wsgi.url_scheme"] = "https" if given.get("HTTPS", "").lower() == "on" else "http"
    request["ocx.ext"] = (project, login_of(given), given["SCRIPT_NAME"], given["HTTP_HOST"])
    request |= {"HTTP_HOST": "localhost", "SERVER_NAME": "localhost", "SERVER_PORT": "80", "HTTP_COOKIE": ""}
    return request | {"SCRIPT_NAME": "", "PATH_INFO": f"/ext/{OWN_SCRIPT}{given['PATH_INFO']}"}
