"""The package list and the migrations keep up with the code."""

import tomllib
from pathlib import Path

from django.core.management import call_command

from ocxlib import PACKAGES

TOP = Path(__file__).parent.parent


def test_every_package_is_shipped():
    packages = {path.parent.name for path in TOP.glob("*/__init__.py")}
    build = tomllib.loads((TOP / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]
    assert set(PACKAGES) == set(build["wheel"]["packages"]) == packages
    for listed in (build["sdist"]["only-include"], (TOP / ".dockerignore").read_text().replace("!", "").split()):
        assert packages | set(build["wheel"]["force-include"]) <= set(listed)


def test_no_migration_is_missing(db):
    call_command("makemigrations", check=True, dry_run=True, verbosity=0)
