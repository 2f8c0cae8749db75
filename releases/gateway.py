"""Hands each request for an app or a preview to its release, and everything else to Django."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.conf import settings
from django.db import DatabaseError, close_old_connections
from django.http.request import split_domain_port

from core.accounts import people
from core.web.pages import public_url
from ocxlib import site
from ocxlib.errors import OcxError
from ocxlib.fossil import ext

from . import addresses, controller, private_auth, rollout
from .addresses import Address
from .host.http import Rejected, Response, redirect, target_of
from .host.pool import pool
from .models import App

# Cookies ignore ports, so a browser may send these to an app on the same host name.
_NOT_FOR_APPS = ("ocx_", "fossil-")
_FOR_MACHINES = ("/node/v1/", "/healthz", "/metrics")
"""These use no cookie, and so answer under any name that reaches the server."""


def host(django: WSGIApplication) -> WSGIApplication:
    controller.start()
    return Gateway(django)


class Gateway:
    def __init__(self, django: WSGIApplication) -> None:
        self._django = django

    def __call__(self, request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        name, port = split_domain_port(request.get("HTTP_HOST", ""))[0], int(request["SERVER_PORT"] or 0)
        if name in settings.ALLOWED_HOSTS and port not in site.app_ports():
            return self._django(request, start_response)
        try:
            if request["PATH_INFO"].startswith(_FOR_MACHINES) and name != ext.HOST and _is_no_app(name, port):
                return self._django(request | {"HTTP_HOST": "localhost"}, start_response)
            project, relayed = (ext.unwrap(request) if name == ext.HOST else None) or ("", {})
            if ext.script_of(relayed) == ext.OWN_SCRIPT:
                return self._django(ext.for_django(project, relayed), start_response)
            response = _from_fossil(project, relayed) if name == ext.HOST else _direct(request, name, port)
        except Rejected as rejected:
            response = rejected.response
        except (OcxError, DatabaseError):
            response = Rejected(HTTPStatus.SERVICE_UNAVAILABLE, "OCX cannot serve this now. Run `ocx doctor`.").response
        finally:
            close_old_connections()
        if request["REQUEST_METHOD"] == "HEAD" or response.status in (204, 304):
            response.body = ()
        try:
            start_response(response.status_line, response.without("server", "date"))
        except Exception:
            response.close()
            raise
        return response


def _is_no_app(name: str, port: int) -> bool:
    return port not in site.app_ports() and not (name and addresses.locate(name, port))


def _direct(request: WSGIEnvironment, name: str, port: int) -> Response:
    address = addresses.locate(name, port) if name else None
    if not address:
        raise Rejected(HTTPStatus.NOT_FOUND, "No app or preview has this address. The dashboard lists them.")
    try:
        response = (private_auth.check_access(address, request) if address.needs_sign_in else None) or _serve(
            address, request
        )
    except Rejected as rejected:
        response = rejected.response
    if address.preview or address.needs_sign_in:
        response.headers = [*response.without("x-robots-tag"), ("X-Robots-Tag", "noindex, nofollow")]
    if address.preview:
        # Its address is its only lock.
        response.headers = [*response.without("referrer-policy"), ("Referrer-Policy", "same-origin")]
    _let_the_review_page_frame(response)
    return response


def _from_fossil(project: str, request: WSGIEnvironment) -> Response:
    name = ext.script_of(request)
    app = App.named(project, name.removesuffix("-next"))
    if not app or not app.rules.ext:
        raise Rejected(HTTPStatus.NOT_FOUND, "This project has no app under that name.")
    actor = people.actor(app.project, ext.login_of(request))
    address, wants_next = Address(app), name != app.name
    if (app.rules.private and not private_auth.admits(address, actor)) or (wants_next and not app.shows_to(actor)):
        raise Rejected(HTTPStatus.FORBIDDEN, "Sign in to Fossil with an account that may see this.")
    if wants_next:
        if not (release := app.next):
            raise Rejected(HTTPStatus.NOT_FOUND, "No release is staged. Stage one in the dashboard.")
        return redirect(
            Address(app, release).origin
            + target_of(request | {"SCRIPT_NAME": "", "PATH_INFO": request["PATH_INFO"] or "/"})
        )
    variables = {"FOSSIL_USER": ""} | {key: value for key, value in request.items() if key.startswith("FOSSIL_")}
    return _serve(address, request | {"ocx.variables": variables}, kinds=("cgi",))


def _serve(address: Address, request: WSGIEnvironment, kinds: tuple[str, ...] = ()) -> Response:
    release = address.preview or rollout.serving(address.app)
    spec = release.spec(address.app, preview=bool(address.preview)) if release else None
    is_servable = release and (address.preview or release.kind.is_hosted)
    if not release or not spec or not is_servable or (kinds and spec.settings.serve not in kinds):
        raise Rejected(
            HTTPStatus.NOT_FOUND, "No release is accepted for this address yet. Accept one in the dashboard."
        )
    if spec.preview and not release.is_stored:
        raise Rejected(HTTPStatus.GONE, "This preview was cleaned up. Stage its check-in again.")
    cookies = [each.strip() for each in request.pop("HTTP_COOKIE", "").split(";")]
    if theirs := [each for each in cookies if each and not each.startswith(_NOT_FOR_APPS)]:
        request["HTTP_COOKIE"] = "; ".join(theirs)
    close_old_connections()  # a slow app must not hold one of PostgreSQL's
    response = pool.respond(spec, request)
    own = [value for name, value in response.headers if name.lower() == "set-cookie"]
    own = [each for each in own if not each.lstrip("= \t").startswith(_NOT_FOR_APPS)]
    if not address.own_domain:  # it would reach the other apps and previews
        own = [re.sub(r"(?i);\s*domain\s*=[^;]*", "", each) for each in own]
    if address.preview and request.get("HTTP_SEC_FETCH_DEST") == "iframe":  # or the review page's frame would drop them
        own = [
            re.sub(r"(?i);\s*(samesite|secure|partitioned)\b[^;]*", "", each) + private_auth.IN_A_FRAME for each in own
        ]
    response.headers = [*response.without("set-cookie"), *(("Set-Cookie", each) for each in own)]
    if address.needs_sign_in:
        response.headers.append(("Cache-Control", "private"))
    return response


def _let_the_review_page_frame(response: Response) -> None:
    """Browsers let frame-ancestors override X-Frame-Options, so every other site is still kept out."""
    if option := response.header("x-frame-options").lower():
        allowed = [
            public_url(),
            site.load().url,
            f"http://localhost:{site.load().port}",
            *["'self'"] * (option != "deny"),
        ]
        response.headers.append(("Content-Security-Policy", f"frame-ancestors {' '.join(dict.fromkeys(allowed))}"))
