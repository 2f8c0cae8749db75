"""A node's calls to the server."""

import os
from typing import IO, TypeVar
from urllib.parse import urlencode

import httpx

from nodes import wire
from ocxlib.errors import OcxError
from ocxlib.tools.client import DOWN_BEHIND_PROXY, check_url, is_loopback

Answer = TypeVar("Answer", bound=wire.Wire)
_CONNECT_SECONDS = 5


class Unreachable(OcxError):
    """The call may or may not have had its effect. Every call is safe to repeat."""


class Gone(OcxError):
    """The run is no longer this node's."""


class Dropped(Unreachable):
    """No answer came."""


class TooLarge(Unreachable):
    """The server, or a proxy before it, has no room for this."""


class UnknownToken(Unreachable):
    pass


class WrongVersion(Unreachable):
    pass


_ERRORS = {401: UnknownToken, 409: WrongVersion, 410: Gone, 413: TooLarge}
_ADVICE = dict.fromkeys((500, 503), "See the server's output.") | dict.fromkeys((502, 504), DOWN_BEHIND_PROXY)


class Client:
    def __init__(self, url: str, token: str, socket: str = "") -> None:
        if not (token.isascii() and token.isprintable()):
            raise OcxError("OCX_TOKEN holds a character that no token has. Copy it again.")
        check_url(url)
        self._base = f"{url.rstrip('/')}/node/v1/"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", "OCX-Node": wire.REVISION}
        headers |= {"OCX-Follows": "1"} if wire.FOLLOWS in os.environ else {}
        uses_tls = url.lower().startswith("https")  # loading certificates for plain HTTP would only cost memory
        transport = httpx.HTTPTransport(uds=socket, verify=False) if socket else None
        self._http = httpx.Client(headers=headers, trust_env=not is_loopback(url), verify=uses_tls, transport=transport)

    def _call(self, name: str, body: wire.Wire, seconds: float = 60) -> bytes:
        return self._post(name, body.model_dump_json().encode(), seconds)

    def _post(self, name: str, content: bytes | IO[bytes], seconds: float) -> bytes:
        timeout = httpx.Timeout(seconds, connect=_CONNECT_SECONDS)
        try:
            response = self._http.post(self._base + name, content=content, timeout=timeout)
        except (httpx.HTTPError, OSError) as error:
            raise Dropped(f"Cannot reach {self._base}: {error}") from error
        status = response.status_code
        if status == 200:
            return response.content
        if response.headers.get("Content-Type", "").startswith("text/plain"):
            raise _ERRORS.get(status, Unreachable)(response.text[:300])
        # A proxy's own 401 or 410 says nothing about a token or a run.
        kind = TooLarge if status == 413 else Unreachable
        advice = _ADVICE.get(status, "OCX_URL must be the dashboard's address.")
        raise kind(f"{self._base} answered {status}. {advice}")

    def _maybe(self, shape: type[Answer], name: str, body: wire.Wire) -> Answer | None:
        answer = self._call(name, body)
        return None if answer == b"null" else shape.model_validate_json(answer)

    def hello(self) -> wire.Welcome:
        return wire.Welcome.model_validate_json(self._call("hello", wire.Wire(), seconds=10))

    def join(self, running: list[str]) -> wire.Joined:
        return wire.Joined.model_validate_json(self._call("join", wire.Join(running=running)))

    def beat(self, beat: wire.Beat) -> wire.Orders:
        return wire.Orders.model_validate_json(self._call("beat", beat, seconds=5))

    def claim(self) -> wire.Assignment | None:
        return self._maybe(wire.Assignment, "claim", wire.Wire())

    def start(self, lease_id: wire.LeaseId) -> wire.Progress:
        return wire.Progress.model_validate_json(self._call("start", lease_id))

    def log(self, output: wire.Output) -> wire.Progress:
        return wire.Progress.model_validate_json(self._call("log", output, seconds=10))

    def tool(self, call: wire.ToolCall) -> wire.ToolAnswer:
        return wire.ToolAnswer.model_validate_json(self._call("tool", call, seconds=120))

    def push(self, push: wire.Push) -> wire.Pushed:
        return wire.Pushed.model_validate_json(self._call("push", push, seconds=120))

    def upload(self, lease_id: wire.LeaseId, kind: str, archive: IO[bytes]) -> None:
        """`kind` is `archive` or `artifacts`."""
        self._post(f"{kind}?{urlencode(lease_id.model_dump())}", archive, seconds=300)

    def download(self, archive: str, file: IO[bytes]) -> None:
        self._get(f"release/{archive}", file, "release")

    def download_artifacts(self, lease_id: wire.LeaseId, digest: str, file: IO[bytes]) -> None:
        self._get(f"artifacts/{digest}?{urlencode(lease_id.model_dump())}", file, "artifacts")

    def download_history(self, lease_id: wire.LeaseId, kind: str, file: IO[bytes]) -> None:
        """The first may have to wait for the whole history's conversion."""
        self._get(f"history/{kind}?{urlencode(lease_id.model_dump())}", file, "history", seconds=600)

    def _get(self, address: str, file: IO[bytes], what: str, seconds: int = 60) -> None:
        try:
            url = self._base + address
            with self._http.stream("GET", url, timeout=seconds, headers={"Connection": "close"}) as response:
                if what in ("artifacts", "history") and response.status_code == 403:
                    raise OcxError(response.read().decode(errors="replace")[:300])
                file.writelines(response.raise_for_status().iter_bytes())
        except httpx.HTTPError as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise Unreachable(f"The {what} cannot be fetched: {cause}") from error

    def finish(self, result: wire.Result) -> wire.Finished:
        return self._maybe(wire.Finished, "finish", result) or wire.Finished()

    def abandon(self, lease_id: wire.LeaseId, why: str, fetch_failure: str = "") -> None:
        self._call("abandon", wire.Abandon(lease_id=lease_id, why=why, fetch_failure=fetch_failure))

    def late(self, late: wire.Late) -> None:
        self._call("late", late)

    def find_lender(self, lease_id: wire.LeaseId) -> wire.Lender | None:
        return self._maybe(wire.Lender, "find_lender", lease_id)

    def borrow(self, critic_request: wire.CriticRequest) -> wire.CriticMessage | None:
        return self._maybe(wire.CriticMessage, "borrow", critic_request)

    def lend(self, answered: wire.CriticMessage) -> wire.CriticMessage | None:
        return self._maybe(wire.CriticMessage, "lend", answered)
