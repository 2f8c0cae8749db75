"""The posts that a run's page shows. A thread of CI runs holds a month of them, and only its own belong there."""

from django.db.models import Q

from core.mirror.conversation import Entry
from core.mirror.models import Post
from ocxlib.protocol import message_finder

from .models import Run

_MOST = 50


def context(run: Run, readable: bool) -> dict[str, object]:
    """All that runs/_posts.html needs. It is the same for everyone who may read the thread."""
    entries, has_others = _entries(run) if readable and not run.job else ([], False)
    return {
        "thread_readable": readable,
        "thread": [(entry, message_finder.prose(entry.text)) for entry in entries],
        "thread_is_cut": has_others,
        "fossil_url": run.project.url + run.topic.path(run.hash),
    }


def _entries(run: Run) -> tuple[list[Entry], bool]:
    """Oldest first, and whether the thread has others."""
    project, topic = run.project, run.topic
    if not _is_ci(run):
        shown, earlier = topic.last_entries(project, _MOST)
        return shown, bool(earlier)
    names = {run.hash, run.started_hash, run.ended_hash} | (set() if run.on_ticket else _replies(run))
    rows = topic.rows(project).filter(artifact__project=project, artifact__hash__in=names)
    keys = list(rows.order_by("-artifact__position").values_list("pk", flat=True)[:_MOST])
    return topic.entries_at(project, keys, topic.last_edits(project)), True


def _is_ci(run: Run) -> bool:
    """OCX asked for it, or a person asked for a check on one of OCX's threads. An agent's run is a conversation."""
    if run.prompt or run.author or "change" in run.request:
        return False
    root = Post.objects.filter(artifact__project=run.project_id, artifact__hash=run.thread, artifact__own=True)
    return run.sender.is_server or root.exists()


def _replies(run: Run) -> set[str]:
    """All that is under its request, but for other runs, which have pages of their own."""
    posts = Post.objects.filter(thread=run.thread, project=run.project_id, artifact__position__gt=run.position)
    found, newest = set[str](), {run.hash}
    while newest and len(found) < 10 * _MOST:
        below = set(
            posts.filter(Q(parent__in=newest) | Q(previous__in=newest)).values_list("artifact__hash", flat=True)
        )
        others = Run.objects.filter(pk__in=[Run.key_of(run.project_id, name) for name in below])
        newest = below - found - set(others.values_list("hash", flat=True))
        found |= newest
    return found
