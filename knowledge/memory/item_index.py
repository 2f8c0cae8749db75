"""The index's section for the memory. It replays the events, and makes evidence of each finished run."""

import json
from contextlib import suppress
from datetime import datetime
from sqlite3 import Row

from django.db.models import QuerySet

from core.mirror.models import Artifact, Post, Project, Tag, TicketChange
from knowledge import answers, index, words
from knowledge.index import Db
from knowledge.index_sync import Section
from ocxlib.errors import suppress_lasting
from ocxlib.fossil.cards import name_of
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import message_finder
from ocxlib.protocol.constants import SERVER, Kind
from runs.models import Run

from . import storage
from .storage import LEVELS, WEIGHTS, Action, Citation, Event, Evidence

UNCONFIRMED, KNOWLEDGE, RETIRED = "unconfirmed", "knowledge", "retired"
WAITING = "(forget_asked_by != '' OR (status = 'unconfirmed' AND series = ''))"
UNWIPED = "unwiped/"
"""Before a destroyed item's id: the switch that is on while the index's files may hold its words."""
PROJECT_WIDE = name_of(storage.WHOLE_PROJECT)

_TABLES = {
    "items": """TABLE items(number INTEGER PRIMARY KEY, id UNIQUE, at, by, writer, visibility, needs, level, context,
                scope, source, corrects, series, status, allowed, forget_asked_by, decided_by)""",
    "item_words": f"VIRTUAL TABLE item_words USING fts5(text UNINDEXED, body, parts, {index.TOKENIZER})",
    "votes": "TABLE votes(item, by, weight, PRIMARY KEY (item, by))",
    "switches": "TABLE switches(name PRIMARY KEY)",
    "destroyed": "TABLE destroyed(id PRIMARY KEY)",
    "items_by_series": "INDEX items_by_series ON items(series)",
    "items_by_status": "INDEX items_by_status ON items(status)",
    "items_waiting": f"INDEX items_waiting ON items(number) WHERE {WAITING}",
}


def _add_batch(db: Db, project: Project, artifacts: QuerySet[Artifact]) -> None:
    own = artifacts.filter(own=True)
    rows: list[Tag | Post | TicketChange] = []
    rows += Tag.objects.filter(artifact__in=own.filter(sender=SERVER), name=storage.TAG).select_related(
        "artifact__receipt"
    )
    for model in (Post, TicketChange):
        rows += model.objects.filter(artifact__in=own, text__contains=f'"kind": "{Kind.ENDED}"').select_related(
            "artifact"
        )
    runs = _ended_by(project, [row for row in rows if not isinstance(row, Tag)])
    with project.open() as repository:
        for row in sorted(rows, key=lambda each: each.artifact.position):
            if isinstance(row, Tag):
                with suppress(ValueError):  # a later version's
                    _apply(db, project, repository, row, Event.read(json.loads(row.value)))
            elif run := runs.get(row.artifact.hash):
                _finished(db, run, row)


def _ended_by(project: Project, reports: list[Post | TicketChange]) -> dict[str, Run]:
    """The runs that had started, by the hash of their `ended`."""
    messages = (message_finder.find(report.text, block_bytes=len(report.text) * 4) for report in reports)
    keys = [
        Run.key_of(project.name, str(each.fields.get("run")))
        for each in messages
        if isinstance(each, message_finder.Message)
    ]
    return {run.ended_hash: run for run in Run.objects.filter(pk__in=keys, shunned=False).exclude(started_hash="")}


def _add(db: Db, id: str, at: datetime, evidence: Evidence, series: str = "") -> None:
    row = evidence.model_dump() | {"id": id, "at": at.isoformat(), "series": series, "status": UNCONFIRMED}
    row["scope"] = storage.scope_of(evidence.level, evidence.context)
    row |= {name: json.dumps(row[name]) for name in ("context", "scope", "source")}
    sql = """INSERT OR IGNORE INTO items VALUES (NULL, :id, :at, :by, :writer, :visibility, :needs, :level, :context,
             :scope, :source, :corrects, :series, :status, 0, '', '')"""
    if (added := db.execute(sql, row)).rowcount:
        sql = "INSERT INTO item_words(rowid, text, body, parts) VALUES (?, ?, ?, ?)"
        db.execute(sql, [added.lastrowid, evidence.text, *words.columns(evidence.text)])


def _remove(db: Db, condition: str, value: str) -> None:
    numbers = db.execute(f"DELETE FROM items WHERE {condition} RETURNING number", [value]).fetchall()
    db.executemany("DELETE FROM item_words WHERE rowid = ?", numbers)


