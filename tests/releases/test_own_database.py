"""Going back to a kept copy of the database. scripts/test runs this file on PostgreSQL too."""

import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from ocxweb.accounts.models import Token
from ocxweb.mirror.models import Outgoing, Project
from releases.own import database
from runs.models import Lease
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
    hold = server.begin()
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
    assert (mirror(), len(repo.said()), Outgoing.objects.count()) == (before, said, 0)
    assert (list(Token.objects.values()), Lease.objects.get().claim) == (tokens, hold.claim)
    assert [each.get("/api/v1/runs/").status_code for each in (made, revoked)] == [200, 401]
    assert browser.get("/").status_code == 200
    assert server.node.finish(hold).status_code == 200
    assert server.api("dev").get("/api/v1/runs/").status_code == 200


def test_a_database_that_this_version_can_read_is_only_migrated(server, tmp_path):
    database.take_over(tmp_path / "none", back=False)
    assert Project.objects.get().ready
