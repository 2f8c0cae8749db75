"""One session of `ocx up`, from its checks to its last process."""

import ipaddress
import os
import shutil
import signal
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from ocxlib import OCX_COMMAND, addresses, host_checks, paths, site, versions
from ocxlib.errors import Corrupt, OcxError
from ocxlib.fossil import administration, checkins, checkout_commands
from ocxlib.fossil.repository import Repository
from ocxlib.retries import attempt
from ocxweb import starter

from . import health, services
from .processes import Supervisor
from .upgrader import LASTING_SERVICES, Upgrader

_START_SECONDS = 90


class _Stopped(BaseException):
    pass


@contextmanager
def _lock_data_folder() -> Iterator[Path]:
    data = paths.data()
    lock = paths.Lock.if_free(data / "up.lock")
    if not lock:
        raise OcxError(
            f"`ocx up` is already running on {data}, at {site.load().url}. Stop it first, or set OCX_DATA to another."
        )
    with lock:
        if stat.S_IMODE(data.stat().st_mode) != 0o700:
            data.chmod(0o700)
        os.environ["OCX_DATA"] = str(data)
        yield data


def initialize(repositories: dict[Path, str], options: dict[str, Any]) -> None:
    with _lock_data_folder(), suppress(_Stopped):
        wanted = _with_starter_if_empty(_wanted(repositories, options, supervised=False))
        _Session().prepare(wanted)
        if password := starter.unseen_password():
            click.echo(f"Sign in as {starter.ADMIN}, with the password {password}. It is shown only this once.")
        starter.forget_password()


def require_project() -> None:
    if not site.load().projects:
        raise OcxError(f"{paths.data()} holds no project yet. Run `ocx init`, or correct OCX_DATA.")


def serve_http() -> None:
    require_project()
    _check_proxy_ports(site.load(), "`ocx init --port`")
    session = _Session()
    session.supervisor.add([*services.for_apps(), services.Service("web", [*OCX_COMMAND, "web"])])
    try:
        with suppress(_Stopped):
            for _ in session.ticks(0.5):
                session.refuse_failing()
    finally:
        session.supervisor.stop()


def serve_fossil() -> None:
    require_project()
    if site.load().served_here:
        host_checks.check_port(site.load().bind, site.load().fossil_port, "`ocx init --fossil-port`")
    session = _Session()
    try:
        with suppress(_Stopped):
            for _ in session.ticks(0.2):
                session.serve_new_projects()
    finally:
        session.supervisor.stop()


def run(repositories: dict[Path, str], options: dict[str, Any], slots: int | None, installed: bool) -> None:
    """`repositories` maps each file to the address where it is already served, if it is."""
    with _lock_data_folder() as data:
        os.environ.setdefault("OCX_LOG_LEVEL", "warning")
        wanted = _wanted(repositories, options, supervised=True)
        _check_ports(wanted)
        wanted = _with_starter_if_empty(wanted)
        import_module("nodes.worker.main")  # for the forks to share. The server needs most of it too, such as Celery
        session = _Session()
        try:
            session.start_apps(wanted)
            session.upgrader.resume(installed=installed)
            session.run(wanted, slots)
        except _Stopped:
            click.echo("Stopping.")
        finally:
            session.supervisor.stop()
            with suppress(paths.FolderGone):
                for path in (data / "ocx.sqlite3", *(project.path for project in site.load().projects)):
                    administration.checkpoint(path)
            for path in paths.scratch().glob("*.sock"):
                path.unlink()
            shutil.rmtree(paths.scratch() / "ext", ignore_errors=True)
            with suppress(OSError):
                paths.scratch().rmdir()


