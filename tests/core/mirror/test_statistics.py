from django.db import connection

from core.mirror import statistics
from core.mirror.models import Artifact


def counted_artifacts():
    with connection.cursor() as cursor:
        cursor.execute("SELECT stat FROM sqlite_stat1 WHERE tbl = 'mirror_artifact' AND idx LIKE '%digest%'")
        return [int(stat.split()[0]) for (stat,) in cursor.fetchall()]


def test_the_first_sweep_replaces_statistics_that_an_earlier_version_made_up(server, monkeypatch):
    monkeypatch.setattr(statistics, "_analyzed_at", None)
    with connection.cursor() as cursor:
        cursor.execute("UPDATE sqlite_stat1 SET stat = '1000000 10'")
    stored = Artifact.objects.count()
    server.sweep()
    assert counted_artifacts() == [stored]


def test_statistics_are_taken_again_only_after_enough_receipts(repo, server, monkeypatch):
    monkeypatch.setattr(statistics, "_analyzed_at", None)
    monkeypatch.setattr(statistics, "_RECEIPTS", 2)
    server.sweep()
    (before,) = counted_artifacts()
    for expected in (before, before + 2):
        repo.post("One more")
        server.sync()
        server.sweep()
        assert counted_artifacts() == [expected]
