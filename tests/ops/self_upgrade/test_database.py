"""Going back to a kept copy of the database. scripts/test runs this file on PostgreSQL too."""

from unittest.mock import patch

import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from core.accounts.models import Token
from core.mirror import outbox
from core.mirror.models import Outgoing, Project
from nodes import wire
from ocxlib.errors import Busy
from ops.self_upgrade import database
from runs.models import Lease, Run
from tests.support.server import mirror

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("has_copy", [True, False])
def test_the_way_back_loses_nothing_and_repeats_nothing(repo, server, tmp_path, has_copy):
    repo.pattern("test", command=["true"], checkout=False, on=["trunk"])
    repo.ask(pattern="test")
    server.carry_out()
    revoked, kept = server.api("dev"), tmp_path / "kept.sqlite3"
    if has_copy:
        database.keep(kept)

    Token.objects.all().delete()
    made, browser = server.api("dev"), server.browser("dev")
    repo.commit({"a": "starts the pattern"})
    server.carry_out()
    repo.ask("member", pattern="test")
    repo.post("```json\n{'ocx': 1, 'kind': 'run'}\n```")
    repo.ask(pattern="test")
    lease_id = server.begin()
    repo.grant("member", "4ijkor")
    server.sync()
    before, said, tokens = mirror(), len(repo.said()), list(Token.objects.values())
    with connection.cursor() as cursor:  # as a later version might
        cursor.execute("ALTER TABLE mirror_artifact RENAME COLUMN claimed_user TO named_user")
        cursor.execute("ALTER TABLE accounts_token ADD COLUMN colour text")
        cursor.execute("ALTER TABLE nodes_presence DROP COLUMN why")
    MigrationRecorder(connection).record_applied("mirror", "9999_later")

    database.take_over(kept, back=False)
    assert not database.is_foreign()
    server.sync()
    assert mirror() == before
    assert len(repo.said()) == said
    assert Outgoing.objects.count() == 0
    assert list(Token.objects.values()) == tokens
    assert Lease.objects.get().claim == lease_id.claim
    assert made.get("/api/v1/runs/").status_code == 200
    assert revoked.get("/api/v1/runs/").status_code == 401
    assert browser.get("/").status_code == 200
    assert server.node.finish(lease_id).status_code == 200
    assert server.api("dev").get("/api/v1/runs/").status_code == 200


def test_what_was_read_but_not_yet_answered_is_answered_once(repo, server, tmp_path):
    repo.pattern("test", command=["true"], on=["trunk"])
    server.sync()
    database.keep(tmp_path / "kept")
    repo.commit({"a": "read, and its request is not sent"})
    with patch.object(outbox, "push", side_effect=Busy("Fossil is busy.")):
        server.sync()
    repo.commit({"b": "not read"})
    assert Outgoing.objects.exists()

    database.take_over(tmp_path / "kept", back=True)
    server.sync()
    checkouts = [run.request["checkout"] for run in Run.objects.all()]
    assert len(checkouts) == len(set(checkouts)) == 2


def test_the_queue_follows_the_leases_of_today(repo, server, tmp_path):
    runs = [repo.shell("true") for _ in range(2)]
    server.sync()
    first = server.node.claim().lease_id
    database.keep(tmp_path / "kept")
    assert server.node.claim().lease_id.run == runs[1]
    server.node.call("abandon", wire.Abandon(lease_id=first, why="gave the run back"))

    database.take_over(tmp_path / "kept", back=True)
    server.sync()
    other = server.add_node("other")
    assert other.claim().lease_id.run == runs[0]
    assert other.claim() is None


def test_a_database_that_this_version_can_read_is_only_migrated(server, tmp_path):
    database.take_over(tmp_path / "none", back=False)
    assert Project.objects.get().ready
