"""One life of `ocx up`, from its checks to its last process."""

import fcntl
import http.client
import json
import os
import shutil
import signal
import stat
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import click

from ocxweb import folders, site, starter
from ocxweb.errors import OcxError
from ocxweb.fossil import administer

from . import host, parts
from .processes import Supervisor

_START_SECONDS = 90


class _Stopped(Exception):
    pass


def run(repositories: dict[Path, str], port: int, fossil_port: int, slots: int | None) -> None:
    """`repositories` maps each file to the address where it is already served, if it is."""
    data = folders.data()
    lock = folders.Lock.if_free(data / "up.lock")
    if not lock:
        raise OcxError(
            f"`ocx up` is already running on {data}, at {site.load().url}. Stop it first, or set OCX_DATA to another."
        )
    with lock:
        if stat.S_IMODE(data.stat().st_mode) != 0o700:
            data.chmod(0o700)
        os.environ["OCX_DATA"] = str(data)
        wanted = _wanted(repositories, port, fossil_port)
        session = _Session()
        # systemd-tmpfiles spares a folder that is locked, and would otherwise age out a release that is served.
        fcntl.flock(os.open(folders.scratch(), os.O_RDONLY), fcntl.LOCK_SH)
        try:
            session.run(wanted, slots)
        except _Stopped:
            click.echo("Stopping.")
        finally:
            session.supervisor.stop()
            for path in (data / "ocx.sqlite3", *(project.path for project in site.load().projects)):
                administer.checkpoint(path)
            folders.redis_socket().unlink(missing_ok=True)
            shutil.rmtree(folders.scratch() / "ext", ignore_errors=True)
            with suppress(OSError):
                folders.scratch().rmdir()


def _wanted(repositories: dict[Path, str], port: int, fossil_port: int) -> site.Site:
    if problems := host.program_problems():
        raise OcxError(" ".join(problems))
    wanted = site.load().model_copy(update={"port": port, "fossil_port": fossil_port}, deep=True)
    wanted.variables = {name: os.environ[name] for name in site.ADDRESS_VARIABLES if os.environ.get(name)}
    for path, url in repositories.items():
        wanted.add(path, url)
    host.check_port(port, "--port")
    for each in site.app_ports():
        if each in (port, fossil_port):
            raise OcxError(f"OCX_APPS_PORTS takes in port {each}, which is the dashboard's or Fossil's. Change it.")
        host.check_port(each, "OCX_APPS_PORTS")
    if wanted.served_here or not wanted.projects:
        if port == fossil_port:
            raise OcxError(f"The dashboard and Fossil cannot share port {port}. Change --port or --fossil-port.")
        host.check_port(fossil_port, "--fossil-port")
    if not wanted.projects:
        wanted.add(starter.create())
    return wanted


class _Session:
    def __init__(self) -> None:
        self.supervisor = Supervisor()
        self._stopping = False
        self._served = site.Site()
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN:  # nohup
                signal.signal(each, self._stop)

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def run(self, wanted: site.Site, slots: int | None) -> None:
        if self._step("prepare", wanted.model_dump_json(), *([] if slots is None else [str(slots)])):
            raise SystemExit(1)  # the step has said why
        for project in wanted.projects:
            administer.checkpoint(project.path)  # or Fossil's server would warn that it recovered the WAL
        self.supervisor.keep(parts.all_of(wanted))
        problems = self._await_health(wanted)
        for problem in problems.values():
            click.echo(f"Warning: {problem}")
        password = starter.unseen_password()
        if password and not problems:
            self._step("first-run")
            self._step("first-release")
        _greet(wanted, password)
        starter.forget_password()
        self._until(self._follow_projects, pause=0.2)

    def _follow_projects(self) -> bool:
        """Has Fossil serve a project that the admin site has made. It is never done."""
        with suppress(OcxError):  # the file is being edited by hand
            if (now := site.load()) != self._served:
                self._served = now
                for part in parts.fossil_server(now):
                    self.supervisor.replace(part)
        return False

    def _until(self, done: Callable[[], bool], pause: float = 0.05) -> None:
        while not self._stopping:
            self.supervisor.tend()
            if done():
                return
            time.sleep(pause)
        raise _Stopped

    def _step(self, *arguments: str) -> int:
        """Runs in a process of its own, so that the supervisor never loads Django."""
        process = self.supervisor.once([*parts.OCX, *arguments])
        self._until(lambda: process.poll() is not None)
        return process.returncode

    def _await_health(self, wanted: site.Site) -> dict[str, str]:
        """Returns the problems that waiting will not cure, and that leave the dashboard usable."""
        deadline = time.monotonic() + _START_SECONDS
        problems: dict[str, str] = {}

        def settled() -> bool:
            nonlocal problems
            if failing := self.supervisor.failing():
                raise OcxError(f"The part {failing[0]} does not start. Its output is above; `ocx doctor` may say more.")
            problems = _health(wanted.port)
            lasting = {"writer"} | ({"node"} if "local is offline" not in problems.get("node", "") else set())
            lasting |= set() if len(wanted.served_here) == len(wanted.projects) else {"fossil"}
            return problems.keys() <= lasting or time.monotonic() > deadline

        self._until(settled, pause=0.2)
        return problems


def _health(port: int) -> dict[str, str]:
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=2)) as connection:
            connection.request("GET", "/healthz")
            return dict(json.load(connection.getresponse())["problems"])
    except (OSError, ValueError, http.client.HTTPException):
        return {"web": "The dashboard does not answer."}


def _greet(wanted: site.Site, password: str) -> None:
    lines = ["", "OCX is up.", f"  Dashboard  {wanted.url}/"]
    if public := wanted.variables.get("OCX_PUBLIC_URL"):
        lines[-1] += f", and through your proxy {public.strip()}"
    for project in wanted.projects:
        lines.append(
            f"  Fossil     {wanted.fossil_url(project.name)}/" + f"  ({project.name})" * (len(wanted.projects) > 1)
        )
    if password:
        lines += [
            f"  Login      {starter.ADMIN}",
            f"  Password   {password}",
            "The password works in both, and is shown only this once.",
        ]
    else:
        lines.append(f"Sign in with your Fossil login and password for {wanted.projects[0].name}.")
    click.echo("\n".join([*lines, "Ctrl-C stops everything."]))
