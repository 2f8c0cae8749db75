"""Inside OCX's own preview no one signs in. The server in front of it says who is looking."""

from collections.abc import Callable
from urllib.parse import unquote

from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse

from .preview import VISITOR_HEADER

Handler = Callable[[HttpRequest], HttpResponse]


def as_visitor(get_response: Handler) -> Handler:
    def respond(request: HttpRequest) -> HttpResponse:
        if login := unquote(request.META.get(VISITOR_HEADER, "")):
            request.user = User.objects.get_or_create(username=login)[0]
        return get_response(request)

    return respond
