"""Shorthand for the pieces of Caddy's JSON configuration. https://caddyserver.com/docs/json/ describes them."""

from http import HTTPStatus
from typing import Any

from releases.host import proxy_answers

Json = dict[str, Any]
EVERYONE = ["0.0.0.0/0", "::/0"]
_BUFFERED_BYTES = 1 << 20


def route(match: Json | None, *handlers: Json) -> Json:
    return {"handle": list(handlers)} | ({"match": [match]} if match else {})


def subroute(*routes: Json) -> Json:
    return {"handler": "subroute", "routes": list(routes)}


def request_headers(**operations: Any) -> Json:
    return {"handler": "headers", "request": operations}


def response_headers(**operations: Any) -> Json:
    """They are changed when they are sent, after whatever follows has made its own."""
    return {"handler": "headers", "response": {"deferred": True, **operations}}


def replacements(*pairs: tuple[str, str]) -> list[Json]:
    return [{"search_regexp": search, "replace": replacement} for search, replacement in pairs]


def file_exists(root: str, name: str) -> Json:
    return {"file": {"root": root, "try_files": [name]}}


def proxy_to(address: str, idle_seconds: int, transport: Json | None = None, **options: Any) -> Json:
    """It closes an idle connection before the other side would, so no request goes down one that is closing."""
    pool = {"idle_timeout": f"{idle_seconds}s", "max_idle_conns_per_host": 256}
    http = {"protocol": "http", "keep_alive": pool, "compression": False, "versions": ["1.1"]} | (transport or {})
    return {"handler": "reverse_proxy", "upstreams": [{"dial": address}], "transport": http, **options}


def buffering(version: tuple[int, ...]) -> Json:
    """Reads a request's body first, or the start of a large one.

    A slow client then holds no thread behind the proxy. And Go closes a body when the answer begins, which under load
    can come before the proxy's last read of it, and then cuts that answer short.
    """
    old_names = {"buffer_requests": True, "max_buffer_size": _BUFFERED_BYTES}
    return {"request_buffers": _BUFFERED_BYTES} if version > (2, 6, 2) else old_names


def retrying(seconds: int) -> Json:
    """For a process of OCX's that is restarting. A request that was sent is repeated only if it is a GET."""
    return {"try_duration": f"{seconds}s", "try_interval": "100ms"}


def respond(status: int | str, body: str = "", kind: str = "text/html; charset=utf-8") -> Json:
    headers = {"Content-Type": [kind], "Cache-Control": ["no-store"]}
    return {"handler": "static_response", "status_code": str(status), "body": body, "headers": headers}


def page(status: HTTPStatus, text: str) -> Json:
    return respond(status.value, proxy_answers.page(status, text))
