from collections.abc import Callable
from contextlib import suppress

from django.contrib.auth import SESSION_KEY
from django.db import DataError
from django.http import HttpRequest, HttpResponse

from ocxlib import events
from ocxlib.errors import Corrupt, OcxError, Unreadable, expected, status_of

from .views import outage, problem

_POLICY = dict.fromkeys(("script-src", "style-src", "img-src", "connect-src", "form-action"), "'self'")
_POLICY |= dict.fromkeys(("default-src", "base-uri", "frame-ancestors"), "'none'")


def _policy(changes: dict[str, str]) -> str:
    return "; ".join(f"{directive} {sources}" for directive, sources in (_POLICY | changes).items())


def allow(response: HttpResponse, directives: dict[str, str]) -> HttpResponse:
    """Widens this page's Content-Security-Policy."""
    response["Content-Security-Policy"] = _policy(directives)
    return response


class PageMiddleware:
    """Adds the headers that every page needs, and shows expected failures in their own words."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        is_persons_form = False
        with suppress(OcxError, Corrupt):  # the view meets it too, and there it is shown
            is_persons_form = request.method == "POST" and bool(request.COOKIES) and request.user.is_authenticated
        response = self.get_response(request)
        response.headers.setdefault("Content-Security-Policy", _policy({}))
        # Also keeps a browser's Back from showing a fragment in place of its page.
        response.headers.setdefault("Cache-Control", "no-store")
        # A form may change what is not in Fossil, or end the sign-in that other tabs use.
        if is_persons_form and response.status_code < 400:
            events.publish(events.EVERYTHING)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if page := outage(error):
            return page
        if isinstance(error, DataError):  # PostgreSQL refuses what SQLite would only fail to find
            error = OcxError("The request holds a character or a number that cannot be stored. Correct it.")
        if isinstance(error := expected(error), Unreadable) and SESSION_KEY not in request.session:
            error = Unreadable(Unreadable.FOR_VISITORS)
        if not isinstance(error, OcxError):
            return None
        return problem(
            request, "Not found" if status_of(error) == 404 else "That did not work", str(error), status_of(error)
        )
