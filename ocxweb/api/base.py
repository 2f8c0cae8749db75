"""What every view of the API shares: the token, the rate limit, JSON, and calling a tool."""

import hashlib
import json
from datetime import timedelta
from typing import Any, cast

from django.conf import settings
from django.contrib.auth.models import User
from django.utils import timezone
from rest_framework import authentication, exceptions, negotiation, renderers, throttling, views
from rest_framework.request import Request
from rest_framework.response import Response

from ocxweb.accounts import tokens
from ocxweb.accounts.callers import Caller
from ocxweb.errors import OcxError
from ocxweb.mirror import sync
from ocxweb.mirror.models import WriteKey
from ocxweb.tools import registry
from ocxweb.tools.doors import Json

_KEY_LIFE = timedelta(hours=24)


class BearerAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, tuple[Caller, int]]:
        try:
            caller, token = tokens.caller_of(request)
        except tokens.BadToken as error:
            raise exceptions.AuthenticationFailed(str(error)) from error
        return User(username=caller.login), (caller, token.pk)

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class _PerToken(throttling.SimpleRateThrottle):
    def get_rate(self) -> str:
        return f"{settings.CALLS_PER_MINUTE}/min"

    def get_cache_key(self, request: Request, view: views.APIView) -> str:
        return f"calls/{tokens.presented(request)}"


class _AlwaysJson(negotiation.DefaultContentNegotiation):
    def select_renderer(self, request: Request, offered: Any, format_suffix: str | None = None) -> Any:
        return offered[0], offered[0].media_type


class Door(views.APIView):
    authentication_classes = [BearerAuthentication]
    permission_classes = []
    throttle_classes = [_PerToken]
    renderer_classes = [renderers.JSONRenderer]
    content_negotiation_class = _AlwaysJson
    metadata_class = None

    @property
    def caller(self) -> Caller:
        return cast(tuple[Caller, int], self.request.auth)[0]

    def body(self) -> Any:
        """JSON, whatever the Content-Type says: curl's default is a form's."""
        request = self.request._request
        if "HTTP_TRANSFER_ENCODING" in request.META:  # Django would read a chunked body as empty
            raw = request.META["wsgi.input"].read(settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
        else:
            raw = request.body
        try:
            return json.loads(raw) if raw.strip() else {}
        except (ValueError, RecursionError) as error:
            raise OcxError(f"The body is not JSON ({error}). Send an object, such as {{}}.") from error

    def call(self, name: str, arguments: object, status: int = 200) -> Response:
        tool, key = registry.find(name), self.request.headers.get("Idempotency-Key", "").strip()
        return Response(
            self._once(tool, arguments, key) if key and tool.writes else tool.call(self.caller, arguments), status
        )

    def _once(self, tool: registry.Tool, arguments: object, key: str) -> Json:
        # A token's own, since another of its owner's may have narrower rights.
        digest = hashlib.sha256(f"{tokens.presented(self.request)}/{key}".encode(errors="replace")).hexdigest()
        asked = hashlib.sha256(json.dumps([tool.name, arguments], sort_keys=True).encode()).hexdigest()
        WriteKey.objects.filter(at__lt=timezone.now() - _KEY_LIFE).delete()
        row, _ = WriteKey.objects.get_or_create(digest=digest, defaults={"request": asked})
        if row.request != asked:
            raise OcxError("This Idempotency-Key was used for another request. Send a new key.")
        if row.answer is not None:
            return dict(row.answer)
        before = sync.write_key.set(digest)
        try:
            result = tool.call(self.caller, arguments)
        except OcxError:
            WriteKey.objects.filter(pk=digest, artifact="").delete()
            raise
        finally:
            sync.write_key.reset(before)
        WriteKey.objects.filter(pk=digest).update(answer=result)
        return result
