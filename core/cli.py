"""What the server's commands share."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import click

from ocxlib import paths, site
from ocxlib.errors import OcxError

user_option = click.option("--user", metavar="LOGIN", help="Act as this admin.  [default: the first Setup user]")


def load_django() -> None:
    if sys.platform != "linux":
        raise OcxError("OCX's server needs Linux. To use one elsewhere, set OCX_URL and OCX_TOKEN.")
    import django
    from django.apps import apps

    if not apps.ready:
        os.environ["DJANGO_SETTINGS_MODULE"] = "ocxweb.settings"
        django.setup()
        from django.db import connections

        atexit.register(gc.freeze)  # or Python would take Django apart, which is a tenth of a short command's time
        atexit.register(connections.close_all)


def set_up_django(*, migrate: bool = False, needs_project: bool = True) -> None:
    if needs_project and not site.load().projects:
        raise OcxError(
            f"{paths.data()} holds no project yet. Run `ocx up`, or type this on the server with its OCX_DATA. "
            "A tool also works from elsewhere, with OCX_URL and OCX_TOKEN."
        )
    missing = OcxError("OCX's database is missing or out of date. Run `ocx up` or `ocx init` to make it from Fossil.")
    if not migrate and not site.variable("DATABASE_URL") and not (paths.data() / "ocx.sqlite3").exists():
        raise missing
    load_django()
    from django.db import OperationalError, connection

    try:
        connection.ensure_connection()
    except OperationalError as error:
        what = "the data folder's disk" if connection.vendor == "sqlite" else "DATABASE_URL"
        raise OcxError(f"The database does not answer. Check {what}. {' '.join(str(error).split())}") from error
    if migrate:
        from django.core.management import call_command

        call_command("migrate", verbosity=0, skip_checks=True)
    elif "mirror_project" not in connection.introspection.table_names():
        raise missing


@contextmanager
def progress_bars(project: str, *, transient: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    from rich import progress

    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.MofNCompleteColumn())
    tasks: dict[str, progress.TaskID] = {}
    bars = progress.Progress(*columns, progress.TimeRemainingColumn(), transient=transient)

    def update(step: str, done: int, total: int) -> None:
        if step not in tasks:
            tasks[step] = bars.add_task(f"{project}: {step.lower()}")
        bars.update(tasks[step], completed=done, total=total)

    with nullcontext() if transient and not bars.console.is_terminal else bars:
        yield update
