"""What an operator may do by mistake around a backup, a restore or an upgrade."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import psycopg
import pytest

from tests.stored.make import HERE
from tests.support import services, wait_for
from tests.support.stack import Stack

FIRST = min(HERE.glob("*.tar.xz"))


@pytest.fixture
def stack(tmp_path):
    """With the data folder and the backup of the first release."""
    subprocess.run(["tar", "-xf", FIRST, "--no-same-owner"], cwd=tmp_path, check=True)
    with Stack(tmp_path) as stack:
        yield stack


def test_a_command_before_the_first_start_of_a_new_version_says_what_to_do(stack):
    assert "out of date. Run `ocx up` or `ocx init`" in stack.ocx("backup", "new.zip").stderr
    assert stack.ocx("init").returncode == 0
    assert stack.ocx("backup", "new.zip").returncode == 0


def test_a_copy_of_the_first_releases_folder_leaves_the_originals_repository_alone(stack, tmp_path):
    listed = json.loads((stack.data / "site.json").read_text())
    assert "saved_in" not in listed
    listed["projects"][0]["path"] = str(stack.data / "projects/starter.fossil")
    (stack.data / "site.json").write_text(json.dumps(listed))
    copy = shutil.copytree(stack.data, tmp_path / "copy", symlinks=True)
    assert stack.ocx("init", OCX_DATA=str(copy)).returncode == 0
    assert json.loads((copy / "site.json").read_text())["projects"][0]["path"] == f"{copy}/projects/starter.fossil"


def test_a_restore_that_was_killed_is_not_started_and_can_be_repeated(stack):
    shutil.rmtree(stack.data)
    with subprocess.Popen([stack.program, "restore", "backup.zip"], cwd=stack.folder, env=stack.env) as restoring:
        wait_for((stack.data / "secret-key").exists)  # Django is still to be loaded
        restoring.kill()
    for command in (["init"], ["backup", "half.zip"]):
        assert "has not ended" in stack.ocx(*command).stderr
    inside = shutil.copy(stack.folder / "backup.zip", stack.data)
    assert "Nothing was changed" in stack.ocx("restore", inside).stderr
    assert stack.ocx("restore", "backup.zip").returncode == 0
    assert stack.ocx("init").returncode == 0
    assert stack.query("SELECT count(*) FROM accounts_token") == [(1,)]


def test_an_address_that_is_no_longer_given_is_named(stack):
    assert "Warning: The last" not in stack.ocx("init", OCX_APPS_DOMAIN="apps.example.org").stdout
    assert "The last start had OCX_APPS_DOMAIN" in stack.ocx("init").stdout


def test_postgresql_is_neither_begun_without_the_typed_secrets_nor_migrated_by_a_refused_restore(stack, tmp_path):
    assert stack.ocx("init").returncode == 0
    with closing(sqlite3.connect(stack.data / "ocx.sqlite3")) as db, db:
        db.execute(
            """INSERT INTO nodes_sealedsecret (node_id, project, pattern, name, key, sealed, by, at)
               VALUES ('builder', 'starter', 'p', 'KEY', '', x'00', 'admin', '2026-01-01')"""
        )
    with services.postgresql() as url:
        assert "secrets that were typed" in stack.ocx("init", DATABASE_URL=url).stderr
        (stack.data / "ocx.sqlite3").rename(tmp_path / "aside")
        assert stack.ocx("init", DATABASE_URL=url).returncode == 0
        with psycopg.connect(url, autocommit=True) as db:
            db.execute("DROP TABLE runs_fetchfailure; DELETE FROM django_migrations WHERE name LIKE '%fetch_failure'")
            refused = stack.ocx("restore", "backup.zip", DATABASE_URL=url, OCX_DATA=str(tmp_path / "new"))
            assert "is in use, and nothing was changed" in refused.stderr
            assert db.execute("SELECT to_regclass('runs_fetchfailure')").fetchone() == (None,)
