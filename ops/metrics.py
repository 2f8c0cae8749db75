"""Prometheus's metrics. They come from the database, so every process gives the same."""

import time
from collections import Counter
from collections.abc import Iterator

from django.db.models import Count, Min, Q
from django.http import HttpResponse
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from rest_framework.request import Request

from core.api.base import ApiView
from core.mirror import authority, heartbeat
from core.mirror.models import Outgoing, Project
from nodes import registry
from ocxlib.errors import NotAllowed
from ocxlib.protocol.constants import Outcome, State
from runs.models import Lease, Run

from . import run_counts
from .models import Notification


class Metrics(ApiView):
    @extend_schema(exclude=True)
    def get(self, request: Request) -> HttpResponse:
        if self.caller.project or not authority.is_operator(self.caller.login):
            raise NotAllowed("Metrics need a token of an admin of the home project. Use: ocx token LOGIN --read-only")
        return HttpResponse(generate_latest(_Collector()), content_type=CONTENT_TYPE_LATEST)


def _gauge(name: str, text: str, label: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(f"ocx_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class _Collector(Collector):
    def collect(self) -> Iterator[Metric]:
        projects = Project.attached()
        whole = [each for each in projects if each.ready]
        yield from _queue(whole)
        yield from _history(whole)
        lags = {each.name: _lag(each) for each in Project.readable()}
        yield _gauge("sync_lag_seconds", "The age of the oldest receipt that is not mirrored.", "project", lags)
        usable: dict[str, float] = {each.name: each.name in lags and not each.held_up for each in projects}
        yield _gauge("repository_up", "1 if it can be read, and no other program has it locked.", "project", usable)
        unwritten: dict[str, float] = {each.name: Outgoing.objects.filter(project=each).count() for each in projects}
        yield _gauge("writes_waiting", "Artifacts that Fossil has not taken yet.", "project", unwritten)
        nodes, busy = registry.known(), Counter(Lease.objects.values_list("node", flat=True))
        yield _gauge("node_ready", "1 if it takes runs.", "node", {each.name: each.status == "ready" for each in nodes})
        yield _gauge("node_slots", "Its slots.", "node", {each.name: each.page.parsed.slots for each in nodes})
        yield _gauge("node_slots_busy", "Those in use.", "node", {each.name: busy[each.name] for each in nodes})
        alive = heartbeat.alive()
        yield _gauge(
            "part_up", "1 if it is alive.", "part", {each: each in alive for each in (heartbeat.SYNC, heartbeat.WORKER)}
        )
        failing = Counter(Notification.objects.exclude(fault="").values_list("channel", flat=True))
        channels: dict[str, float] = {each: failing[each] for each in (Notification.MAIL, Notification.WEBHOOK)}
        yield _gauge("notices_failing", "Notifications whose last try failed.", "channel", channels)


def _queue(projects: list[Project]) -> Iterator[Metric]:
    now, found = timezone.now(), {}
    for project in projects:
        found[project.name] = Run.objects.filter(project=project, state__in=(State.WAITING, State.RUNNING)).aggregate(
            queued=Count("pk", filter=Q(offered=True)),
            manual=Count("pk", filter=Q(held=True)),
            running=Count("pk", filter=Q(state=State.RUNNING)),
            oldest=Min("asked_at", filter=Q(offered=True), default=now),
        )
    texts = {
        "queued": "Runs that wait for a node.",
        "manual": "Runs that wait for a start.",
        "running": "Runs in progress.",
    }
    for key, text in texts.items():
        yield _gauge(f"runs_{key}", text, "project", {name: each[key] for name, each in found.items()})
    ages = {name: max((now - each["oldest"]).total_seconds(), 0) for name, each in found.items()}
    yield _gauge("queue_oldest_seconds", "How long the oldest queued run has waited.", "project", ages)


def _history(projects: list[Project]) -> Iterator[Metric]:
    ended = CounterMetricFamily("ocx_runs_ended", "Runs that have ended.", labels=["project", "outcome"])
    waits = HistogramMetricFamily("ocx_run_wait_seconds", "From request to start, if not manual.", labels=["project"])
    for project in projects:
        counts = run_counts.of(project)
        for outcome in Outcome:
            ended.add_metric([project.name, outcome], counts[outcome])
        buckets = [(bucket, counts[bucket]) for bucket in (*map(str, run_counts.WAITS), "+Inf")]
        waits.add_metric([project.name], buckets, counts[run_counts.WAITED])
    yield from (ended, waits)


def _lag(project: Project) -> float:
    with project.open() as repository:
        oldest = repository.received_at(project.cursor + 1)
    return max(time.time() - oldest, 0) if oldest else 0
