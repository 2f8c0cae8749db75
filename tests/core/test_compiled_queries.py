"""A query that is compiled once does what the ORM would, each time."""

from datetime import UTC, datetime, timedelta

import pytest
from django.forms.models import model_to_dict

from core import compiled_queries
from core.mirror.models import Artifact, Heartbeat
from runs.models import Run

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def heartbeats(db):
    return Heartbeat.objects.bulk_create(
        Heartbeat(f"{hours}%s", NOON, NOON + timedelta(hours=hours)) for hours in range(12)
    )


@pytest.mark.parametrize("shape", [lambda rows: rows, lambda rows: rows.values_list("at", "part")])
def test_rows_are_those_of_the_orm(heartbeats, shape):
    def build(parts, after):
        return shape(Heartbeat.objects.filter(part__in=parts, at__gt=after).order_by("-at"))

    compiled, parts = compiled_queries.rows(build), [each.part for each in heartbeats]
    for some, found in ((parts[:3], 2), (parts[4:7], 3), (parts[:1], 0), (parts, 11), ([], 0)):
        assert compiled(some, NOON) == list(build(some, NOON))
        assert len(compiled(some, NOON)) == found


def test_instances_come_with_their_json_and_what_is_selected_along(repo, server, django_assert_num_queries):
    run = server.run(repo.shell("true"))
    runs = compiled_queries.rows(lambda project, offered: Run.objects.filter(project=project, offered=offered))
    assert [[model_to_dict(each) for each in runs(server.project, flag)] for flag in (True, False)] == [
        [model_to_dict(run)],
        [],
    ]
    named = compiled_queries.rows(lambda name: Artifact.objects.filter(hash=name).select_related("receipt"))
    with django_assert_num_queries(1):
        assert [each.receipt.at for each in named(run.hash)] == [run.asked_at]


def test_changes_are_made_once_and_counted(heartbeats):
    move = compiled_queries.change(lambda before, to: Heartbeat.objects.filter(at__lt=before).update(since=to))
    assert [move(each.at, each.at) for each in (heartbeats[5], heartbeats[2], heartbeats[0])] == [5, 2, 0]
    assert [each.since.hour for each in Heartbeat.objects.order_by("at")[:6]] == [14, 14, 17, 17, 17, 12]
    remove, parts = (
        compiled_queries.change(lambda parts: Heartbeat.objects.filter(part__in=parts).delete()),
        [*map(str, range(20))],
    )
    parts = [f"{each}%s" for each in parts]
    assert [remove(some) for some in (parts[:2], parts[1:3], [], parts[:11])] == [2, 1, 0, 8]
    assert list(Heartbeat.objects.all()) == heartbeats[11:]


def test_an_argument_that_the_orm_would_freeze_is_refused(db):
    with pytest.raises(TypeError, match="did not reach the SQL"):
        compiled_queries.rows(lambda projects: Run.objects.filter(project__in=projects))(["demo"])


def test_a_change_works_while_queries_are_logged(heartbeats, django_assert_num_queries):
    move = compiled_queries.change(lambda before: Heartbeat.objects.filter(at__lt=before).update(since=NOON))
    with django_assert_num_queries(2):
        assert [move(heartbeats[3].at), move(heartbeats[1].at)] == [3, 1]
