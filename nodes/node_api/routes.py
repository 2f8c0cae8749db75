"""How a call reaches the node API: who may make it, and how a failure is answered."""

from collections.abc import Callable
from typing import TypeVar

from django.conf import settings
from django.db import DataError, OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern, path
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_http_methods
from pydantic import ValidationError

from core.accounts import tokens
from nodes import hot_queries, registry, wire
from nodes.models import NodeStatus
from ocxlib import archives, disks
from ocxlib.errors import Corrupt, NotAllowed, OcxError
from ocxlib.logs import about
from runs import leases, trials

from . import trial_views

Body = TypeVar("Body", bound=wire.Wire)
Answer = TypeVar("Answer", bound=wire.Wire | None)
Handler = Callable[[str, Body], Answer]

_LARGEST_BODY = 128 << 20
_UNKNOWN = (
    "The server does not know this token: the node was removed or has a newer one, OCX_TOKEN is a person's, or "
    "OCX_JOIN_TOKEN differs. Use the newest, or make one with `ocx node add NAME`."
)
urlpatterns: list[URLPattern] = []


def _node_of(request: HttpRequest) -> str | None:
    digest = tokens.presented(request, any_scheme=True)
    name, revision = next(iter(hot_queries.token_holder(digest)), (None, ""))
    if name and (said := request.headers.get("OCX-Node", revision)[:20]) != revision:
        NodeStatus.objects.filter(digest=digest).update(revision=said)
    return name


def _is_turned_away(node: str, call: str, request: HttpRequest) -> bool:
    """A node of another revision gets no run. It may still end those that it has, and follow."""
    if request.headers.get("OCX-Node", wire.REVISION) == wire.REVISION:
        return False
    return call in ("claim", "join") or not ("OCX-Follows" in request.headers or leases.holds_any(node))


def claim_of(node: str, lease_id: wire.LeaseId) -> leases.Claim:
    return leases.Claim(node, lease_id.project, lease_id.run, lease_id.claim)


def holds_join_token(request: HttpRequest) -> str | None:
    fits = settings.JOIN_TOKEN and constant_time_compare(tokens.presented(request), tokens.digest(settings.JOIN_TOKEN))
    return "joiner" if fits else None


def add_route(
    name: str,
    handle: Callable[..., wire.Wire | HttpResponseBase | None],
    *,
    address: str = "",
    method: str = "POST",
    caller: Callable[[HttpRequest], str | None] = _node_of,
) -> None:
    @require_http_methods([method])
    def view(request: HttpRequest, **named: str) -> HttpResponseBase:
        try:
            if not (node := caller(request)):
                return _plain(_UNKNOWN, 401)
            if _is_turned_away(node, name, request):
                return _plain(registry.OUTDATED, 409)
            answer = handle(node, request, **named)
        except ValidationError as error:
            return _plain(f"The request is not valid: {error.errors()[0]['msg']}.", 400)
        except DataError:  # PostgreSQL refuses what SQLite would only fail to find
            return _plain("The request holds a character or a number that cannot be stored.", 400)
        except OcxError as error:
            statuses = {leases.Gone: 410, archives.NoRoom: 413, NotAllowed: 403}
            return _plain(str(error), statuses.get(type(error), 503))
        except (OperationalError, OSError, Corrupt) as error:  # the node tries again, several times a second
            fails = "disk is full" if disks.is_cause_of(error) else "disk or database fails"
            return _plain(f"The server's {fails} ({error}). Fix that on the server.", 503)
        if isinstance(answer, HttpResponseBase):
            return answer
        return HttpResponse(answer.model_dump_json() if answer else "null", content_type="application/json")

    urlpatterns.append(path(address or name, view, name=f"node-api-{name}"))


def route(shape: type[Body]) -> Callable[[Handler[Body, Answer]], Handler[Body, Answer]]:
    def register(handler: Handler[Body, Answer]) -> Handler[Body, Answer]:
        def handle(node: str, request: HttpRequest) -> wire.Wire | None:
            body = shape.model_validate_json(request.read(_LARGEST_BODY))
            lease_id = getattr(body, "lease_id", body)
            with about(getattr(lease_id, "run", "")):
                if isinstance(lease_id, wire.LeaseId) and lease_id.run == trials.ID:
                    return trial_views.answer(node, lease_id, body)
                if isinstance(body, wire.Result | wire.Abandon) or (isinstance(body, wire.Output) and body.is_over):
                    with leases.reporting(claim_of(node, body.lease_id)):
                        return handler(node, body)
                return handler(node, body)

        add_route(handler.__name__, handle)
        return handler

    return register


def _plain(text: str, status: int) -> HttpResponse:
    return HttpResponse(text, status=status, content_type="text/plain; charset=utf-8")
