"""What a run has printed since each of its viewers last heard, read once for all of them."""

from dataclasses import dataclass
from functools import cache

from django.contrib.sessions.models import Session
from django.db import close_old_connections
from django.template.loader import render_to_string
from django.utils import timezone

from core.accounts import people
from ocxlib import events
from ocxlib.errors import OcxError

from . import hot_queries, log_lines, logs
from .models import Run

VIEWER = "ocx.log_viewer"
"""A stream puts this key in its request. If the view lets it in, it leaves a Viewer there."""


@dataclass
class Viewer:
    run: str
    topics: set[str]
    session: str
    login: str
    rights: object
    """All that the view's decision rested on."""
    offset: int = 0
    seen: tuple[int, str] | None = None

    @classmethod
    def of(cls, run: Run, actor: people.Actor, session: str) -> "Viewer":
        rights = people.current(actor.login), actor.capabilities, run.output_needs
        return cls(run.key, logs.topics(run) | {events.EVERYTHING}, session, actor.login, rights)


def news(key: str, viewers: list[Viewer]) -> list[str | None]:
    """For each its part as HTML, or nothing new. None if its rights may have changed, so that it must ask again."""
    try:
        run = hot_queries.run(key)
        return _news(run, viewers) if run and not run.shunned else [None] * len(viewers)
    except OcxError:
        return [None] * len(viewers)
    finally:
        close_old_connections()


def _news(run: Run, viewers: list[Viewer]) -> list[str | None]:
    with logs.open_log(run) as log:
        now = log.seek(0, 2), run.state
        # After the size, so that whatever a run read before it printed this is counted in its needs.
        needs, times = (hot_queries.run(run.key) or run).output_needs, logs.times_of(run, log)
        unexpired = Session.objects.filter(pk__in={each.session for each in viewers}, expire_date__gt=timezone.now())
        sessions = set(unexpired.values_list("pk", flat=True))

        @cache
        def rights(login: str) -> object:
            return people.current(login), people.actor(run.project, login).capabilities, needs

        @cache
        def since(offset: int) -> tuple[int, str]:
            """Only the last part, if there are more. The page loads the others when they are scrolled to."""
            part = log_lines.newest(log, times, offset, now[0])
            return part.end, render_to_string("runs/_log_part.html", {"run": run, "part": part})

        def tell(viewer: Viewer) -> str | None:
            if viewer.session not in sessions or viewer.rights != rights(viewer.login):
                return None
            if viewer.seen == now:
                return ""
            viewer.seen, (viewer.offset, html) = now, since(viewer.offset)
            return html

        return list(map(tell, viewers))
