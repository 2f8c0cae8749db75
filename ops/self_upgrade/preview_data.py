"""A data folder for OCX's own preview: everything that its pages show, and no credentials."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from django.db import connections
from django.db.models import F

from core.mirror.models import Project
from nodes.models import NodeStatus
from ocxlib import paths, site
from ocxlib.fossil import program
from ocxlib.fossil.repository import Repository
from releases.host.containers import DATA

from . import database

# `fossil scrub` leaves these.
_SECRET_SETTINGS = ("*secret*", "*password*", "*-pw*", "email-send-*", "ocx-salt:*", "mirror:*", "gitpush:*")
_SECRET_TABLES = ("concealed", "accesslog", "subscriber", "pending_alert")


def for_preview(folder: Path) -> None:
    _copy_database(folder / "ocx.sqlite3")  # first: a mirror may be behind its repository, but not ahead
    (folder / "projects").mkdir()
    shown = site.Site()
    for project in site.load().projects:
        relative = Path(f"projects/{project.name}.fossil")
        _copy_repository(project.path, folder / relative)
        shown.projects.append(
            site.Attached(name=project.name, path=DATA / relative, url=Project(name=project.name).url)
        )
    shown.supervised = site.load().supervised
    (folder / "site.json").write_text(shown.model_dump_json())
    (folder / "versions").mkdir()
    with suppress(FileNotFoundError):
        shutil.copyfile(paths.data() / paths.VERSIONS_STATE, folder / paths.VERSIONS_STATE)


def revive_accounts() -> None:
    """Inside the preview. The copy has no passwords, and an account without one is not live. No one knows these."""
    for project in site.load().projects:
        with closing(sqlite3.connect(project.path, isolation_level=None)) as db:
            db.execute("UPDATE user SET pw = hex(randomblob(32))")


def _copy_database(path: Path) -> None:
    database.keep(path)
    with database.opened(path) as alias, connections[alias].cursor() as cursor:
        with connections[alias].constraint_checks_disabled():
            for model in database.unmirrored():
                if model is not NodeStatus:
                    cursor.execute(f'DELETE FROM "{model._meta.db_table}"')
        NodeStatus.objects.using(alias).update(digest=F("name"))
        cursor.execute("VACUUM")  # deleted rows stay in the file until then


def _copy_repository(source: Path, path: Path) -> None:
    with Repository(source) as repository:
        repository.copy_to(path)
        tables = list(filter(repository.has_table, _SECRET_TABLES))
    program.run("scrub", "--force", "-R", path, home=paths.inside("fossil"))
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("UPDATE user SET pw = '', cookie = NULL, ipaddr = NULL, cexpire = NULL")
        db.executemany("DELETE FROM config WHERE name GLOB ?", [(glob,) for glob in _SECRET_SETTINGS])
        for table in tables:
            db.execute(f"DELETE FROM {table}")
        db.execute("VACUUM")
