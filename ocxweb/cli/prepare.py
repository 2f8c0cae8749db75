"""Attach the repositories, mirror them, and register the node `local`."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import click
from django.db import OperationalError, ProgrammingError, connection

from core.cli import database_advice, set_up_django
from core.mirror import repository_setup, sync
from core.mirror.models import Heartbeat, Project
from core.progress import progress_bars
from core.web import health
from nodes import registry
from nodes.models import Node, SealedSecret
from ocxlib import paths, site
from ocxlib.errors import Corrupt, OcxError
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import SERVER
from ocxlib.site import Attached, Site
from ocxweb.supervisor.services import local_token_file


@click.command()
@click.argument("slots", type=int, required=False)
@click.option("--with-node", is_flag=True)
def prepare(slots: int | None, with_node: bool) -> None:
    """Everything that `ocx up` needs Django for, before any service starts."""
    if with_node and site.variable("DATABASE_URL") == site.load().variables.get("DATABASE_URL"):
        _await_database()
    set_up_django(migrate=True, needs_project=False)
    _check_nothing_is_left_behind()
    wanted = Site.model_validate_json(os.environ["OCX_WANTED"])
    logins = registry.logins()
    optional = site.load().projects[1:]  # a new one, and the home project, must work
    usable = [each for each in wanted.projects if _is_usable(each, logins, may_wait=each in optional)]
    for attached in usable:
        with Repository(attached.path) as repository:
            if (attached.name, attached.path) not in [(each.name, each.path) for each in site.load().projects]:
                wanted.check_name(attached.name, repository.project_code)
            wanted.codes[attached.name] = repository.project_code
    wanted.save()  # only now: a repository that was refused must not stay on the list
    Heartbeat.objects.all().delete()
    changes = {}
    for attached in usable:
        with _leaving_out_if_damaged(attached, may_wait=attached in optional):
            changed, project = repository_setup.attach(attached.path, logins), Project(name=attached.name)
            if attached in optional and sync.is_taken(project):
                click.echo(f"Other work, such as `ocx rebuild`, has the project {project}. It follows when that ends.")
                continue
            _await_other_work(project)
            project = Project.objects.get_or_create(name=attached.name)[0]
            sync.read_pages_again(project)
            with progress_bars(attached.name, transient=True) as progress:
                sync.catch_up(project, progress)
            changes[attached.name] = changed
    local = Node.objects.filter(name=registry.LOCAL).values_list("project", "version")
    before = dict(local.all())
    if with_node:
        paths.write_privately(local_token_file(), registry.add(registry.LOCAL, user=SERVER, slots=slots))
    for attached in (each for each in usable if each.name in changes):
        with _leaving_out_if_damaged(attached, may_wait=attached in optional):
            registry.copy_pages(project := Project.objects.get(name=attached.name))
            sync.catch_up(project)
            if dict(local.all()).get(project.name) != before.get(project.name):
                changes[project.name].append(f"wrote the page node/{registry.LOCAL}")
            _tell(project, changes[project.name])


def _check_nothing_is_left_behind() -> None:
    """Without its typed secret, a pattern would get the node's secret of that name, and no one would know."""
    earlier = paths.data() / "ocx.sqlite3"
    if connection.vendor == "sqlite" or not earlier.exists() or Project.objects.exists():
        return
    with closing(sqlite3.connect(earlier)) as db, suppress(sqlite3.Error):  # an earlier version has no such table
        if db.execute(f"SELECT 1 FROM {SealedSecret._meta.db_table}").fetchone():
            raise OcxError(
                f"The secrets that were typed for patterns are in {earlier}, and not at DATABASE_URL. Run `ocx backup` "
                "without that variable, and `ocx restore` with it. To do without them, move that file away."
            )


def _tell(project: Project, changes: list[str]) -> None:
    if changes:
        click.echo(f"Attached {project.name}: {', '.join(changes)}.")
        with project.open() as repository:
            for warning in repository_setup.warnings(repository):
                click.echo(f"Warning, {project.name}: {warning}")


@contextmanager
def _leaving_out_if_damaged(attached: Attached, *, may_wait: bool) -> Iterator[None]:
    try:
        yield
    except Corrupt as error:
        if not may_wait:
            raise
        _warn_left_out(attached, error)


def _warn_left_out(attached: Attached, error: Exception) -> None:
    click.echo(f"Warning: The project {attached.name} is left out until it can be used. {error}")


def _await_database() -> None:
    """For one that has worked before. Giving up would end the apps, which are served meanwhile."""
    said = ""
    while True:
        try:
            with suppress(ProgrammingError):  # it has no tables yet
                health.try_a_write()
            return
        except OperationalError as error:
            if said != (said := f"{database_advice(error)} Waiting for it."):
                click.echo(said)
            time.sleep(1)


def _await_other_work(project: Project) -> None:
    """With no time limit, because giving up would end the apps, which are served meanwhile."""
    if sync.is_taken(project):
        click.echo(f"Waiting for other work on the project {project.name}, such as `ocx rebuild`, to end.")
    while sync.is_taken(project):
        time.sleep(0.1)


def _is_usable(attached: Attached, logins: list[str], *, may_wait: bool) -> bool:
    try:
        if not attached.path.is_file():
            raise OcxError(
                f"The project {attached.name} is no longer at {attached.path}. Name its new path with "
                f"`ocx up REPO.fossil`, or take it out of {paths.data() / 'site.json'}."
            )
        repository_setup.check(attached.path, logins)
    except (OcxError, Corrupt) as error:
        if not may_wait:
            raise
        _warn_left_out(attached, error)
        return False
    return True
