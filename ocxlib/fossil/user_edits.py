"""What OCX writes in Fossil's table of users on a person's behalf: passwords, addresses and sign-in cookies."""

import secrets
import sqlite3
from contextlib import closing
from urllib.parse import quote

from ocxlib import paths
from ocxlib.errors import Busy

from . import program
from .repository import Repository
from .users import User

_HAS_COOKIE = "cexpire > julianday('now') AND length(cookie) > 30"


def _execute(repository: Repository, statement: str, *values: object) -> None:
    try:
        with (
            program.between_forms(paths.inside("fossil"), repository.path, seconds=5),
            closing(sqlite3.connect(repository.path, timeout=5, isolation_level=None)) as db,
        ):
            db.execute(statement, values)
    except sqlite3.OperationalError as error:
        raise Busy(f"Cannot change {repository.path.name}: {error}. Try again.") from error


def set_secret(repository: Repository, user: User, secret: str) -> None:
    """Also ends the user's sign-in, which Fossil would let outlast a password."""
    statement = "UPDATE user SET pw = ?, cookie = NULL, cexpire = 0, mtime = strftime('%s') WHERE uid = ?"
    _execute(repository, statement, secret, user.uid)


def set_contact(repository: Repository, user: User, contact: str) -> None:
    _execute(repository, "UPDATE user SET info = ?, mtime = strftime('%s') WHERE uid = ?", contact, user.uid)


def set_note(repository: Repository, name: str, value: str) -> None:
    """A setting of OCX's about a user. An empty value deletes it."""
    if value:
        _execute(repository, "REPLACE INTO config(name, value, mtime) VALUES (?, ?, strftime('%s'))", name, value)
    else:
        _execute(repository, "DELETE FROM config WHERE name = ?", name)


def notes(repository: Repository, prefix: str) -> dict[str, str]:
    """By the rest of their names."""
    rows = repository.query("SELECT name, CAST(value AS TEXT) FROM config WHERE name GLOB ?", f"{prefix}*")
    return {name.removeprefix(prefix): value for name, value in rows}


def cookie_name(repository: Repository) -> str:
    return f"fossil-{(repository.setting('login-group-code') or repository.project_code)[:16]}"


def sign_in(repository: Repository, user: User, seconds: int) -> str:
    """Returns the cookie's value. Fossil keeps one for each user, so all their browsers share it."""
    _execute(
        repository,
        f"""UPDATE user SET cookie = iif({_HAS_COOKIE}, cookie, ?),
              cexpire = max(coalesce(cexpire, 0), julianday('now') + ? / 86400.0) WHERE uid = ?""",
        secrets.token_hex(25).upper(),
        seconds,
        user.uid,
    )
    secret = repository.value("SELECT cookie FROM user WHERE uid = ?", user.uid)
    return quote(f"{secret}/{repository.project_code[:16]}/{user.login}", safe="")


def sign_out(repository: Repository, user: User) -> None:
    _execute(repository, "UPDATE user SET cookie = NULL, cexpire = 0 WHERE uid = ?", user.uid)
