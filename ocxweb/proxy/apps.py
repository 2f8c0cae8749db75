"""How the proxy serves apps and previews.

A public app is found in the app host's `routes` folder. For any other request the proxy asks the app host, without
the body, and does as it is told.
"""

from http import HTTPStatus

from ocxlib import addresses, site
from releases.host import media_types, proxy_answers, static
from releases.host.proxy_answers import Rule
from releases.host.routes import CHUNKED, SERVICES, SOCKETS, STATIC

from .handlers import (
    Json,
    buffering,
    file_exists,
    page,
    proxy_to,
    replacements,
    request_headers,
    response_headers,
    retrying,
    route,
    subroute,
)

HOST_SOCKET = "unix/apps.sock"
_TOLD = "{{http.reverse_proxy.header.{}}}".format
_OURS = [proxy_answers.FILE, proxy_answers.STATUS, proxy_answers.SOCKET, proxy_answers.VISITOR, *Rule]
_CONDITIONS = ["Range", "If-Range", "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since"]
# No one has accepted its scripts, and they can read every project.
_OWN_PREVIEWS_POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; form-action 'self'"


def note_chunks() -> Json:
    has_no_length = {"method": ["POST", "PUT", "PATCH"], "header": {"Content-Length": None}}
    # Caddy 2.6 hides this header from its matchers.
    says_so = {"header": {"Transfer-Encoding": ["*"]}}
    return route(None, {"handler": "vars", "chunked": CHUNKED}) | {"match": [has_no_length, says_so]}


def is_generated() -> Json:
    """The request is for a name that OCX gives to apps and previews."""
    return {"header_regexp": {"Host": {"pattern": rf"(?i)^{addresses.generated_hosts()}\.?(?::.*)?$"}}}


def direct(name: str, trusted: list[str], version: tuple[int, ...], *, is_shared_host: bool) -> list[Json]:
    """The routes for a public app. `name` is that of its links."""
    files = file_exists(f"routes/{STATIC}/{name}", "{http.request.uri.path}" + static.MARK)
    types = [{"input": end, "outputs": [kind]} for end, kind in media_types.COMMON.items()]
    typed = {"source": "{http.request.uri.path.file.ext}", "mappings": types, "defaults": [media_types.HTML]}
    own = {"Content-Type": ["{media_type}"], "Cache-Control": ["no-cache"]}
    return [
        route(
            files | {"method": ["GET", "HEAD"]},
            {"handler": "map", "destinations": ["{media_type}"], **typed},
            {"handler": "headers", "response": {"set": own}},
            *_send_file("{http.matchers.file.absolute}"),
        ),
        route(
            file_exists(f"routes/{SERVICES}/{name}", "/*.sock"),
            _let_the_review_page_frame(),
            *_pass_on("{http.matchers.file.relative}", trusted, version, is_shared_host),
        ),
    ]


def asking(name: str, trusted: list[str], version: tuple[int, ...], *, is_shared_host: bool) -> list[Json]:
    """The handlers for any other request."""
    asked = {
        proxy_answers.ROUTE: [name],
        proxy_answers.METHOD: ["{http.request.method}"],
        proxy_answers.TARGET: ["{http.request.uri}"],
    }
    # Now, because the app's own response will take the place of the app host's in these placeholders.
    noted = route(None, {"handler": "vars", **{header: _TOLD(header) for header in _OURS}})
    copied = {"handler": "copy_response_headers", "exclude": [*_OURS, "Content-Length", "Date", "Server"]}
    file, status, socket = (
        "{http.vars." + each + "}" for each in (proxy_answers.FILE, proxy_answers.STATUS, proxy_answers.SOCKET)
    )

    def told(header: str | None, *handlers: Json) -> Json:
        match = {"match": {"headers": {header: ["*"]}}} if header else {}
        return match | {"routes": [noted, *_rules(), route(None, *handlers)]}

    return [
        _let_the_review_page_frame(),
        proxy_to(
            HOST_SOCKET,
            idle_seconds=60,
            rewrite={"method": "GET", "uri": "/.ocx/ask?"},
            headers={"request": {"set": asked, "delete": ["Connection", "Upgrade", "Expect"]}},
            load_balancing=retrying(10),
            handle_response=[
                told(proxy_answers.STATUS, copied, request_headers(delete=_CONDITIONS), *_send_file(file, status)),
                told(proxy_answers.FILE, copied, *_send_file(file)),
                told(proxy_answers.SOCKET, *_pass_on(f"/{socket}", trusted, version, is_shared_host)),
                told(None, response_headers(delete=_OURS), {"handler": "copy_response"}),
            ],
        ),
    ]