def _finished(db: Db, run: Run, report: Post | TicketChange) -> None:
    """Its `ended` is the artifact. It may repeat whatever the run has read, and so has no more readers."""
    id = report.artifact.hash
    if _is_compared(run) or run.command == answers.PROGRAM:  # an answer only repeats what the search finds
        return
    if run.job:  # its pipeline sums it up
        return
    if db.execute("SELECT 1 FROM destroyed WHERE id = ?", [run.hash]).fetchone():  # its prompt was, while it ran
        return
    asked = f"{run.title} was asked: {_beginning(run.prompt, 1000)}\n\n" if run.prompt else f"{run.title}: "
    withheld = run.whole_ended if run.is_sealed else {}  # or else the item would be only a link
    said = [withheld.get("words"), withheld.get("note"), message_finder.prose(report.text)]
    evidence = Evidence(
        text=asked + _beginning("\n\n".join(filter(None, said)), 2000),
        visibility="internal" if run.has_read_items else "public",
        level="project",
        context={"task": run.thread, "session": run.hash},
        needs="".join(sorted(run.output_needs | run.report_needs if withheld else run.output_needs)),
        by=run.author or report.artifact.sender,
        source=Citation(kind="run", name=run.hash, version=id),
    )
    # A thousand green test runs say no more than the last.
    series = id if run.prompt else f"{run.title} {run.outcome} {evidence.needs}"
    _remove(db, "series = ? AND decided_by = ''", series)
    _add(db, id, run.ended_at or run.asked_at, evidence, series)


def _beginning(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… (The rest is in the run.)"


def _is_compared(run: Run) -> bool:
    """An attempt or its check. Their evidence would hand every later attempt at that task the answer."""
    cause = Run.objects.filter(pk=Run.key_of(run.project_id, run.cause)).first() if run.cause else None
    return any("attempt" in each.request for each in (run, cause) if each)


def _apply(db: Db, project: Project, repository: Repository, tag: Tag, event: Event) -> None:
    id = tag.target
    if event.act == Action.INGEST:
        with suppress_lasting():
            is_there = any(not blob.shunned for blob in repository.blobs([id]))
            if is_there and (evidence := storage.load(project.name, id, repository.read(id))):
                _add(db, id, tag.artifact.receipt.at, evidence)
    elif event.act == Action.DESTROY:
        storage.destroy_key(project.name, id)
        _remove(db, "id = ?", id)
        db.execute("REPLACE INTO destroyed VALUES (?)", [id])
        db.execute("REPLACE INTO switches VALUES (?)", [UNWIPED + id])
    elif id == PROJECT_WIDE:
        allow = "REPLACE INTO switches VALUES ('allowed')"
        db.execute(allow if event.act == Action.ALLOW else "DELETE FROM switches WHERE name = 'allowed'")
    elif event.act == Action.FEEDBACK:
        db.execute("REPLACE INTO votes VALUES (?, ?, ?)", [id, event.by, WEIGHTS.get(event.to, 0)])
    elif item := db.execute("SELECT * FROM items WHERE id = ?", [id]).fetchone():
        changes = changes_by(item, event)
        if changes.get("status") == KNOWLEDGE:
            changes |= _replace_corrected(db, item, event.by)
        for name, value in changes.items():
            db.execute(f"UPDATE items SET {name} = ? WHERE id = ?", [value, id])


def _replace_corrected(db: Db, item: Row, by: str) -> dict[str, object]:
    """Retires what the item corrects, and returns that one's scope if it is the wider."""
    sql = "UPDATE items SET status = ?, decided_by = ? WHERE id = ? RETURNING level, context, scope"
    corrected = db.execute(sql, [RETIRED, by, item["corrects"]]).fetchall()
    return next((dict(row) for row in corrected if LEVELS.index(row["level"]) > LEVELS.index(item["level"])), {})


def wider_levels(item: Row) -> list[str]:
    context = json.loads(item["context"]) | {"project": "any"}
    return [each for each in LEVELS[LEVELS.index(item["level"]) + 1 :] if context.get(each) and each != "session"]


def changes_by(item: Row, event: Event) -> dict[str, object]:
    """Nothing, if the event no longer fits. So a late promotion cannot revive what was corrected or forgotten."""
    changes: dict[str, object] = {}
    match event.act if item["status"] != RETIRED or event.act == Action.DISMISS else "":
        case Action.ASK_TO_FORGET:
            return {"forget_asked_by": event.by}
        case Action.WITHDRAW if item["status"] == UNCONFIRMED:
            return {"status": RETIRED, "forget_asked_by": event.by}
        case Action.PROMOTE:
            source = json.loads(item["source"])
            source = source | {"version": event.to} if source and event.to else source
            changes = {"status": KNOWLEDGE, "forget_asked_by": "", "source": json.dumps(source)}
        case Action.DISMISS:
            changes = {"status": RETIRED, "forget_asked_by": ""}
        case Action.WIDEN if event.to in wider_levels(item):
            changes = {"level": event.to, "scope": json.dumps(storage.scope_of(event.to, json.loads(item["context"])))}
        case Action.ALLOW | Action.WITHHOLD:
            changes = {"allowed": event.act == Action.ALLOW}
    return changes and changes | {"decided_by": event.by}


def is_on(db: Db, switch: str) -> bool:
    return bool(db.execute("SELECT 1 FROM switches WHERE name = ?", [switch]).fetchone())


def _wipe(db: Db) -> None:
    """FTS5 only marks deleted words, and the log keeps old pages. If a reader blocks this, the next use retries."""
    if due := db.execute("SELECT name FROM switches WHERE name LIKE ? || '%'", [UNWIPED]).fetchall():
        db.execute("INSERT INTO item_words(item_words) VALUES ('optimize')")
        if not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            db.executemany("DELETE FROM switches WHERE name = ?", due)


SECTION = Section("memory", _TABLES, _add_batch, after_sync=_wipe)
