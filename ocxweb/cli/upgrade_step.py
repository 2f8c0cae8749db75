"""`ocx upgrade-step`: what one version of OCX asks of another. Any later one must still answer these."""

import os
import sys
import traceback
from pathlib import Path

import click
from django.core.management import call_command

from core.cli import set_up_django
from ocxlib.errors import OcxError
from ops.self_upgrade import database, preview_data
from ops.self_upgrade.preview import HAS_APP_HOST, MIGRATION_FAILED

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("path", type=_PATH)
def keep(path: Path) -> None:
    """Copy the database."""
    set_up_django()

    database.keep(path)


@click.command()
@click.argument("kept", type=_PATH)
@click.option("--back", is_flag=True)
def take_over(kept: Path, back: bool) -> None:
    """Make the database one that this version can migrate."""
    database.take_over(kept, back=back)


@click.command()
@click.argument("folder", type=_PATH)
def copy(folder: Path) -> None:
    """Fill a preview's data folder."""
    set_up_django()

    preview_data.for_preview(folder)


@click.command()
def preview() -> None:
    """In a container: migrate the copy, and serve the pages."""
    if HAS_APP_HOST not in os.environ:
        raise OcxError(
            "This version needs Caddy and an app host, which the installed OCX does not start. So it cannot be "
            "accepted as a release. Install it, as its CHANGELOG.md says."
        )
    try:
        call_command("migrate", skip_checks=True)
    except Exception:
        traceback.print_exc()
        raise SystemExit(MIGRATION_FAILED) from None

    preview_data.revive_accounts()
    # Not ocxweb.wsgi, whose threads would answer requests about releases.
    options = [f"--bind=127.0.0.1:{os.environ['PORT']}", "--threads=8", "--no-control-socket", "--log-level=warning"]
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, "-Pm", "gunicorn", "django.core.wsgi:get_wsgi_application()", *options])
