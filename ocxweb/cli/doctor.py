"""`ocx doctor`: say what is missing, and how to mend it."""

import os
import shutil
import stat
from collections.abc import Iterator

import click

from core.cli import set_up_django
from ocxlib import paths, site
from ocxlib.errors import OcxError
from ocxlib.fossil.repository import Repository
from ocxlib.tools.client import ALLOW_HTTP

OK, NOTE, PROBLEM = "ok", "warning", "problem"
Lines = Iterator[tuple[str, str]]


@click.command()
def doctor() -> None:
    """Check this machine and the attached projects. Exits with 1 if something must be mended."""
    failed = False
    for check in (_programs, _containers, _data_folder, _nodes, _projects):
        try:
            lines = list(check())
        except OcxError as error:
            lines = [(PROBLEM, str(error))]
        for level, text in lines:
            failed |= level == PROBLEM
            colour = {OK: "green", NOTE: "yellow", PROBLEM: "red"}[level]
            click.echo(f"{click.style(level.ljust(8), fg=colour)} {text}")
    raise SystemExit(1 if failed else 0)


def _is_only_a_node() -> bool:
    from nodes.worker import enrollment

    return bool(enrollment.stored()) and not site.load().projects


def _programs() -> Lines:
    from ocxlib import host_checks

    problems = host_checks.program_problems(for_server=not _is_only_a_node())
    yield from ((PROBLEM, each) for each in problems)
    if not problems:
        yield OK, "The programs that it needs are installed."
    if not shutil.which("git") and not _is_only_a_node():
        yield NOTE, "git is not installed, so imports, git clones and patches fail. Run scripts/setup, or install it."


def _containers() -> Lines:
    from ocxlib.sandbox import cgroups, probe

    problem = probe.problem()
    yield (PROBLEM, problem) if problem else (OK, "A container starts.")
    working, fault = probe.prove_engines()
    yield (OK, f"An image starts under {working[0].name}.") if working else (NOTE, f"Images cannot run here. {fault}")
    if not cgroups.hold_memory_and_processes():
        yield (NOTE, "No writable version 1 cgroup: memory and processes are limited by polling, and may overshoot.")
    if "cpu" not in cgroups.parents():
        yield NOTE, 'No writable version 1 cpu cgroup: a run with the limit "cpus" is refused.'


def _data_folder() -> Lines:
    data = paths.data()
    if stat.S_IMODE(data.stat().st_mode) & 0o077:
        yield NOTE, f"Other accounts can enter the data folder. `ocx up` closes it, or run: chmod 700 {data}"
    else:
        yield OK, f"The data folder {data} is private."


def _nodes() -> Lines:
    from nodes.worker import enrollment
    from nodes.worker.client import Client
    from ocxlib import broker

    for name, known in enrollment.stored().items():
        os.environ.update({ALLOW_HTTP: "1"} if known.allow_http else {})
        redis = broker.for_node(Client(known.url, known.token).hello().broker)
        yield OK, f"{known.url} knows the node {name}."
        if fault := broker.fault(broker.celery_app("doctor", redis)) if redis else "There is no shared one.":
            yield NOTE, f"Redis cannot wake {name}, which asks for work instead. {fault}"


def _projects() -> Lines:
    if _is_only_a_node():
        return
    if not site.load().projects:
        yield NOTE, "No project is attached. `ocx up` creates one, and `ocx up REPO.fossil` attaches yours."
        return
    set_up_django()
    from core.celery import app
    from core.mirror import repository_setup
    from core.mirror.models import Outgoing
    from core.web import health
    from nodes import registry
    from ocxlib import broker
    from ocxlib.fossil import administration

    for attached in site.load().projects:
        try:
            repository_setup.check(attached.path, registry.logins())
        except OcxError as error:
            yield PROBLEM, f"{attached.name}: {error}"
            continue
        yield OK, f"{attached.name}: OCX can read and write {attached.path}."
        with Repository(attached.path) as repository:
            yield from ((NOTE, f"{attached.name}: {each}") for each in repository_setup.warnings(repository))
            if not administration.uses_wal(repository):
                yield (PROBLEM, f"{attached.name}: WAL is off, so reading blocks writers. Start `ocx up` again.")
    for project, fault in Outgoing.objects.exclude(fault="").values_list("project", "fault").distinct():
        yield PROBLEM, f"{project}: {fault}"
    if "OCX_REDIS_URL" in site.lasting_variables() and (fault := broker.fault(app)):
        yield PROBLEM, f"Redis does not answer at OCX_REDIS_URL: {fault}"
    if not any(map(paths.is_locked, ("up.lock", "locks/apps", "locks/sync"))):
        yield NOTE, "OCX is not running. Start it with `ocx up`."
    elif problems := health.problems():
        yield from ((PROBLEM, f"{text} See the output of `ocx up`.") for text in problems.values())
    else:
        yield OK, f"OCX is running at {site.load().url}/, and would carry out a run."
