"""Forward a container's requests to one API, with a key that the container never sees."""

import json
import socket
import ssl
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any
from weakref import WeakSet

import h11
import httpx

from ocxlib.errors import OcxError
from ocxlib.protocol.apis import HOP_HEADERS, Api
from ocxlib.sandbox.masking import Mask, MaskedSink

from . import usage_formats
from .token_meter import LONGEST_BYTES, TokenMeter

_CONNECT_SECONDS = 20
# An answer must arrive whole and readable, or a key that it repeats could not be found in it.
_NOT_SENT = (*HOP_HEADERS, "host", "expect", "proxy-authorization", "accept-encoding", "range")
_NOT_RETURNED = (*HOP_HEADERS, "content-length", "content-encoding", "alt-svc")
_READABLE = {"identity", "gzip", "deflate", ""}
# The program may end as soon as it has the head, and the meter would then still be waiting for a body.
_WHOLE_WITH_THE_HEAD = (204, 304)

Headers = list[tuple[bytes, bytes]]


class _Caller:
    """The program's end of one request."""

    def __init__(self, connection: socket.socket, head: bytes) -> None:
        self._socket, self._http = connection, h11.Connection(h11.SERVER)
        self._http.receive_data(head)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def next_event(self) -> Any:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            if self._http.they_are_waiting_for_100_continue:
                self._send(h11.InformationalResponse(status_code=100, headers=[]))
            self._http.receive_data(self._socket.recv(1 << 16))
        return event

    def body(self) -> Iterator[bytes]:
        while isinstance(event := self.next_event(), h11.Data):
            yield bytes(event.data)

    def whole_body(self) -> bytes:
        body = bytearray()
        for chunk in self.body():
            body += chunk
            if len(body) > LONGEST_BYTES:
                raise h11.RemoteProtocolError(f"it is longer than {LONGEST_BYTES >> 20} MiB")
        return bytes(body)

    def _send(self, event: h11.Event) -> None:
        self._socket.sendall(self._http.send(event) or b"")

    def begin(self, status: int, headers: Headers) -> None:
        self._send(h11.Response(status_code=status, headers=[*headers, (b"Connection", b"close")]))

    def write(self, chunk: bytes) -> None:
        if chunk:
            self._send(h11.Data(data=chunk))

    def end(self) -> None:
        self._send(h11.EndOfMessage())

    def refuse(self, status: int, message: str) -> None:
        """An answer that has begun is left without its end, so that it does not look whole."""
        if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            with suppress(h11.LocalProtocolError):  # the answer to HEAD has no body
                self.begin(status, [(b"Content-Type", b"application/json")])
                self.write(json.dumps({"error": {"type": "ocx", "code": status, "message": message}}).encode())
                self.end()


class ApiForwarder:
    def __init__(self, api: Api, key: str, seconds: int, meter: TokenMeter) -> None:
        """Raises OcxError. `seconds` is how long the API may be silent."""
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise OcxError(f'The secret "{api.secret}" must be one line of ASCII to go in a header. Set it again.')
        self._mask, self._own = Mask([key] if key else []), {api.header: api.prefix + key} if api.header else {}
        self._meter, self._prices = meter, api.prices
        self._sockets: WeakSet[socket.socket] = WeakSet()
        try:
            self.url = httpx.URL(api.url)
            self._client = httpx.Client(
                verify=ssl.create_default_context(),
                trust_env=self.url.scheme == "https",  # a proxy could read the key in a plain request
                timeout=httpx.Timeout(seconds, connect=_CONNECT_SECONDS),
            )
        except (httpx.InvalidURL, ImportError, ValueError) as error:  # its text may hold the proxy's password
            raise OcxError(
                f"It cannot call {api.url}. Check that address, and that the node's proxy is not a SOCKS one."
            ) from error

    def serve(self, connection: socket.socket, head: bytes) -> None:
        """`head` has been read from the connection, and names a path. Raises OSError if the program has gone."""
        caller = _Caller(connection, head)
        try:
            request = caller.next_event()
            if b"websocket" in dict(request.headers).get(b"upgrade", b"").lower():
                caller.refuse(426, "The node forwards no WebSocket. Use plain HTTP requests.")
            elif note := self._meter.stop_note():
                caller.refuse(403, note)
            else:
                self._forward(request, caller)
        except (h11.RemoteProtocolError, httpx.InvalidURL, UnicodeError) as error:
            caller.refuse(400, self._mask.hide_in(f"The node cannot forward this request: {error}."))
        except httpx.HTTPError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            message = f'The node got no answer from {self.url}: {cause}. Check that address in the pattern\'s "apis".'
            caller.refuse(502, self._mask.hide_in(message))

    def _forward(self, request: h11.Request, caller: _Caller) -> None:
        url, is_post = self.url.copy_with(raw_path=request.target), request.method.upper() == b"POST"
        framing = dict(request.headers).keys() & {b"content-length", b"transfer-encoding"}
        body: Iterable[bytes] | bytes = caller.body() if framing else b""
        changed = None
        if is_post and url.path.rstrip("/").endswith(usage_formats.SILENT_STREAMS):
            body = (changed := usage_formats.asking_for_usage(whole := caller.whole_body())) or whole
        dropped = (*_NOT_SENT, *["content-length"] * bool(changed or b"transfer-encoding" in framing))
        headers = httpx.Headers(_without(request.headers.raw_items(), dropped))
        headers.update({"Accept-Encoding": "identity", **self._own})
        options = {"timeout": self._client.timeout.as_dict(), "trace": partial(self._trace, is_post)}
        outgoing = httpx.Request(request.method.decode(), url, headers=headers, content=body, extensions=options)
        with closing(self._client.send(outgoing, stream=True, follow_redirects=False)) as response:
            if not {each.lower() for each in response.headers.get_list("content-encoding", True)} <= _READABLE:
                raise httpx.DecodingError("it is compressed, and not with gzip or deflate")
            chunks = response.iter_bytes()
            # A GET may fetch a stored answer, whose usage is an earlier request's.
            if is_post and response.status_code not in _WHOLE_WITH_THE_HEAD:
                chunks = self._meter.read(chunks, self._prices, hide_usage=bool(changed))
            try:
                self._pass_back(response, chunks, caller)
            except OSError:  # the program has hung up, and the usage comes last
                deque(chunks if is_post else (), maxlen=0)
                raise

    def _pass_back(self, response: httpx.Response, chunks: Iterator[bytes], caller: _Caller) -> None:
        headers, hide = _without(response.headers.raw, _NOT_RETURNED), self._mask.hide
        caller.begin(response.status_code, [(name, hide(value)) for name, value in headers if hide(name) == name])
        masked = MaskedSink(self._mask, caller)
        for chunk in filter(None, chunks):
            masked.write(chunk)
        masked.close()
        caller.end()

    def _trace(self, is_post: bool, event: str, info: dict[str, Any]) -> None:
        if is_post and event.endswith((".receive_response_headers.started", ".receive_response_headers.complete")):
            self._meter.add_unanswered(1 if event.endswith("started") else -1)
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self._sockets.add(info["return_value"].get_extra_info("socket"))

    def close(self) -> None:
        """It hangs up on the requests that still wait, so that no model goes on working for a run that is over."""
        for each in list(self._sockets):
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)  # beneath any TLS, which another thread is using
        self._client.close()


def _without(headers: Headers, names: tuple[str, ...]) -> Headers:
    return [(name, value) for name, value in headers if name.decode().lower() not in names]