def _send_file(path: str, status: str = "") -> list[Json]:
    encode = {"handler": "encode", "encodings": {"gzip": {}, "zstd": {}}, "prefer": ["zstd", "gzip"]}
    encode["match"] = {"headers": {"Content-Type": [kind.removesuffix("*") + "*" for kind in media_types.COMPRESSED]}}
    send = {"handler": "file_server", "root": path, "canonical_uris": False} | (
        {"status_code": status} if status else {}
    )
    # A range counts bytes of the file as it is.
    compressed = route({"header": {"Accept-Encoding": ["*"], "Range": None}}, encode)
    return [{"handler": "rewrite", "uri": "/"}, subroute(compressed), send]


def _pass_on(socket: str, trusted: list[str], version: tuple[int, ...], is_shared_host: bool) -> list[Json]:
    ours = f"(?:^|;){proxy_answers.OWN_COOKIES}[^;]*"
    request: Json = {"replace": {"Cookie": replacements((ours, ""), (r"^[;\s]+", ""))}}
    request["set"] = {"X-Forwarded-Host": ["{http.request.hostport}"]}
    # Some servers would take a visitor's X_Forwarded_For for the proxy's X-Forwarded-For. The proxy answers Expect.
    # nginx compresses nothing for a request that has a Via.
    request["delete"] = ["*_*", "Expect", "Via", *([] if trusted else ["Forwarded", "X-Real-Ip"])]
    if addresses.public().scheme == "https":  # a client that claims TLS falsely harms only itself
        request["set"]["X-Forwarded-Proto"] = ["{http.request.header.X-Forwarded-Proto}"]
        request["replace"]["X-Forwarded-Proto"] = replacements(("^$", "{http.request.scheme}"))
    # Caddy 2.6 sends a WebSocket's handshake on as it is, so `guard_cookies` cannot mend that.
    forged = {"status_code": [101], "headers": {"Set-Cookie": ["ocx_*", "fossil-*", "=*"]}}
    refusal = page(HTTPStatus.BAD_GATEWAY, "The app tried to set a cookie of OCX's or Fossil's.")
    to_service = proxy_to(
        f"unix/routes/{SOCKETS}{socket}{{http.vars.chunked}}",
        idle_seconds=1,
        headers={"request": request},
        trusted_proxies=trusted,
        handle_response=[{"match": forged, "routes": [route(None, refusal)]}],
        **buffering(version),
    )
    # A browser posts again if an answer breaks off before its head. Exactly -1 would ignore a closed tab.
    # Other answers keep their head until the first bytes, from which Caddy tells a Content-Type that is missing.
    head_at_once = route({"method": ["POST", "PATCH"]}, to_service | {"flush_interval": "-1s"})
    return [*guard_cookies(is_shared_host), subroute(head_at_once), to_service]


def guard_cookies(is_shared_host: bool) -> list[Json]:
    """Caddy cannot take out one value of a header, so it empties it. Browsers ignore an empty Set-Cookie."""
    # With a Domain, a cookie would reach the other apps and previews.
    unshared = response_headers(replace={"Set-Cookie": replacements((r"(?i);\s*domain\s*=[^;]*", ""))})
    return [
        response_headers(replace={"Set-Cookie": replacements((f"^{proxy_answers.OWN_COOKIES}.*", ""))}),
        unshared if is_shared_host else subroute(route(is_generated(), unshared)),
    ]


def _rules() -> list[Json]:
    hidden = {"X-Robots-Tag": ["noindex, nofollow"]}
    framed = replacements(
        (r"(?i);\s*(samesite|secure|partitioned)\b[^;]*", ""), ("^(.+)$", "${1}" + proxy_answers.IN_A_FRAME)
    )
    visitor = {"Host": ["localhost"], "X-Ocx-Visitor": ["{http.vars." + proxy_answers.VISITOR + "}"]}
    handlers = {
        # A preview's address is its only lock.
        Rule.PREVIEW: [response_headers(set=hidden | {"Referrer-Policy": ["same-origin"]})],
        Rule.PRIVATE: [response_headers(set=hidden, add={"Cache-Control": ["private"]})],
        # Or the browser would drop them.
        Rule.FRAMED: [response_headers(replace={"Set-Cookie": framed})],
        Rule.OWN_PREVIEW: [
            request_headers(set=visitor),
            response_headers(set={"Content-Security-Policy": [_OWN_PREVIEWS_POLICY], "X-Frame-Options": ["DENY"]}),
        ],
    }
    return [route({"vars": {rule.value: ["yes"]}}, *each) for rule, each in handlers.items()]


def _let_the_review_page_frame() -> Json:
    """Browsers let frame-ancestors override X-Frame-Options, so every other site is still kept out."""
    here = site.load()
    allowed = " ".join(
        dict.fromkeys([addresses.public_origin() or here.url, here.url, f"http://localhost:{here.port}"])
    )
    option = "{http.response.header.X-Frame-Options}"
    return response_headers(
        require={"headers": {"X-Frame-Options": ["*"]}},
        add={"Content-Security-Policy": [f"frame-ancestors {allowed} ocx-was:{option}"]},
        replace={"Content-Security-Policy": replacements((r"(?i) ocx-was:deny$", ""), (r" ocx-was:.*", " 'self'"))},
    )