def _wanted(repositories: dict[Path, str], options: dict[str, Any], *, supervised: bool) -> site.Site:
    if problems := host_checks.program_problems(for_server=supervised):
        raise OcxError(" ".join(problems))
    paths.require_restored()
    wanted = site.load().model_copy(update={"web_host": "", "fossil_host": "", **options}, deep=True)
    wanted.supervised = supervised
    if wanted.told_redis_password is None:
        wanted.told_redis_password = wanted.redis_password_digest
    try:
        wanted.bind = str(ipaddress.IPv4Address(wanted.bind.strip().lower().replace("localhost", "127.0.0.1")))
    except ValueError as error:
        raise OcxError("--bind must be an IPv4 address of this machine, or 0.0.0.0 for all. Correct it.") from error
    if dropped := [name for name in site.ADDRESS_VARIABLES if name in wanted.variables and name not in os.environ]:
        click.echo(f"Warning: The last start had {', '.join(dropped)}, and this one does not. Give it each time.")
    for name in site.ADDRESS_VARIABLES:
        os.environ.setdefault(name, "")  # or those of the last start would hold
    wanted.variables = {name: os.environ[name] for name in site.ADDRESS_VARIABLES if os.environ[name]}
    wanted.variables |= site.lasting_variables()
    site.redis_url()  # refuses one that is malformed
    for path, url in repositories.items():
        wanted.add(path, url)
    wanted.choose_folders()
    return wanted


def _check_proxy_ports(wanted: site.Site, option: str) -> None:
    host_checks.check_port(wanted.bind, wanted.port, option)
    others = [(wanted.bind, each, "OCX_APPS_PORTS") for each in site.app_ports()]
    if acme := addresses.acme():
        bind = acme.bind or "0.0.0.0"
        others += [(bind, acme.https_port, "OCX_PUBLIC_URL"), (bind, acme.http_port, "OCX_ACME_HTTP_PORT")]
    for bind, port, variable in others:
        if port in (wanted.port, wanted.fossil_port):
            raise OcxError(f"{variable} takes in port {port}, which is the dashboard's or Fossil's. Change it.")
        host_checks.check_port(bind, port, variable)


def _check_ports(wanted: site.Site) -> None:
    _check_proxy_ports(wanted, "--port")
    if wanted.served_here or not wanted.projects:
        if wanted.port == wanted.fossil_port:
            raise OcxError(f"The dashboard and Fossil cannot share port {wanted.port}. Change --port or --fossil-port.")
        host_checks.check_port(wanted.bind, wanted.fossil_port, "--fossil-port")


def _with_starter_if_empty(wanted: site.Site) -> site.Site:
    if not wanted.projects:
        wanted.add(starter.create())
    return wanted


