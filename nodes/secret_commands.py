"""`ocx secret` and `ocx home`. They work on the node where they are typed, and tell no server."""

import os
import select
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import click

from ocxlib import checkout_projects, checkouts, site
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import plain_name, plain_secret
from ocxlib.protocol.planner import Plan
from ocxlib.protocol.schemas import Invalid
from ocxlib.sandbox import temp_workspace
from ocxlib.sandbox.workspace import Workspace

from .worker import enrollment, launcher
from .worker.secret_store import Entry, SecretStore

_project = click.option("--project", metavar="NAME", help="[default: the checkout's, or else the home project]")
_patterns = click.option(
    "--pattern",
    "patterns",
    multiple=True,
    metavar="NAME",
    help="Only for this pattern. May be repeated.  [default: as before, or all]",
)
_ON_A_TERMINAL = "import pty, sys; sys.exit(bool(pty.spawn(sys.argv[1:])))"


def _store(kind: str, project: str | None) -> SecretStore:
    known = [each.name for each in site.load().projects]
    known = known or [name for each in enrollment.stored().values() for name in each.projects]
    here = checkouts.here()
    in_clone = next((each for each in known if here == checkouts.GIT + each), "")
    name = site.project_name(project or "") or checkout_projects.name_of(here) or in_clone or next(iter(known), "")
    if not name:
        raise OcxError("This machine knows no project yet. Name one with --project, or run `ocx node up` first.")
    if site.load().projects:
        site.load().project(name)
    elif known and name not in known:  # it may be a new one
        click.echo(f"Warning: This node has not heard of a project {name}. It knows {', '.join(known)}.", err=True)
    return SecretStore(kind, name)


def _put(store: SecretStore, name: str, patterns: tuple[str, ...], value: str = "") -> None:
    named = [plain_name(each).removeprefix("run/") for typed in patterns for each in typed.split(",") if each.strip()]
    before = None if named else store.get(name)  # a new value must not widen where it goes
    store.put(name, Entry(patterns=before.patterns if before else named, value=value))


def _with_list_and_remove(kind: str, normalize: Callable[[str], str]) -> Callable[[click.Group], click.Group]:
    def add(group: click.Group) -> click.Group:
        @group.command("list", help=f"List this node's {kind}s, and the patterns that each is for.")
        @_project
        def names(project: str | None) -> None:
            store = _store(kind, project)
            for name in store.names():
                click.echo(f"{name}  {', '.join(getattr(store.get(name), 'patterns', ())) or 'all patterns'}")

        @group.command(help=f"Remove a {kind} from this node, for good.")
        @click.argument("name")
        @_project
        def remove(name: str, project: str | None) -> None:
            store = _store(kind, project)
            store.remove(normalize(name))
            Workspace(store.folder(normalize(name))).remove()

        return group

    return add


@_with_list_and_remove("secret", str.strip)
@click.group()
def secret() -> None:
    """Keep secrets on this node."""


@secret.command("set")
@click.argument("name")
@_project
@_patterns
def set_secret(name: str, project: str | None, patterns: tuple[str, ...]) -> None:
    """Read a secret's value from standard input. A pattern that names it gets it as a variable."""
    store = _store("secret", project)
    store.folder(name.strip())  # a bad name is told before the value is typed
    typed: Any = click.prompt("Value", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.buffer.read()
    try:
        text = typed if isinstance(typed, str) else typed.decode()
    except UnicodeDecodeError:
        raise OcxError("The value is not UTF-8 text. Encode it with base64 first.") from None
    _put(store, name.strip(), patterns, plain_secret(text))
    where = ", ".join(getattr(store.get(name.strip()), "patterns", ())) or "any pattern that names it"
    click.echo(f"The secret {name.strip()} of {store.project} is set on this node, for {where}.", err=True)


@_with_list_and_remove("home", plain_name)
@click.group()
def home() -> None:
    """Keep lasting folders on this node, for caches or an agent's sign-in."""


@home.command()
@click.argument("name")
@_project
@_patterns
@click.option("--network", multiple=True, metavar="HOST", help="A host that the shell may reach. May be repeated.")
def shell(name: str, project: str | None, patterns: tuple[str, ...], network: tuple[str, ...]) -> None:
    """Open a shell in a container with this home, which is made if it is new."""
    store, name, typing = _store("home", project), plain_name(name), sys.stdin.isatty()
    _put(store, name, patterns)
    # The container gets a terminal of its own, and never the operator's.
    command = ["python3", "-c", _ON_A_TERMINAL, "bash"] if typing else ["sh"]
    confined = getattr(store.get(name), "patterns", None) or [None]
    try:
        plan = Plan.read(
            {"command": command, "homes": [name], "pattern": confined[0], "limits": {"network": list(network)}}
        )
    except Invalid as error:
        raise OcxError(f"--network is not valid: {error}.") from error
    with temp_workspace.workspace(launcher.homes_of(plan, store.project)) as workspace:
        launch = launcher.Launch(workspace, plan, {"TERM": os.environ.get("TERM", "dumb")}, site.private_paths())
        with _raw_terminal() if typing else nullcontext(), open(1, "wb", buffering=0, closefd=False) as screen:
            exit = launch.run(_Keys(), screen, str)
    if launch.blocked:
        click.echo(f"Blocked: {', '.join(launch.blocked)}. Allow one with --network.", err=True)
    if exit.limit:
        raise OcxError(exit.cause(plan.limits))
    raise SystemExit(1 if exit.code is None else exit.code)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    modes = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, modes)


class _Keys:
    def read(self, size: int) -> bytes | None:
        return os.read(0, size) if select.select([0], [], [], 0)[0] else None
