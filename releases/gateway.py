"""The web process's way in. It sorts out Fossil's /ext and the app host's questions, and gives Django the rest."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.db import OperationalError, close_old_connections

from ocxlib.errors import Busy, Corrupt
from ocxlib.fossil import ext

from . import controller, private_auth
from .host import access_messages


def host(django: WSGIApplication) -> WSGIApplication:
    controller.start()

    def gateway(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if request.get("HTTP_HOST") == access_messages.HOST:
            return _decide(request, start_response)
        # The proxy has added its own peer at the end.
        earlier, _, request["REMOTE_ADDR"] = request.get("HTTP_X_FORWARDED_FOR", "").rpartition(", ")
        request["HTTP_X_FORWARDED_FOR"] = earlier
        if request.get("HTTP_HOST") != ext.HOST:
            return django(request, start_response)
        if relayed := ext.for_django(request):
            return django(relayed, start_response)
        start_response("404 Not Found", [("Content-Length", "0")])
        return []

    return gateway


def _decide(request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    try:
        verdict = private_auth.decide(access_messages.Question.model_validate_json(request["wsgi.input"].read()))
    except (Busy, Corrupt, OperationalError):  # the app host then goes by what it was told lately
        start_response("503 Service Unavailable", [("Content-Length", "0")])
        return []
    finally:
        close_old_connections()
    content = verdict.model_dump_json().encode()
    start_response("200 OK", [("Content-Type", "application/json"), ("Content-Length", str(len(content)))])
    return [content]
