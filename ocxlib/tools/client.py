"""What the command line and MCP need of the tools, and how they get it from a server elsewhere."""

import ipaddress
import json
import os
import secrets
import time
import urllib.error
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any, Protocol
from urllib.parse import quote, urlsplit

from ocxlib import checkouts
from ocxlib.errors import OcxError

from . import logins

Json = dict[str, Any]

DOWN_BEHIND_PROXY = "OCX's web process is down or restarting. Try again, or run `ocx doctor` on the server."
ALLOW_HTTP = "OCX_ALLOW_HTTP"
_SECONDS = 300
_PAUSES = (0.5, 2, 5)


class TokenRefused(OcxError):
    pass


class ToolClient(Protocol):
    def describe(self) -> list[Json]: ...

    def call(self, name: str, arguments: object) -> Json:
        """Raises OcxError."""


def manual() -> str:
    return (Path(__file__).parent / "manual.md").read_text(encoding="utf-8")


def allows_http() -> bool:
    return os.environ.get(ALLOW_HTTP, "").strip().lower() in ("1", "true", "yes", "on")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_safe(url: str) -> bool:
    """Whether a token is safe on its way to this address."""
    return urlsplit(url).scheme == "https" or is_loopback(url)


def check_url(url: str, what: str = "OCX_URL") -> None:
    """Raises unless a token may be sent to this address."""
    try:
        parts = urlsplit(url)
        fits = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        fits = False
    if not fits:
        raise OcxError(f"{what} must begin with https://, or with http:// for this machine. It is {url}.")
    if not is_safe(url) and not allows_http():
        raise OcxError(
            f"{what} must begin with https://, since {url} would get the token in the clear. "
            f"On a network that you trust, set {ALLOW_HTTP}=1, or start a node with --allow-http."
        )


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would take the token along, and turn the call into a GET."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class RemoteClient:
    """The standard library's client, because importing httpx would take longer than all the rest of a command."""

    def __init__(self, url: str, token: str) -> None:
        if not token or not (token.isascii() and token.isprintable()):
            raise OcxError(f"Run `ocx login {url}`, or set OCX_TOKEN to a token from the dashboard's Settings.")
        check_url(url)
        self._url, self._token = logins.plain_url(url), token
        self._opener = urllib.request.build_opener(
            _NoRedirects, urllib.request.ProxyHandler({} if is_loopback(url) else None)
        )

    def describe(self) -> list[Json]:
        return list(self._ask("api/v1/tools/", None))

    def call(self, name: str, arguments: object) -> Json:
        return dict(
            self._ask(f"api/v1/tools/{quote(name, safe='', errors='replace')}/", json.dumps(arguments).encode())
        )

    def whose(self) -> str:
        answer = self._ask("api/v1/", None)
        if not isinstance(answer, dict) or "login" not in answer:
            raise OcxError(f"{self._url} does not answer as OCX does. Use the dashboard's address.")
        return str(answer["login"])

    def revoke(self) -> None:
        self._ask("sign-out/token/", b"{}")

    def open(self, path: str) -> IO[bytes]:
        """For a stream. `path` begins with a slash."""
        request = urllib.request.Request(self._url + path, headers={"Authorization": f"Bearer {self._token}"})
        response: IO[bytes] = self._opener.open(request, timeout=_SECONDS)
        return response

    def _ask(self, path: str, body: bytes | None) -> Any:
        # The key makes it safe to send again when the answer was lost.
        headers = {"Authorization": f"Bearer {self._token}", "Idempotency-Key": secrets.token_hex(16)}
        headers |= {"Content-Type": "application/json", checkouts.HEADER: checkouts.here()}
        request = urllib.request.Request(f"{self._url}/{path}", body, headers)
        for pause in (*(_PAUSES if body else ()), None):
            try:
                with self._opener.open(request, timeout=_SECONDS) as response:
                    return json.load(response)
            except urllib.error.HTTPError as error:
                with error:
                    failure, after = self._detail(error), error.headers.get("Retry-After", "")
                if error.code == 401:
                    raise TokenRefused(f"{failure} Or run `ocx login {self._url}`.") from error
                if error.code not in (429, 502, 503, 504):
                    break
                pause = pause and max(pause, min(int(after), 60) if after.isdecimal() else 0)
            except (OSError, HTTPException) as error:
                cause = getattr(error, "reason", error)
                failure = f"Cannot reach {self._url}: {cause}. Check the address, and that OCX is up."
            except ValueError:
                failure = f"{self._url} does not answer as OCX does. Use the dashboard's address."
                break
            time.sleep(pause or 0)
        raise OcxError(failure)

    def _detail(self, error: urllib.error.HTTPError) -> str:
        try:
            return str(json.load(error)["detail"])
        except (ValueError, KeyError, TypeError, OSError):
            advice = DOWN_BEHIND_PROXY if error.code in (502, 504) else "Use the dashboard's address."
            return f"{self._url} answered {error.code} {error.reason}. {advice}"
