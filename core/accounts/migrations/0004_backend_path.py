"""A sign-in names its backend's module, so it would end with the module's move."""

from typing import Any

from django.contrib.auth import BACKEND_SESSION_KEY
from django.contrib.sessions.backends.db import SessionStore
from django.db import migrations


def move(apps: Any, schema_editor: Any) -> None:
    store = SessionStore()
    for session in apps.get_model("sessions", "Session").objects.using(schema_editor.connection.alias):
        if BACKEND_SESSION_KEY in (data := store.decode(session.session_data)):
            session.session_data = store.encode(data | {BACKEND_SESSION_KEY: "core.accounts.backend.FossilBackend"})
            session.save()


class Migration(migrations.Migration):
    dependencies = [("accounts", "0003_knowledge"), ("sessions", "0001_initial")]
    operations = [migrations.RunPython(move)]
