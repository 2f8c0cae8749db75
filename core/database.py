"""Django's setting for the database: SQLite in the data folder, or PostgreSQL at DATABASE_URL."""

import re
from contextlib import suppress
from typing import Any

from ocxlib import paths, site
from ocxlib.errors import OcxError

_LOCK_SECONDS = 20
# The pool would otherwise wait ever longer between its tries, and miss PostgreSQL's return by minutes.
_POOL = {"min_size": 2, "max_size": 50, "timeout": 10, "reconnect_timeout": 5}

# Or a connection to a host that has vanished would wait for a quarter of an hour, or for two hours.
_SILENCE = {"keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 20_000}
_BARE_PASSWORD = re.compile(r"\w+://[^:/@]*:[^?]*[/@][^?]*@")
"""With a / or an @ in it. Its rest would be read as the host, and shown in the error."""


def setting(*, pooled: bool) -> dict[str, Any]:
    """The web server has more threads than PostgreSQL has connections, so they share a pool."""
    url = site.variable("DATABASE_URL")
    if not url:
        # A deferred transaction fails at once when it turns out to need the write lock.
        options = {"transaction_mode": "IMMEDIATE", "timeout": _LOCK_SECONDS}
        options["init_command"] = (
            "PRAGMA journal_mode=WAL;PRAGMA synchronous=NORMAL;PRAGMA journal_size_limit=16777216;"
        )
        name = paths.data() / "ocx.sqlite3"
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": name, "CONN_MAX_AGE": None, "OPTIONS": options}
    import psycopg  # slow to import, and SQLite has no use for it

    given: dict[str, Any] = {}
    with suppress(psycopg.Error):
        if url.startswith(("postgres://", "postgresql://")):
            given = psycopg.conninfo.conninfo_to_dict(url)
    if not given.get("dbname") or _BARE_PASSWORD.match(url):
        raise OcxError(
            "DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME, with the password's special characters "
            "percent-encoded. Correct it, or set it to nothing for SQLite."
        )
    keys = {"NAME": "dbname", "USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
    named = {ours: given.pop(theirs, "") for ours, theirs in keys.items()}
    options = {"connect_timeout": 5, "options": f"-c lock_timeout={_LOCK_SECONDS}s"} | _SILENCE | given
    return named | {
        "ENGINE": "core.postgresql",
        "CONN_MAX_AGE": 0 if pooled else None,
        "CONN_HEALTH_CHECKS": pooled,
        "DISABLE_SERVER_SIDE_CURSORS": True,
        "OPTIONS": options | ({"pool": _POOL} if pooled else {}),
    }
