"""`ocx doctor`: say what is missing, and how to fix it."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

import click

from nodes.worker import enrollment
from nodes.worker.client import Client
from nodes.worker.context import LIMITS_NOTE
from ocxlib import broker, disks, git_program, host_checks, paths, site
from ocxlib.errors import OcxError
from ocxlib.sandbox import delegation, probe
from ocxlib.tools.client import ALLOW_HTTP

from .loader import load, load_django

OK, NOTE, PROBLEM = "ok", "warning", "problem"
Lines = Iterator[tuple[str, str]]


@click.command()
def doctor() -> None:
    """Check this machine and the attached projects. Exits with 1 if something must be fixed."""
    failed, said = False, set[tuple[str, str]]()
    for check in (_disks, _programs, _limits, _containers, _data_folder, _nodes, _projects):
        try:
            lines = list(check())
        except Exception as error:
            if disks.is_cause_of(error):
                lines = [(PROBLEM, f"The {check.__name__.replace('_', ' ').strip()} cannot be checked on a full disk.")]
            elif isinstance(error, OcxError):
                lines = [(PROBLEM, str(error))]
            else:
                raise
        for level, text in (line for line in lines if line not in said):  # one cause may stop several checks
            said.add((level, text))
            failed |= level == PROBLEM
            colour = {OK: "green", NOTE: "yellow", PROBLEM: "red"}[level]
            click.echo(f"{click.style(level.ljust(8), fg=colour)} {text}")
    raise SystemExit(1 if failed else 0)


def _is_only_a_node() -> bool:
    return bool(enrollment.stored()) and not site.load().projects


def _disks() -> Lines:
    yield from ((PROBLEM if disks.is_full(each) else NOTE, disks.describe(each)) for each in disks.low())
    if not disks.low():
        yield OK, "The disks have room."


def _programs() -> Lines:
    problems = host_checks.program_problems(for_server=not _is_only_a_node())
    yield from ((PROBLEM, each) for each in problems)
    if not problems:
        yield OK, "The programs that it needs are installed."
    if not _is_only_a_node() and (problem := git_program.problem()):
        yield NOTE, problem


def _limits() -> Lines:
    """Those of the nodes that are running, or else those that one would have if it were started from here."""
    files = {file.parent.name: file for file in sorted(paths.inside("nodes").glob(f"*/{LIMITS_NOTE}"))}
    notes = {
        f"Node {name}: ": file.read_text() for name, file in files.items() if paths.is_locked(f"nodes/{name}/lock")
    }
    for whose, unheld in (notes or {"": delegation.obtain()}).items():
        yield (NOTE, whose + unheld) if unheld else (OK, whose + delegation.ALL_HELD)


def _containers() -> Lines:
    problem = probe.problem()
    yield (PROBLEM, problem) if problem else (OK, "A container starts.")
    working, error = probe.check_engines() if _is_image_named() else ([], "")
    if working:
        yield OK, f"An image starts under {working[0].name}."
    else:
        yield (
            (NOTE, f"Images cannot run here. {error}") if error else (OK, "No image is named, so no engine was tried.")
        )
    for engine in [] if problem else [None, *working[:1]]:
        where = f"under {engine.name}" if engine else "in a container"
        if cause := probe.network_problem(engine):
            yield NOTE, f'A program {where} reaches "limits.network" only through a run\'s HTTP proxy. {cause}'
        else:
            yield OK, f'A program {where} can be given "limits.network".'


def _is_image_named() -> bool:
    if probe.was_engine_needed() or not site.load().projects:
        return probe.was_engine_needed()
    with suppress(OcxError):  # the check of the projects says what is wrong
        load_django()
        return bool(load("ocxweb.cli.doctor_server:names_image")())
    return False


def _data_folder() -> Lines:
    data = paths.data()
    if stat.S_IMODE(data.stat().st_mode) & 0o077:
        yield NOTE, f"Other accounts can enter the data folder. `ocx up` closes it, or run: chmod 700 {data}"
    else:
        yield OK, f"The data folder {data} is private."


def _nodes() -> Lines:
    for name, known in enrollment.stored().items():
        os.environ.update({ALLOW_HTTP: "1"} if known.allow_http else {})
        welcome = Client(known.url, known.token).hello()
        redis = broker.for_node(welcome.broker, welcome.redis)
        yield OK, f"{known.url} knows the node {name}."
        if error := broker.connection_error(broker.celery_app("doctor", redis)) if redis else "It is offered none.":
            yield NOTE, f"Redis cannot wake {name}, which asks for work instead. {error}"


def _projects() -> Lines:
    if _is_only_a_node():
        return
    if not site.load().projects:
        advice = f"If you had some, set OCX_DATA to their data folder, or put that back in place of {paths.data()}."
        yield NOTE, f"No project is attached. `ocx up` creates one, and `ocx up REPO.fossil` attaches yours. {advice}"
        return
    load_django()
    yield from load("ocxweb.cli.doctor_server:check")()
