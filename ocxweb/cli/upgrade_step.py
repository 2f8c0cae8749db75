"""`ocx upgrade-step`: what one version of OCX asks of another. Any later one must still answer these."""

import json
import os
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

import click

from core.cli import load_django, set_up_django
from ocxlib import site

_PATH = click.Path(path_type=Path)


@click.group(hidden=True)
def step() -> None:
    pass


@step.command()
def parts() -> None:
    """Print the parts that are restarted in an upgrade."""
    from ocxweb.supervisor.services import all_of
    from ocxweb.supervisor.upgrader import LASTING_SERVICES

    click.echo(json.dumps([asdict(service) for service in all_of(site.load()) if service.name not in LASTING_SERVICES]))


@step.command()
@click.argument("path", type=_PATH)
def keep(path: Path) -> None:
    """Copy the database."""
    set_up_django()
    from ops.self_upgrade import database

    database.keep(path)


@step.command()
@click.argument("kept", type=_PATH)
@click.option("--back", is_flag=True)
def take_over(kept: Path, back: bool) -> None:
    """Make the database one that this version can migrate."""
    load_django()
    from ops.self_upgrade import database

    database.take_over(kept, back=back)


@step.command()
@click.argument("folder", type=_PATH)
def copy(folder: Path) -> None:
    """Fill a preview's data folder."""
    set_up_django()
    from ops.self_upgrade import preview_data

    preview_data.for_preview(folder)


@step.command()
def preview() -> None:
    """In a container: migrate the copy, and serve the pages."""
    import django
    from django.core.management import call_command

    from ops.self_upgrade.preview import MIGRATION_FAILED

    os.environ |= {"OCX_DATA": os.environ["OCX_APP_DATA"], "OCX_SCRATCH": "/tmp"}
    os.environ["DJANGO_SETTINGS_MODULE"] = "ocxweb.preview_settings"
    django.setup()
    try:
        call_command("migrate", skip_checks=True)
    except Exception:
        traceback.print_exc()
        raise SystemExit(MIGRATION_FAILED) from None
    from ops.self_upgrade import preview_data

    preview_data.revive_accounts()
    # Not ocxweb.wsgi, whose threads would answer requests and start apps.
    options = [f"--bind=127.0.0.1:{os.environ['PORT']}", "--threads=8", "--no-control-socket", "--log-level=warning"]
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, "-Pm", "gunicorn", "django.core.wsgi:get_wsgi_application()", *options])
