from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, JsonResponse

from ocxweb.errors import OcxError

from .pages import status_of
from .views import problem

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


class PageMiddleware:
    """Adds the headers that every page needs, and shows expected failures in their own words."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self.get_response(request)
        response.headers.setdefault("Content-Security-Policy", _POLICY)
        # Also keeps a browser's Back from showing a poll's fragment in place of its page.
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, OcxError):
            return None
        if request.path.startswith("/api/"):
            return JsonResponse({"detail": str(error)}, status=status_of(error))
        return problem(request, "That did not work", str(error), status_of(error))
