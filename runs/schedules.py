"""Runs that a pattern's `schedule` starts. When it last did is read from those runs, so a rebuild repeats none."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from django.utils import timezone

from core.mirror import outbox, transactions
from core.mirror.models import Artifact, Project
from ocxlib.fossil.cards import name_of
from ocxlib.protocol.constants import SERVER, State
from ocxlib.protocol.pages import cron_times
from patterns.models import Pattern

from . import triggers
from .models import Run

_MOST_AHEAD = timedelta(days=1)
"""A time that lies further ahead came from a clock that was wrong, and must not silence the schedule until then."""
_looked: dict[str, datetime] = {}
"""By project: the minute of this process's last look."""


def next_time(line: str, zone: str, after: datetime) -> datetime:
    """In UTC. A time that daylight saving skips is due at the change, and an hour that it repeats counts once."""
    place = ZoneInfo(zone)
    times = cron_times(line, after.astimezone(place))
    every_hour = times.expanded[1] == ["*"]
    while True:
        found: datetime = times.get_next(datetime).astimezone(UTC)
        if found > after and (every_hour or not found.astimezone(place).fold):
            return found


def _last_run(pattern: Pattern) -> Run | None:
    runs = Run.objects.filter(cause=pattern.version, project__name=pattern.project_id, sent_by=SERVER)
    return runs.order_by("-position").first()


def due_at(pattern: Pattern) -> datetime | None:
    """The first time of its schedule since its last such run, or since its page was written. It may be past."""
    settings = pattern.rules.settings
    if not settings or not settings.schedule:
        return None
    if last := _last_run(pattern):
        # The clock may have been set back since.
        since = max(last.asked_at, datetime.fromisoformat(last.request.get("scheduled", last.asked_at.isoformat())))
    else:
        since = Artifact.objects.get(project=pattern.project_id, hash=pattern.version).heard_at
    if since > (now := timezone.now()) + _MOST_AHEAD:
        since = now - timedelta(minutes=1)
    return next_time(settings.schedule, settings.time_zone, since)


def start_due(project: Project) -> None:
    """However many times were missed, it asks for one run, and not before the last one has ended."""
    now = timezone.now().replace(microsecond=0)
    if _looked.get(project.name) == (minute := now.replace(second=0)):
        return
    for pattern in Pattern.objects.filter(project=project, settings__has_key="schedule"):
        key = f"schedule/{name_of(pattern.name.encode())}"
        with transactions.of(project):
            # In this order, because a request leaves the outbox only after it has become a run.
            if outbox.holds(project, key) or not (due := due_at(pattern)) or due > now:
                continue
            if not (last := _last_run(pattern)) or last.state == State.ENDED:
                triggers.ask_on_own_thread(pattern, {"scheduled": now.isoformat(), "cause": pattern.version}, key)
    _looked[project.name] = minute
