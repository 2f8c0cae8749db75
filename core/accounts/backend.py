"""Sign in with the password of the home project."""

from typing import Any

from django.contrib.auth.backends import BaseBackend
from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils.crypto import salted_hmac

from ocxlib.fossil import users

from . import people


class FossilBackend(BaseBackend):
    def authenticate(self, request: HttpRequest | None, **credentials: Any) -> User | None:
        with people.open_home() as home:
            account = people.find(home, credentials.get("username") or "")
            if not account or not users.password_matches(home, account, credentials.get("password") or ""):
                return None
        return User.objects.update_or_create(username=account.login, defaults={"password": stamp(account)})[0]

    def get_user(self, user_id: Any) -> User | None:
        user = User.objects.filter(pk=user_id).first()
        account = people.current(user.username) if user else None
        return user if user and account and user.password == stamp(account) else None


def stamp(account: users.User) -> str:
    """Stands in Django's password column, so that a new password in Fossil ends every sign-in."""
    return "!" + salted_hmac("ocx.sign-in", account.secret, algorithm="sha256").hexdigest()


def throttled_name(request: HttpRequest, credentials: dict[str, str] | None) -> str:
    """All spellings of a login share one count of failures."""
    typed = (credentials or {}).get("username") or request.POST.get("username", "")
    return typed.strip().casefold()[:150]
