"""How the proxy reaches Django."""

import json
from http import HTTPStatus

from ocxlib import addresses, events
from ocxlib.fossil import ext
from releases.host import proxy_answers
from releases.host.routes import KNOWN

from . import apps
from .handlers import (
    EVERYONE,
    Json,
    buffering,
    file_exists,
    page,
    proxy_to,
    request_headers,
    respond,
    retrying,
    route,
    subroute,
)

THREADS = 160
_FOR_NODES = 40
"""So many of Django's threads are out of everyone else's reach, so that no crowd makes a run lose its lease."""
_FOR_MACHINES = ["/node/v1/*", "/healthz", "/metrics"]
"""These use no cookie, and so answer under any name that reaches the server."""
_MARK = {"handler": "vars", "is_django": "yes"}


def routes(version: tuple[int, ...]) -> list[Json]:
    own_script = route({"path": [f"/{ext.OWN_SCRIPT}"]}, _django(version))
    to_apps = proxy_to(apps.HOST_SOCKET, 60, headers={"request": {"delete": [proxy_answers.ROUTE]}})
    return [
        route({"host": [host.strip("[]") for host in addresses.dashboard_hosts()]}, _django(version)),
        route({"host": [ext.HOST]}, subroute(own_script), *apps.guard_cookies(is_shared_host=True), to_apps),
    ]


def for_machines(version: tuple[int, ...]) -> Json:
    is_no_app = {"not": [file_exists(f"routes/{KNOWN}", "/{http.request.host}"), apps.is_generated()]}
    return route({"path": _FOR_MACHINES} | is_no_app, request_headers(set={"Host": ["localhost"]}), _django(version))


def errors() -> list[Json]:
    down = json.dumps({"ok": False, "problems": {"web": "The dashboard does not answer."}})
    is_django = {"vars": {"is_django": ["yes"]}}
    return [
        route(
            is_django | {"path": ["/healthz"]},
            respond(503, down.replace("{", r"\{").replace("}", r"\}"), "application/json"),
        ),
        route(is_django, page(HTTPStatus.BAD_GATEWAY, "The dashboard does not answer. It may be restarting.")),
    ]


def _django(version: tuple[int, ...]) -> Json:
    """Django decides for itself which entries of X-Forwarded-For to believe."""

    def proxy(connections: int, **options: object) -> Json:
        limit = {"max_conns_per_host": connections}
        return proxy_to("unix/web.sock", 20, limit, trusted_proxies=EVERYONE, **buffering(version), **options)

    return subroute(
        route(None, _MARK),
        route({"path": ["/node/v1/*", "/healthz"]}, proxy(0)),
        route({"path": [events.STREAM_PATH], "method": ["GET"]}, proxy(0, load_balancing=retrying(3))),  # no thread
        route(None, proxy(THREADS - _FOR_NODES, load_balancing=retrying(3))),
    )
