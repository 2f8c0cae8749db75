"""Django's sessions in the database, read with a compiled query: each poll of a live page reads one."""

from typing import Any

from django.contrib.sessions.backends import base, db
from django.contrib.sessions.models import Session
from django.utils import timezone

from core import compiled_queries

_unexpired = compiled_queries.rows(lambda key, now: Session.objects.filter(session_key=key, expire_date__gt=now))
_between = compiled_queries.rows(
    lambda low, high, now: Session.objects.filter(pk__gte=low, pk__lte=high, expire_date__gt=now).values_list("pk")
)
_KEY_CHARACTERS, _NAME_CHARACTERS = 32, 12


def name_of(session: base.SessionBase) -> str:
    """The start of its key. That tells it from all others, and leaves over 100 bits of the key unknown."""
    return (session.session_key or "")[:_NAME_CHARACTERS]


def lasts(name: str) -> bool:
    """Whether the session of this name has neither been signed out nor expired."""
    low, high = (name.ljust(_KEY_CHARACTERS, each) for each in "0z")
    return len(name) == _NAME_CHARACTERS and bool(_between(low, high, timezone.now()))


class SessionStore(db.SessionStore):
    def load(self) -> dict[str, Any]:
        found = _unexpired(self.session_key, timezone.now())
        return self.decode(found[0].session_data) if found else super().load()
