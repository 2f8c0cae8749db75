"""Sign in with the password of the home project."""

from typing import Any

from django.contrib.auth.backends import BaseBackend
from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils.crypto import salted_hmac

from ocxlib.fossil import users

from . import passwords, people

PATH = "core.accounts.backend.FossilBackend"


class FossilBackend(BaseBackend):
    def authenticate(self, request: HttpRequest | None, **credentials: Any) -> User | None:
        """Raises NotAllowed for the right password of an account that is not live.

        `password_elsewhere` is that of an account to link. It comes through here so that guesses at it are counted.
        """
        with people.open_home() as home:
            account = people.lookup(home, credentials.get("username") or "")
        if account and "password_elsewhere" in credentials:
            is_right = passwords.link_elsewhere(account, credentials["password_elsewhere"])
        else:
            is_right = bool(account and passwords.matches(account, credentials.get("password") or ""))
        return user_for(account.login) if account and is_right else None

    def get_user(self, user_id: Any) -> User | None:
        user = User.objects.filter(pk=user_id).first()
        account = people.current(user.username) if user else None
        return user if user and account and user.password == stamp(account) else None


def user_for(login: str) -> User:
    return User.objects.update_or_create(username=login, defaults={"password": stamp(people.live(login))})[0]


def stamp(account: users.User) -> str:
    """Stands in Django's password column, so that a new password in Fossil ends every sign-in."""
    return "!" + salted_hmac("ocx.sign-in", account.secret, algorithm="sha256").hexdigest()


def throttled_name(request: HttpRequest, credentials: dict[str, str] | None) -> str:
    """All spellings of a login share one count of failures."""
    typed = (credentials or {}).get("username") or request.POST.get("username", "")
    return typed.strip().casefold()[:150]
