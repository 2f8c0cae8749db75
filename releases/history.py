"""All that has happened to an app, the newest first."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from ocxlib.protocol.constants import Kind

from . import states
from .models import App, Release, Request, Serving
from .states import State


@dataclass
class Entry:
    position: int
    hash: str
    """Its post in Fossil."""
    status: str
    action: str
    """What the person did, as in "Accepted"."""
    person: str
    at: datetime | None
    release: Release | None = None
    request: Request | None = None
    """One that was declined."""
    reason: str = ""
    command: str = ""
    can_return: bool = False
    """This was the last time that its release was served, and a rollback may serve it again."""


def page(app: App, size: int, before: int = 0) -> tuple[list[Entry], bool]:
    """Those before this position, and whether there are earlier ones."""

    def some(rows: QuerySet[Any]) -> list[Any]:
        rows = rows.filter(position__gt=app.since)
        return list((rows.filter(position__lt=before) if before else rows)[: size + 1])

    servings, rejections, executions = some(app.servings), some(app.rejections), some(app.executions)
    declined = some(app.requests.filter(answer=Kind.DECLINED, denied=False))
    staged = some(app.releases)
    names = [each.release for each in (*servings, *rejections, *executions)]
    releases = {each.hash: each for each in (*app.releases.filter(hash__in=names), *staged, app.installed) if each}
    now = states.of([app], releases.values())
    asked = app.requests.filter(answer_hash__in=[each.hash for each in (*servings, *rejections)])
    reasons = {each.answer_hash: _reason(each) for each in asked}

    def entry(row: Any, status: str, action: str, **more: Any) -> Entry:
        release, reason = releases.get(row.release), reasons.get(row.hash, "")
        return Entry(row.position, row.hash, status, action, row.person, row.at, release, reason=reason, **more)

    entries = [entry(each, State.REJECTED, "Rejected") for each in rejections]
    entries += [entry(each, "ran", "Command run", command=each.command) for each in executions]
    entries += [_declined(each, each.subject(app)) for each in declined]
    entries += [
        Entry(each.position, each.hash, now[each.hash], "Staged", each.asker, each.at, each)
        for each in staged
        if now[each.hash] not in states.DECIDED
    ]
    ends = _ends(app)
    for serving in servings:
        ended, is_last = ends[serving.hash]
        state = now.get(serving.release)
        action = "Served again" if serving.kind == Kind.ROLLBACK else "Accepted"
        status = State.SERVED if is_last and state == State.SERVED else ended
        can_return = is_last and state in (State.REPLACED, State.ROLLED_BACK)
        entries.append(entry(serving, status, action, can_return=can_return))
    if (installed := app.installed) and ends and not app.servings.filter(release=installed.hash).exists():
        status = State.REPLACED if app.current else State.SERVED
        entries.append(Entry(0, "", status, "", "", None, installed, can_return=status == State.REPLACED))
    entries.sort(key=lambda each: -each.position)
    return entries[:size], len(entries) > size


def _ends(app: App) -> dict[str, tuple[State, bool]]:
    """By a `served`: how it ended, and whether it is the last of its release."""
    found, seen, later = {}, set(), Serving()
    for each in app.servings.only("hash", "release", "kind"):
        found[each.hash] = states.ended_by(later.kind), each.release not in seen
        seen.add(each.release)
        later = each
    return found


def _reason(request: Request) -> str:
    restored = f"/data was restored from snapshot {name[:10]}." if (name := request.fields.get("restore")) else ""
    return f"{request.fields.get('reason') or ''}\n{restored}".strip()


def _declined(request: Request, release: Release | None) -> Entry:
    status = State.FAILED if request.kind == Kind.STAGE else Kind.DECLINED
    action = f"{request.kind.capitalize()} asked for"
    return Entry(
        request.position, request.hash, status, action, request.asker, request.asked_at, release, request, request.note
    )
