"""Authenticate a request to the REST API by its token."""

from django.contrib.auth.models import User
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from . import people, tokens
from .models import Token


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Token]:
        token = Token.objects.filter(digest=tokens.presented(request)).first()
        if not token or not people.current(token.login):
            raise AuthenticationFailed("Send `Authorization: Bearer TOKEN`, with a token from `ocx token LOGIN`.")
        return User(username=token.login), token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"
