"""Sign a browser in to each Fossil that OCX serves, and out again.

Cookies ignore ports, so the dashboard sets Fossil's own. If Fossil has another host name, the browser fetches them
there with a ticket. One more cookie tells ocxlib/fossil/http_server.py that the browser is signed in here. That then
sends Fossil's Login to `resume`, for a cookie that is missing or has ended, and lets its Logout end the sign-in here.
"""

import logging
import secrets
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import parse_qs, urljoin, urlsplit

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from core.mirror.models import Project
from core.web.pages import public_url
from ocxlib import paths, site
from ocxlib.errors import Corrupt, OcxError
from ocxlib.fossil import http_server, user_edits

from . import links

PROOF = "fossil_proof"

log = logging.getLogger(__name__)


def _served(login: str) -> list[links.Account]:
    names = {project.name for project in site.load().served_here}
    return [account for account in links.linked(login) if account.project.name in names]


def _cookies(request: HttpRequest) -> Iterator[tuple[str, str, str]]:
    """Each one's name, value and path."""
    yield http_server.SIGNED_IN, request.session.setdefault(PROOF, secrets.token_hex(16)), "/"
    for account in _served(request.user.get_username()):
        try:
            with account.project.open() as repository:
                if account.user.enabled and not account.project.held_up:
                    value = user_edits.sign_in(repository, account.user, settings.SESSION_COOKIE_AGE)
                    path = "" if repository.setting("login-group-code") else urlsplit(account.project.url).path
                    yield user_edits.cookie_name(repository), value, path or "/"
        except (OcxError, Corrupt) as error:  # the dashboard must still open
            log.warning("%s was not signed in to Fossil: %s", account.user.login, error)


def start(request: HttpRequest, to: str, *, asked: bool = False) -> HttpResponse:
    """A redirect that leaves the browser signed in to Fossil as it is here. `asked` is for `resume`."""
    if not site.load().served_here:
        return HttpResponseRedirect(to)
    fossil = urlsplit(settings.PUBLIC_FOSSIL_URL)
    is_elsewhere = fossil.hostname not in (None, urlsplit(request.build_absolute_uri("/")).hostname)
    # Fossil's server makes this folder. It stays the installed version through an upgrade, and may take no ticket.
    if is_elsewhere and not (paths.inside("fossil") / http_server.TICKETS).exists():
        return HttpResponseRedirect(to)
    response = HttpResponseRedirect(request.build_absolute_uri(to) if is_elsewhere else to)
    cookies = [(*each, settings.SESSION_COOKIE_AGE) for each in _cookies(request)] if request.user.is_active else []
    if asked:  # Fossil also sends a person who lacks a capability to its Login, which must not go in circles
        cookies.append((http_server.JUST_ASKED, "1", "/", 10))
    is_secure = fossil.scheme == "https" if is_elsewhere else settings.SESSION_COOKIE_SECURE
    for name, value, path, seconds in cookies:
        response.set_cookie(name, value, seconds, path=path, secure=is_secure, httponly=True, samesite="Lax")
    if not request.user.is_active:
        response.delete_cookie(http_server.SIGNED_IN)
    paths.write_privately(paths.inside("fossil") / http_server.DASHBOARD_URL, public_url())
    return HttpResponseRedirect(_ticket_url(response)) if is_elsewhere else response


def _ticket_url(response: HttpResponse) -> str:
    folder, ticket = paths.inside(f"fossil/{http_server.TICKETS}"), secrets.token_hex(32)
    with suppress(FileNotFoundError):  # one was used meanwhile
        paths.prune(folder.iterdir(), http_server.TICKET_SECONDS, 1 << 30)
    head = ["HTTP/1.0 302 Found", f"Location: {response['Location']}", "Cache-Control: no-store"]
    paths.write_privately(folder / ticket, "\r\n".join([*head, response.cookies.output(), "", ""]))
    return f"{settings.PUBLIC_FOSSIL_URL}{http_server.TICKET_PATH}{ticket}"


def resume(request: HttpRequest, login_page: str) -> HttpResponse:
    """`login_page` is the path and query of Fossil's Login, which is where someone without an account there returns."""
    served = [Project(name=each.name) for each in site.load().served_here]
    path, _, query = login_page.partition("?")
    top = served[0].url if served else ""
    folder = path.removesuffix("/login")
    project = next((each for each in served if folder in (each.url.removeprefix(top), f"/{each.name}")), None)
    if not served or not path.startswith("/"):
        raise OcxError("That is no page of a Fossil that OCX serves. Open Fossil from the dashboard.")
    to = top + login_page
    if any(each.project == project and each.user.enabled for each in _served(request.user.get_username())):
        wanted = ""
        with suppress(ValueError):
            wanted = urljoin(to, parse_qs(query).get("g", ["./"])[0])
        to = wanted if wanted.startswith(f"{top}/") else f"{top}{folder}/"
    return start(request, to, asked=True)


def end(login: str) -> None:
    """In all their browsers, as Fossil's own Logout does. Those that are still signed in here `resume`."""
    for account in _served(login):
        with account.project.open() as repository:
            user_edits.sign_out(repository, account.user)
