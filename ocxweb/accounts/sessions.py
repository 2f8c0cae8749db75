"""Django's sessions in the database, read with a compiled query: each poll of a live page reads one."""

from typing import Any

from django.contrib.sessions.backends import db
from django.contrib.sessions.models import Session
from django.utils import timezone

from ocxweb import prepared

_unexpired = prepared.rows(lambda key, now: Session.objects.filter(session_key=key, expire_date__gt=now))


class SessionStore(db.SessionStore):
    def load(self) -> dict[str, Any]:
        found = _unexpired(self.session_key, timezone.now())
        return self.decode(found[0].session_data) if found else super().load()
