"""What every view of the API shares: the token, the rate limit, JSON, and calling a tool."""

import json
from dataclasses import replace
from typing import Any, cast

from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import RequestDataTooBig
from rest_framework import authentication, exceptions, negotiation, renderers, views
from rest_framework.request import Request
from rest_framework.response import Response

from core.accounts import tokens
from core.accounts.callers import Caller
from core.mirror import lookup
from core.tools import registry
from core.tools.idempotency import call_once
from core.web.pages import body_of
from ocxlib import checkouts
from ocxlib.errors import OcxError
from ocxlib.protocol.strict_json import storable

from . import rate_limit


class BearerAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, tuple[Caller, int]]:
        try:
            caller, token = tokens.caller_of(tokens.presented(request))
        except tokens.BadToken as error:
            raise exceptions.AuthenticationFailed(str(error)) from error
        caller = replace(caller, checkout=request.headers.get(checkouts.HEADER, ""))
        return User(username=caller.login), (caller, token.pk)

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class _AlwaysJson(negotiation.DefaultContentNegotiation):
    def select_renderer(self, request: Request, offered: Any, format_suffix: str | None = None) -> Any:
        return offered[0], offered[0].media_type


class ApiView(views.APIView):
    authentication_classes = [BearerAuthentication]
    permission_classes = []
    throttle_classes = [rate_limit.PerToken]
    renderer_classes = [renderers.JSONRenderer]
    content_negotiation_class = _AlwaysJson
    metadata_class = None

    @property
    def caller(self) -> Caller:
        return cast(tuple[Caller, int], self.request.auth)[0]

    def body(self) -> Any:
        """JSON, whatever the Content-Type says: curl's default is a form's."""
        raw = body_of(self.request._request, settings.DATA_UPLOAD_MAX_MEMORY_SIZE + 1)
        if len(raw) > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
            raise RequestDataTooBig
        try:
            return json.loads(raw) if raw.strip() else {}
        except (ValueError, RecursionError) as error:
            raise OcxError(f"The body is not JSON ({error}). Send an object, such as {{}}.") from error

    def arguments(self, **from_path: str) -> object:
        """A tool's, from the body. The query may name the project, as it does for a list."""
        body, query = self.body(), self.request.query_params
        if unknown := sorted(query.keys() - {"project"}):
            raise OcxError(f'"{storable(unknown[0][:80])}" does not belong in the query. Put it in the JSON body.')
        if not isinstance(body, dict):
            return body
        if query and isinstance(named := body.get("project") or "", str):
            body["project"] = lookup.one_project([named, *map(storable, query.getlist("project"))], [])
        return body | from_path

    def call(self, name: str, arguments: object, status: int = 200) -> Response:
        tool, key = registry.find(name), self.request.headers.get("Idempotency-Key", "").strip()
        # A token's own key, since another of its owner's may have narrower rights.
        return Response(
            call_once(tool, self.caller, arguments, key and f"{tokens.presented(self.request)}/{key}"), status
        )