class _Session:
    def __init__(self) -> None:
        self.supervisor = Supervisor()
        self.upgrader = Upgrader(self.supervisor, partial(self._until, pause=0.2))
        self._stopping = False
        self._served = site.Site()
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN:  # nohup
                signal.signal(each, self._stop)

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def start_apps(self, wanted: site.Site) -> None:
        """First, because a migration or a mirror that is behind may take minutes."""
        ports = wanted.model_dump(include={"port", "fossil_port", "bind", "web_host", "fossil_host"})
        site.load().model_copy(update=ports).save()  # the rest only once it has been checked
        self.supervisor.add(services.for_apps())
        self.supervisor.restart_ended()

    def refuse_failing(self) -> None:
        if failing := self.supervisor.failing():
            raise OcxError(f"The service {failing[0]} does not start. Its output is above; `ocx doctor` may say more.")

    def prepare(self, wanted: site.Site, *arguments: str) -> None:
        # Not on a command line: it may hold the database's password.
        if self._step("prepare", *arguments, OCX_WANTED=wanted.model_dump_json()):
            raise SystemExit(1)  # the step has said why
        for project in wanted.projects:
            administration.checkpoint(project.path)  # or Fossil's server would warn that it recovered the WAL

    def run(self, wanted: site.Site, slots: int | None) -> None:
        os.environ.setdefault("OCX_FOLLOW", "1")
        if (state := versions.load()).in_use.archive and state.order:
            back = f"ocx rollback {state.order.app} --project {state.order.project}"
            click.echo(f"The server runs {state.in_use}, and not the installed version. To go back: {back}")
            click.echo("If that does not work either: ocx up --installed")
        self.prepare(wanted, "--with-node", *([] if slots is None else [str(slots)]))
        own = services.all_of(wanted)
        if state.in_use.archive:
            own = [service for service in own if service.name in LASTING_SERVICES]
            own += self.upgrader.services_of(state.in_use)
        self.supervisor.add(own)
        problems = self._await_health(wanted)
        for problem in filter(None, [*problems.values(), wanted.redis_warning]):
            click.echo(f"Warning: {problem}")
        password = starter.unseen_password()
        if password and not problems:
            self._step("first-run")
            self._step("first-release")
        _print_summary(wanted, password)
        starter.forget_password()
        for _ in self.ticks(1):
            self.serve_new_projects()
            attempt(self.upgrader.follow_orders)

    def serve_new_projects(self) -> None:
        """Has Fossil serve a project that the admin site has made."""
        with suppress(OcxError):  # the file is being edited by hand
            if (now := site.load()) is not self._served:
                self._served = now
                for service in services.fossil_server(now):
                    self.supervisor.replace(service)

    def ticks(self, pause: float) -> Iterator[None]:
        """Keeps the services running between two ticks, until a signal raises _Stopped."""
        while not self._stopping:
            self.supervisor.restart_ended()
            yield
            time.sleep(pause)
        raise _Stopped

    def _until(self, done: Callable[[], bool], pause: float = 0.05) -> None:
        for _ in self.ticks(pause):
            if done():
                return

    def _step(self, *arguments: str, **env: str) -> int:
        """Runs in a process of its own, so that the supervisor never loads Django."""
        process = self.supervisor.run_once([*versions.load().command(), *arguments], env)
        self._until(lambda: process.poll() is not None)
        return process.returncode

    def _await_health(self, wanted: site.Site) -> dict[str, str]:
        """Returns the problems that waiting will not fix, and that leave the dashboard usable."""
        deadline = time.monotonic() + _START_SECONDS
        problems: dict[str, str] = {}

        def settled() -> bool:
            nonlocal problems
            self.refuse_failing()
            problems = health.problems(wanted.port)
            lasting = {"writer", "disk", "mirror"}  # `prepare` has mirrored every project that can be read
            lasting |= {"node"} if health.is_lasting_node_problem("node", problems.get("node", "")) else set()
            lasting |= set() if len(wanted.served_here) == len(wanted.projects) else {"fossil"}
            lasting |= {"redis", "worker"} if "redis" in problems and "OCX_REDIS_URL" in wanted.variables else set()
            return problems.keys() <= lasting or time.monotonic() > deadline

        self._until(settled, pause=0.2)
        return problems


def _print_summary(wanted: site.Site, password: str) -> None:
    lines = ["", "OCX is up.", f"  Dashboard  {wanted.url}/"]
    if public := wanted.variables.get("OCX_PUBLIC_URL"):
        lines[-1] += f", and {'at' if addresses.acme() else 'through your proxy'} {public.strip()}"
    elif wanted.bind == "0.0.0.0":
        lines[-1] += ". To open it under another name, set OCX_PUBLIC_URL"
    for project in wanted.projects:
        lines.append(
            f"  Fossil     {wanted.fossil_url(project.name)}/" + f"  ({project.name})" * (len(wanted.projects) > 1)
        )
        with suppress(OcxError, Corrupt), Repository(project.path) as repository:
            if checkins.main_branch(repository) != "trunk":
                commands = checkout_commands.commands(
                    repository, project.name, wanted.fossil_url(project.name), "LOGIN"
                )
                lines.append(f"  Checkout   {' && '.join(commands)}")
    if password:
        lines += [
            f"  Login      {starter.ADMIN}",
            f"  Password   {password}",
            "The password works in both, and is shown only this once.",
        ]
    else:
        lines.append(f"Sign in with your Fossil login and password for {wanted.projects[0].name}.")
    click.echo("\n".join([*lines, "Ctrl-C stops everything."]))
