"""What the server's commands share."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import django
from django.apps import apps
from django.core.management import call_command
from django.db import DatabaseError, OperationalError, connection, connections
from django.db.migrations.exceptions import MigrationSchemaMissing
from django.db.migrations.recorder import MigrationRecorder

from ocxlib import paths, site
from ocxlib.errors import OcxError

_NOT_PERMITTED = "42501"

user_option = click.option("--user", metavar="LOGIN", help="Act as this person.  [default: the first Setup user]")
project_option = click.option("--project", metavar="NAME", help="[default: the checkout's, or else the home project]")


def load_django(settings: str = "ocxweb.settings") -> None:
    if not apps.ready:
        os.environ["DJANGO_SETTINGS_MODULE"] = settings
        django.setup()
        atexit.register(connections.close_all)


def database_advice(error: Exception) -> str:
    what = "the data folder's disk" if connection.vendor == "sqlite" else "DATABASE_URL, and PostgreSQL and its disk"
    return f"The database does not answer, or takes no writes. Check {what}. {' '.join(str(error).split())}"


@contextmanager
def naming_database() -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        raise OcxError(database_advice(error)) from error


def set_up_django(*, migrate: bool = False, needs_project: bool = True) -> None:
    """Raises unless the database is ready for use."""
    if not migrate:  # as the restore itself does
        paths.require_restored()
    if needs_project and not site.load().projects:
        raise OcxError(
            f"{paths.data()} holds no project yet. Run `ocx up`, or type this on the server with its OCX_DATA. "
            "A tool also works from elsewhere, after `ocx login URL`."
        )
    missing = OcxError(
        "OCX's database is missing or out of date. Run `ocx up` or `ocx init` to make it from Fossil. "
        "For a backup before an upgrade, use the earlier version, or copy the data folder while OCX is stopped."
    )
    if not migrate and not site.variable("DATABASE_URL") and not (paths.data() / "ocx.sqlite3").exists():
        raise missing
    load_django()
    with naming_database():
        connection.ensure_connection()
    if migrate:
        _migrate()
    elif _lacks_migrations():
        raise missing


def _lacks_migrations() -> bool:
    """By their files' names, because loading them would slow every command."""
    folders = {each.label: Path(each.path, "migrations") for each in apps.get_app_configs()}
    shipped = {(label, file.stem) for label, folder in folders.items() for file in folder.glob("0*.py")}
    return not shipped <= MigrationRecorder(connection).applied_migrations().keys()


def _migrate() -> None:
    remedy = "Make one with `createdb --owner USER --encoding UTF8 --template template0 NAME`, and name it there."
    if connection.vendor == "postgresql":
        encoding = connection.connection.info.parameter_status("server_encoding")
        if encoding != "UTF8":
            raise OcxError(f"The database at DATABASE_URL has the encoding {encoding}, and OCX needs UTF8. {remedy}")
    try:
        call_command("migrate", verbosity=0, skip_checks=True)
    except DatabaseError as error:
        cause = error.__context__ if isinstance(error, MigrationSchemaMissing) else error
        if getattr(cause and cause.__cause__, "sqlstate", "") == _NOT_PERMITTED:
            raise OcxError(f"The user in DATABASE_URL must own its database, to make the tables. {remedy}") from error
        raise
