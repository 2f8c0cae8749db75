"""Caddy's whole configuration: what it listens on, and where its certificates come from.

Its paths are relative to the scratch folder, because a socket's path must be short.
"""

from http import HTTPStatus

from ocxlib import addresses, paths, site
from releases.host import state
from releases.host.proxy_answers import HEAD_BYTES
from releases.host.routes import KNOWN

from . import apps, dashboard
from .handlers import Json, file_exists, page, proxy_to, respond, route, subroute

_ASK_PATH = "/.ocx/known"
_HOST = "{http.request.host}"


def build(version: tuple[int, ...]) -> Json:
    here, acme = site.load(), addresses.acme()
    binds = sorted({here.bind} | ({"127.0.0.1"} if here.bind != "0.0.0.0" else set()))
    trusted, by_name = _trusted_by_apps(), _by_name(version)
    servers = {"plain": _server([f"{bind}:{here.port}" for bind in binds], [_may_certify()] * bool(acme) + by_name)}
    for port in site.app_ports():
        name = state.port_route(port)
        asking = route(None, *apps.asking(name, trusted, version, is_shared_host=True))
        routes = [apps.note_chunks(), *apps.direct(name, trusted, version, is_shared_host=True), asking]
        servers[name] = _server([f"{bind}:{port}" for bind in binds], routes)
    http: Json = {"servers": servers, "grace_period": "1s"}
    parts: Json = {"http": http}
    if acme:
        bind = f"[{acme.bind}]" if ":" in acme.bind else acme.bind
        http |= {"http_port": acme.http_port, "https_port": acme.https_port}
        servers["tls"] = _server([f"{bind}:{acme.https_port}"], _fossil() + by_name) | {"tls_connection_policies": [{}]}
        servers["to_tls"] = _server([f"{bind}:{acme.http_port}"], [_to_https(acme.https_port)])
        parts["tls"] = _certificates(acme, version)
    return {
        "admin": {"disabled": True, "config": {"persist": False}},
        "storage": {"module": "file_system", "root": str(paths.inside("proxy"))},
        # A failed request's line would hold its address, which for a preview is a secret.
        "logging": {"logs": {"default": {"level": "ERROR", "exclude": ["http.log", "http.handlers", "http.stdlib"]}}},
        "apps": parts,
    }


def _server(listen: list[str], routes: list[Json]) -> Json:
    noted = route(None, {"handler": "vars", "status": "{http.error.status_code}"})
    failed = route({"vars": {"status": ["502"]}}, page(HTTPStatus.BAD_GATEWAY, "The app gave no answer. See its log."))
    return {
        "listen": listen,
        "routes": routes,
        "errors": {"routes": [noted, *dashboard.errors(), failed, route(None, respond("{http.error.status_code}"))]},
        "automatic_https": {"disable": True},
        "protocols": ["h1", "h2"],
        "max_header_bytes": HEAD_BYTES,
        "read_header_timeout": "60s",
    }


def _by_name(version: tuple[int, ...]) -> list[Json]:
    trusted, for_machines = _trusted_by_apps(), dashboard.for_machines(version)

    def asking(name: str) -> list[Json]:
        return [for_machines, route(None, *apps.asking(name, trusted, version, is_shared_host=False))]

    def host_has(pattern: str) -> Json:
        return {"header_regexp": {"Host": {"pattern": pattern}}}

    # The name becomes part of a path below, so an odd one is only asked about.
    odd = subroute(route(host_has("_"), subroute(*asking("none"))), *asking(_HOST))
    return [
        *dashboard.routes(version),
        apps.note_chunks(),
        route(host_has(r"[^a-z0-9.:-]|^[.:]|^$"), odd),
        *apps.direct(_HOST, trusted, version, is_shared_host=False),
        *asking(_HOST),
    ]


def _trusted_by_apps() -> list[str]:
    """Whose X-Forwarded-For an app is shown. Unless the operator says, that is their own proxy on this machine."""
    if (named := addresses.trusted_proxies()) is None:
        named = addresses.LOOPBACK if addresses.public_origin() and not addresses.acme() else []
    return list(map(str, named))


def _certificates(acme: addresses.Acme, version: tuple[int, ...]) -> Json:
    """Each is fetched at the first visit to its name, so that a new app needs no reload."""
    challenges = {"http": {"alternate_port": acme.http_port}, "tls-alpn": {"alternate_port": acme.https_port}}
    issuer = {"module": "acme", "ca": acme.directory, "test_ca": acme.directory, "email": acme.email}
    issuer_with = issuer | {"challenges": challenges | ({"bind_host": acme.bind} if acme.bind else {})}
    ask = f"http://127.0.0.1:{site.load().port}{_ASK_PATH}"
    may = {"permission": {"module": "http", "endpoint": ask}} if version >= (2, 8) else {"ask": ask}
    return {"automation": {"policies": [{"issuers": [issuer_with], "on_demand": True}], "on_demand": may}}


def _may_certify() -> Json:
    """Or anyone who points a name at this machine could use up the issuer's limits."""
    own = [each.hostname for each in (addresses.public(), addresses.public_fossil()) if each.scheme == "https"]
    is_app = file_exists(f"routes/{KNOWN}", "/{http.request.uri.query.domain}")
    allowed = (route(each, respond(200)) for each in ({"query": {"domain": own}}, is_app))
    return route({"host": ["127.0.0.1"], "path": [_ASK_PATH]}, subroute(*allowed), respond(404))


def _fossil() -> list[Json]:
    here, public = site.load(), addresses.public_fossil()
    if public.scheme != "https" or public.hostname in addresses.dashboard_hosts():
        return []
    return [route({"host": [public.hostname]}, proxy_to(f"{here.fossil_host or here.host}:{here.fossil_port}", 1))]


def _to_https(port: int) -> Json:
    to = f"https://{_HOST}{'' if port == 443 else f':{port}'}{{http.request.uri}}"
    return route(None, {"handler": "static_response", "status_code": "308", "headers": {"Location": [to]}})
