"""Bearer tokens. Only their digests are stored."""

import base64
import hashlib
import secrets
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db import OperationalError
from django.http import HttpRequest
from django.utils import timezone

from ocxlib.errors import OcxError
from ocxlib.fossil import users

from . import people
from .callers import Caller
from .models import Token

DAYS = 90
EITHER = "A read-only token cannot write to the memory. Choose one of the two."
_NAME_CHARACTERS = 80


class BadToken(OcxError):
    pass


def mint(prefix: str) -> tuple[str, str]:
    """A new token and its digest."""
    token = f"{prefix}_{secrets.token_urlsafe(32)}"
    return token, digest(token)


def presented(request: HttpRequest, *, any_scheme: bool = False) -> str:
    """The digest of the request's token, or nothing. Fossil's client and git send one only by basic authentication."""
    scheme, _, given = request.META.get("HTTP_AUTHORIZATION", "").strip().partition(" ")
    token = given.strip() if any_scheme or scheme.lower() == "bearer" else ""
    if any_scheme and scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(given).decode().partition(":")
            token = password.strip() or user.strip()
    return token and digest(token)


def issue(login: str, **limits: Any) -> str:
    token, stored = mint("ocx")
    admit(stored, login, **limits)
    return token


def admit(stored: str, login: str, *, name: str = "", days: int = DAYS, project: str = "", **switches: bool) -> None:
    """`stored` is the token's digest. The switches are `read_only`, `local` and `memory_write`."""
    if switches.get("read_only") and switches.get("memory_write"):
        raise OcxError(EITHER)
    if len(name := " ".join(name.split())) > _NAME_CHARACTERS:
        raise OcxError(f"A token's name may have {_NAME_CHARACTERS} characters. Shorten it.")
    owner = people.named(login)
    Token.objects.create(
        digest=stored,
        login=owner.login,
        uid=owner.uid,
        name=name,
        project=Caller(owner.login).actor(project).project.name if project else "",
        expires=timezone.now() + timedelta(days=days),
        **switches,
    )


def caller_of(given: str) -> tuple[Caller, Token]:
    """`given` is what was `presented`."""
    token, now = Token.objects.filter(digest=given).first(), timezone.now()
    if token and token.has_expired:
        raise BadToken("This token has expired. Make a new one under Settings in the dashboard.")
    owner = token and people.current(token.login)
    if not token or not owner or token.uid not in (None, owner.uid):
        cause = "This token is unknown here, or was revoked. " * bool(given)
        raise BadToken(f"{cause}Send `Authorization: Bearer TOKEN`, with one from the dashboard's Settings.")
    if not token.last_used or now - token.last_used > timedelta(minutes=1):
        with suppress(OperationalError):  # reading goes on while the disk is full, or the database is read-only
            Token.objects.filter(pk=token.pk).update(last_used=now)
    clearance = people.Clearance(hosted=not token.local, writes=token.memory_write, writer=f"token/{token.digest[:16]}")
    return Caller(token.login, token.read_only, token.project, clearance), token


def revoke_ownerless() -> None:
    """Fossil gives the newest user's uid out again, so a token must not wait for the next person with that login."""
    if logins := set(Token.objects.values_list("login", flat=True).distinct()):
        with people.open_home() as home:
            gone = {login for login in logins if not users.find(home, login)}
        if gone:
            Token.objects.filter(login__in=gone).delete()


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
