"""Import a command only when it is used, and set Django up first if its module needs that."""

import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import click

from ocxlib.errors import OcxError


def load(target: str) -> Any:
    """`target` is `module:name`."""
    try:
        return pkgutil.resolve_name(target)
    except ImportError as error:
        if sys.platform == "linux":
            raise
        raise OcxError("This needs Linux. To use a server from here, run `ocx login URL`.") from error


def load_django(settings: str = "ocxweb.settings") -> None:
    load("core.cli:load_django")(settings)


class LazyCommand(click.Command):
    """Stands for the command at `target` in listings. One with no summary is hidden."""

    def __init__(self, name: str, target: str, setup: Callable[[], None] | None = None, summary: str = "") -> None:
        super().__init__(name, help=summary, hidden=not summary)
        self.target, self.setup = target, setup

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        if self.setup:
            self.setup()
        command: click.Command = load(self.target)
        return command.make_context(*arguments, **options)
