"""A link with which a person chooses their password, the first time or after they have lost it."""

import time
from dataclasses import dataclass

from django.conf import settings
from django.core.mail import send_mail
from django.urls import reverse

from core.web.pages import public_url
from ocxlib.errors import NotFound
from ocxlib.fossil import users

from . import credentials, people, tokens

DAYS = 7


@dataclass(frozen=True)
class Delivery:
    text: str
    link: str = ""
    """If the admin must pass it on."""


def new_link(account: users.User) -> str:
    """An earlier one stops working."""
    key, digest = tokens.mint("invite")
    with credentials.editing(account) as theirs:
        theirs.invitation_digest, theirs.invited_until = digest, time.time() + DAYS * 86400
    return public_url() + reverse("invitation", args=[key])


def end_link(account: users.User) -> None:
    with credentials.editing(account) as theirs:
        theirs.invited_until = 0


def send(account: users.User, sender: str) -> Delivery:
    link, why = new_link(account), "Mail is not set up"
    with people.open_home() as home:
        address = users.address(home, account.login)
    if settings.EMAIL_HOST and not address:
        why = f"{account.login} has no e-mail address"
    elif settings.EMAIL_HOST:
        subject = "Choose a new password for OCX" if account.secret else "You are invited to OCX"
        text = (
            f"{sender} asks you to choose your password for {public_url()}, where your login is {account.login}.\n\n"
            f"{link}\n\nThe link works once, within {DAYS} days.\n"
        )
        try:
            send_mail(subject, text, None, [address])
        except OSError as error:
            why = f"The mail to {address} failed ({error})"
        else:
            return Delivery(f"A link is on its way to {address}. With it, {account.login} chooses a password.")
    return Delivery(f"{why}, so pass this link on to {account.login}. It works once, within {DAYS} days.", link)


def holder(key: str) -> users.User:
    for user, theirs in credentials.everyones().items():
        if theirs.invitation_digest == tokens.digest(key) and theirs.invited_until > time.time():
            return user
    raise NotFound("This link was used, was replaced or has expired. Sign in, or ask an admin for a new one.")
