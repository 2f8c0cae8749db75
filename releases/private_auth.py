"""Sign-in for a private app, whose host never sees the dashboard's cookie.

The dashboard sends the visitor over with a ticket that lasts a minute. The app's host trades it for a pass, a cookie
that opens that one address and that the app is never shown. It lasts no longer than the dashboard's sign-in, and rights
are read afresh at each request.
"""

import hashlib
from contextlib import nullcontext
from http import HTTPStatus
from urllib.parse import parse_qs, urlencode

from django.core import signing
from django.http import HttpRequest, parse_cookie
from django.urls import reverse

from core.accounts import backend, people, sessions
from core.accounts.people import Actor
from core.mirror.models import Project
from core.web.pages import public_url
from ocxlib.protocol.constants import Role

from .addresses import Address
from .host.access_messages import Question, Verdict
from .host.proxy_answers import IN_A_FRAME, Answer, Rejected, redirect
from .models import App

_ENTER_PATH = "/.ocx/enter"
_TICKET_SECONDS, _PASS_SECONDS = 60, 12 * 3600


def admits(address: Address, actor: Actor) -> bool:
    return actor.sender.role != Role.STRANGER and (not address.preview or address.preview.opens_to(address.app, actor))


def sign_in_path(address: Address, path: str = "/") -> str:
    """The dashboard's page that sends a person on to this address."""
    query = urlencode({"to": address.to, "path": path})
    return reverse("app-enter", args=[address.app.project_id, address.app.name]) + f"?{query}"


def ticket_url(address: Address, signed_in: HttpRequest, path: str) -> str:
    account = people.current(login := signed_in.user.get_username())
    holder = [login, backend.stamp(account)[:16] if account else "", sessions.name_of(signed_in.session)]
    ticket = signing.dumps(holder, salt=_salt(address, "ticket"))
    return f"{address.origin}{_ENTER_PATH}?{urlencode({'ticket': ticket, 'path': path})}"


def decide(question: Question) -> Verdict:
    """For the app host. Raises Rebuilding."""
    project = Project.named(question.project)
    with project.whole() if project else nullcontext():
        return _decide(question)


def _decide(question: Question) -> Verdict:
    app = App.named(question.project, question.app)
    address = app and Address.named(app, question.to)
    try:
        if not address:
            raise Rejected(HTTPStatus.NOT_FOUND, "No app or preview has this address. The dashboard lists them.")
        return _by_pass(address, question) if question.fossil_login is None else _by_fossil(address.app, question)
    except Rejected as rejected:
        return Verdict(answer=rejected.answer)


def _by_fossil(app: App, question: Question) -> Verdict:
    actor = people.actor(app.project, question.fossil_login or "")
    if (app.rules.private and not admits(Address(app), actor)) or (question.wants_next and not app.shows_to(actor)):
        raise Rejected(HTTPStatus.FORBIDDEN, "Sign in to Fossil with an account that may see this.")
    if not question.wants_next:
        return Verdict(visitor=actor.login)
    if not (release := app.next):
        raise Rejected(HTTPStatus.NOT_FOUND, "No release is staged. Stage one in the dashboard.")
    return Verdict(answer=redirect(Address(app, release).origin + question.target))


def _by_pass(address: Address, question: Question) -> Verdict:
    name = "ocx_pass_" + hashlib.sha256(_salt(address, "").encode()).hexdigest()[:12]
    if question.target.partition("?")[0] == _ENTER_PATH:
        return Verdict(answer=_exchange_ticket(address, question, name))
    holder = _read(parse_cookie(question.passes).get(name, ""), _salt(address, "pass"), _PASS_SECONDS)
    account = people.current(holder[0]) if holder else None
    if not holder or not account or backend.stamp(account)[:16] != holder[1]:
        if question.is_framed or question.method not in ("GET", "HEAD"):
            raise Rejected(HTTPStatus.FORBIDDEN, "This needs a sign-in. Open it in a tab of its own.")
        return Verdict(answer=redirect(public_url() + sign_in_path(address, question.target)))
    if not admits(address, people.actor(address.app.project, account.login)):
        raise Rejected(HTTPStatus.FORBIDDEN, f"{account.login} may not see this. Ask an admin of the project.")
    return Verdict(visitor=account.login)


def _exchange_ticket(address: Address, question: Question, name: str) -> Answer:
    query = {key: values[0] for key, values in parse_qs(question.target.partition("?")[2]).items()}
    path, origin = query.get("path", "").removeprefix("/"), address.origin
    if "ticket" not in query:  # the second step, which keeps a browser that dropped the pass from going in circles
        if name not in parse_cookie(question.passes):
            raise Rejected(
                HTTPStatus.FORBIDDEN, "This needs a cookie, which was not kept. Open it in a tab of its own."
            )
        return redirect(f"{origin}/{path}")
    holder = _read(query["ticket"], _salt(address, "ticket"), _TICKET_SECONDS)
    if not holder:
        raise Rejected(HTTPStatus.FORBIDDEN, "This link has expired. Open the app's address again.")
    flags = IN_A_FRAME if question.is_framed else "; SameSite=Lax" + "; Secure" * origin.startswith("https")
    cookie = f"{name}={signing.dumps(holder, salt=_salt(address, 'pass'))}; Path=/; HttpOnly{flags}"
    return redirect(f"{origin}{_ENTER_PATH}?{urlencode({'path': path})}", ("Set-Cookie", cookie))


def _salt(address: Address, use: str) -> str:
    return f"ocx.{use}/{address.app.project_id}/{address.app.name}/{address.to if address.preview else ''}"


def _read(signed: str, salt: str, seconds: int) -> list[str] | None:
    """The holder's login, password stamp and sign-in, as long as that sign-in lasts."""
    try:
        login, stamp, sign_in = signing.loads(signed, salt=salt, max_age=seconds)
    except (signing.BadSignature, ValueError):
        return None
    return [login, stamp, sign_in] if sessions.lasts(sign_in) else None
