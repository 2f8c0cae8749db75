"""Sign-in for a private app, whose host never sees the dashboard's cookie.

The dashboard sends the visitor over with a ticket that lasts a minute. The app's host trades it for a pass, a cookie
that opens that one address and that the app is never shown. It lasts no longer than the dashboard's sign-in, and rights
are read afresh at each request.
"""

import hashlib
from http import HTTPStatus
from urllib.parse import parse_qs, urlencode, urlsplit
from wsgiref.types import WSGIEnvironment

from django.core import signing
from django.http import HttpRequest, parse_cookie
from django.urls import reverse

from core.accounts import backend, people, sessions
from core.accounts.people import Actor
from core.web.pages import public_url
from ocxlib.protocol.constants import Role

from .addresses import Address
from .host.http import Rejected, Response, redirect, target_of

IN_A_FRAME = "; SameSite=None; Secure; Partitioned"
_ENTER_PATH = "/.ocx/enter"
_TICKET_SECONDS, _PASS_SECONDS = 60, 12 * 3600


def admits(address: Address, actor: Actor) -> bool:
    return actor.sender.role != Role.STRANGER and (not address.preview or address.preview.opens_to(address.app, actor))


def sign_in_path(address: Address, path: str = "/") -> str:
    """The dashboard's page that sends a person on to this address."""
    to = address.preview.hash if address.preview else "domain" if address.own_domain else ""
    return (
        reverse("app-enter", args=[address.app.project_id, address.app.name])
        + "?"
        + urlencode({"to": to, "path": path})
    )


def ticket_url(address: Address, signed_in: HttpRequest, path: str) -> str:
    account = people.current(login := signed_in.user.get_username())
    holder = [login, backend.stamp(account)[:16] if account else "", sessions.name_of(signed_in.session)]
    ticket = signing.dumps(holder, salt=_salt(address, "ticket"))
    return f"{address.origin}{_ENTER_PATH}?{urlencode({'ticket': ticket, 'path': path})}"


def check_access(address: Address, request: WSGIEnvironment) -> Response | None:
    """What to answer in the app's place, or nothing if the visitor may pass."""
    name = "ocx_pass_" + hashlib.sha256(_salt(address, "").encode()).hexdigest()[:12]
    if request["PATH_INFO"] == _ENTER_PATH:
        return _exchange_ticket(address, request, name)
    holder = _read(parse_cookie(request.get("HTTP_COOKIE", "")).get(name, ""), _salt(address, "pass"), _PASS_SECONDS)
    account = people.current(holder[0]) if holder else None
    if not holder or not account or backend.stamp(account)[:16] != holder[1]:
        if request.get("HTTP_SEC_FETCH_DEST") == "iframe" or request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            raise Rejected(HTTPStatus.FORBIDDEN, "This needs a sign-in. Open it in a tab of its own.")
        return redirect(public_url() + sign_in_path(address, target_of(request)))
    if not admits(address, people.actor(address.app.project, account.login)):
        raise Rejected(HTTPStatus.FORBIDDEN, f"{account.login} may not see this. Ask an admin of the project.")
    # Another app or a preview may be on the same site, and a browser would send the pass with its forms.
    foreign = request.get("HTTP_SEC_FETCH_SITE", "").endswith("-site")
    foreign |= urlsplit(request.get("HTTP_ORIGIN", "")).netloc.lower() not in ("", request["HTTP_HOST"].lower())
    if foreign and request["REQUEST_METHOD"] not in ("GET", "HEAD"):
        raise Rejected(HTTPStatus.FORBIDDEN, "This app is private, and takes no request from another site's page.")
    request["ocx.visitor"] = account.login
    return None


def _exchange_ticket(address: Address, request: WSGIEnvironment, name: str) -> Response:
    query = {key: values[0] for key, values in parse_qs(request.get("QUERY_STRING", "")).items()}
    path, origin = query.get("path", "").encode("ascii", "ignore").decode().removeprefix("/"), address.origin
    if "ticket" not in query:  # the second step, which keeps a browser that dropped the pass from going in circles
        if name not in parse_cookie(request.get("HTTP_COOKIE", "")):
            raise Rejected(
                HTTPStatus.FORBIDDEN, "This needs a cookie, which was not kept. Open it in a tab of its own."
            )
        return redirect(origin + target_of({"RAW_URI": f"/{path}"}))
    holder = _read(query["ticket"], _salt(address, "ticket"), _TICKET_SECONDS)
    if not holder:
        raise Rejected(HTTPStatus.FORBIDDEN, "This link has expired. Open the app's address again.")
    framed = request.get("HTTP_SEC_FETCH_DEST") == "iframe"  # only a secure context sends this header
    flags = IN_A_FRAME if framed else "; SameSite=Lax" + "; Secure" * origin.startswith("https")
    cookie = f"{name}={signing.dumps(holder, salt=_salt(address, 'pass'))}; Path=/; HttpOnly{flags}"
    return redirect(f"{origin}{_ENTER_PATH}?{urlencode({'path': path})}", ("Set-Cookie", cookie))


def _salt(address: Address, use: str) -> str:
    return f"ocx.{use}/{address.app.project_id}/{address.app.name}/{address.preview.hash if address.preview else ''}"


def _read(signed: str, salt: str, seconds: int) -> list[str] | None:
    """The holder's login, password stamp and sign-in, as long as that sign-in lasts."""
    try:
        login, stamp, sign_in = signing.loads(signed, salt=salt, max_age=seconds)
    except (signing.BadSignature, ValueError):
        return None
    return [login, stamp, sign_in] if sessions.lasts(sign_in) else None
