"""The checks of `ocx doctor` that need Django: the projects, and whether the server works."""

from pathlib import Path

from core.celery import app
from core.cli import naming_database, set_up_django
from core.mirror import repository_setup
from core.mirror.models import Project
from core.web import health
from nodes import redis_users, registry
from ocxlib import broker, paths, site
from ocxlib.errors import Corrupt, OcxError
from ocxlib.fossil import administration
from ocxlib.fossil.repository import Repository
from ocxweb.proxy import caddy
from ops.models import Notification
from patterns.models import Pattern

from .doctor import NOTE, OK, PROBLEM, Lines


def names_image() -> bool:
    set_up_django()
    return Pattern.any_names_image()


def _repository(path: Path) -> Lines:
    repository_setup.check(path, registry.logins())
    with Repository(path) as repository:
        repository.check_soundness()
        yield OK, f"OCX can read and write {path}."
        yield from ((NOTE, each) for each in repository_setup.warnings(repository))
        if not administration.uses_wal(repository):
            yield PROBLEM, "WAL is off, so reading blocks writers. Start `ocx up` again."


def check() -> Lines:
    set_up_django()
    with naming_database():
        health.try_a_write()

    for attached in site.load().projects:
        try:
            yield from ((level, f"{attached.name}: {text}") for level, text in _repository(attached.path))
        except (OcxError, Corrupt) as error:
            yield PROBLEM, f"{attached.name}: {error}"
    yield from ((PROBLEM, f"{each.name}: {each.lock_warning}") for each in Project.attached() if each.held_up)
    yield from ((PROBLEM, f"{each.name}: {cause}") for each in Project.attached() for cause in each.refusals())
    yield from ((NOTE, f"Node {each.name}: {each.problem}") for each in registry.known() if each.status == "outdated")
    for channel in (Notification.MAIL, Notification.WEBHOOK):
        # Three tries take half a minute. One that is under way has a fault until it succeeds.
        failing = Notification.objects.filter(channel=channel, tries__gt=3).exclude(fault="").order_by("pk")
        if last := failing.last():
            yield (
                NOTE,
                f"{failing.count():,} of this week's {channel} notifications have not arrived. The last: {last.fault}",
            )
    if "OCX_REDIS_URL" in site.lasting_variables() and (cause := broker.write_error(app)):
        yield PROBLEM, f"Redis does not answer at OCX_REDIS_URL, or takes no writes: {cause}"
    elif cause := redis_users.update():
        yield NOTE, f"Redis does not let OCX make users, so nodes ask for work instead. Allow it `ACL`. {cause}"
    if not site.load().supervised and not site.variable("OCX_REDIS_URL"):
        yield NOTE, "Services that run apart need OCX_REDIS_URL. Give it to them, and to `ocx init`."
    if caddy.version() < (2, 7):
        yield NOTE, "With Caddy 2.6, an answer that breaks off can look whole. Run scripts/install-caddy, and restart."
    if warning := site.load().redis_warning:
        yield NOTE, warning
    if not any(map(paths.is_locked, ("up.lock", "locks/controller", "locks/sync"))):
        yield NOTE, "OCX is not running. Start it with `ocx up`."
    elif problems := health.problems():
        named_above = (health.FULL, health.UNREADABLE, health.UNWRITABLE)
        yield from (
            (PROBLEM, f"{text} See the output of `ocx up`.") for text in problems.values() if text not in named_above
        )
    else:
        yield OK, f"OCX is running at {site.load().url}/, and would carry out a run."
