"""What is new in a run for each of its viewers: HTML, or nothing, or None if the viewer must ask again to be let in."""

from collections.abc import Sequence
from functools import cache

from django.db import close_old_connections
from django.template.loader import render_to_string

from ocxlib.errors import OcxError

from . import hot_queries, log_lines, logs, page_posts
from .models import Run
from .viewers import Viewer, still_admitted

LOG, POSTS = "log", "posts"


def news(feed: str, key: str, viewers: list[Viewer]) -> Sequence[str | None]:
    try:
        run = hot_queries.run(key)
        if not run or run.shunned or not run.project.ready:
            return [None] * len(viewers)
        return {LOG: _log, POSTS: _posts}[feed](run, viewers)
    except OcxError:
        return [None] * len(viewers)
    finally:
        close_old_connections()


def _posts(run: Run, viewers: list[Viewer]) -> list[str | None]:
    html = render_to_string("runs/_posts.html", {"project": run.project, **page_posts.context(run, readable=True)})
    return [html if is_admitted else None for is_admitted in still_admitted(run, viewers)]


def _log(run: Run, viewers: list[Viewer]) -> list[str | None]:
    with logs.open_log(run) as log:
        now = log.seek(0, 2), run.state
        # After the size, so that whatever a run read before it printed this is counted in its needs.
        needs, times = (hot_queries.run(run.key) or run).output_needs, logs.times_of(run, log)

        @cache
        def since(offset: int) -> tuple[int, str]:
            """Only the last part, if there are more. The page loads the others when they are scrolled to."""
            part = log_lines.newest(log, times, offset, now[0])
            return part.end, render_to_string("runs/_log_part.html", {"run": run, "part": part})

        def tell(viewer: Viewer, is_admitted: bool) -> str | None:
            if not is_admitted or viewer.needs != needs:
                return None
            if viewer.seen == now:
                return ""
            viewer.seen, (viewer.offset, html) = now, since(viewer.offset)
            return html

        return list(map(tell, viewers, still_admitted(run, viewers)))
