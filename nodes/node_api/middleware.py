"""A node has no session, form or page, so its calls skip the middleware that serves those."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase
from django.urls import is_valid_path

Handler = Callable[[HttpRequest], HttpResponseBase]


def straight_to_view(get_response: Handler) -> Handler:
    def respond(request: HttpRequest) -> HttpResponseBase:
        if request.path_info.startswith("/node/v1/") and (match := is_valid_path(request.path_info)):
            answer: HttpResponseBase = match.func(request, **match.kwargs)
            answer.headers.setdefault("Cache-Control", "no-store")
            return answer
        return get_response(request)

    return respond
