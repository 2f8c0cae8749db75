"""End a person's sign-ins, and name one without giving its key away, so that something else can end with it."""

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.backends.base import SessionBase
from django.contrib.sessions.models import Session
from django.utils import timezone

_NAME_CHARACTERS = 12


def name_of(session: SessionBase) -> str:
    """The start of its key. That tells it from all others, and leaves over 100 bits of the key unknown."""
    return (session.session_key or "")[:_NAME_CHARACTERS]


def lasts(name: str) -> bool:
    """Whether the session of this name has neither been signed out nor expired."""
    unexpired = Session.objects.filter(session_key__startswith=name, expire_date__gt=timezone.now())
    return len(name) == _NAME_CHARACTERS and unexpired.exists()


def end_all(login: str) -> None:
    theirs = set(map(str, User.objects.filter(username=login).values_list("pk", flat=True)))
    for session in list(Session.objects.filter(expire_date__gt=timezone.now())):
        if session.get_decoded().get(SESSION_KEY) in theirs:
            session.delete()
