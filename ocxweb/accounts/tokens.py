"""Bearer tokens. Only their digests are stored."""

import hashlib
import secrets

from django.http import HttpRequest

from . import people
from .models import Token


def mint(prefix: str) -> tuple[str, str]:
    """A new token and its digest."""
    token = f"{prefix}_{secrets.token_urlsafe(32)}"
    return token, _digest(token)


def presented(request: HttpRequest) -> str:
    """The digest of the request's token, or nothing."""
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    return _digest(token.strip()) if scheme.lower() == "bearer" and token.strip() else ""


def issue(login: str) -> str:
    token, digest = mint("ocx")
    Token.objects.create(digest=digest, login=people.named(login).login)
    return token


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
