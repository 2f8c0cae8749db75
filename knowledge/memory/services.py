"""Write to the memory. OCX sends each event itself, so no one can push one."""

import json
import secrets
from collections.abc import Collection, Iterable
from sqlite3 import Row

from core.accounts.audience import may_copy
from core.accounts.people import Actor
from core.mirror import lookup, sealed_files, sync
from core.mirror.models import Tag
from knowledge.documents import CAPABILITIES
from ocxlib.errors import NotAllowed, NotFound, OcxError
from ocxlib.fossil import artifacts
from ocxlib.fossil.cards import name_of
from ocxlib.protocol import message_finder
from ocxlib.protocol.constants import SERVER
from runs.models import Run

from . import citations, copies, item_index, queries, storage
from .access import HAS_RIGHTS, Reader
from .storage import Action, Citation, Event, Evidence, Visibility

CHARACTERS = 8000
DECISIONS = (Action.PROMOTE, Action.DISMISS, Action.WIDEN, Action.ALLOW, Action.WITHHOLD)


def _write(actor: Actor, event: Event, items: Iterable[str], files: Iterable[bytes] = ()) -> list[str]:
    """The items that it is about. If the call is a repeated one, those of the first."""
    value = json.dumps(event.fields())
    tags = tuple(artifacts.Tag("+", storage.TAG, item, value) for item in items)
    name = sync.write(actor.project, artifacts.Control(date=artifacts.next_date(), user=SERVER, tags=tags), files)
    written = Tag.objects.filter(artifact__project=actor.project, artifact__hash=name)
    return list(written.values_list("target", flat=True))


def _check_writer(actor: Actor) -> None:
    """A run has its pattern's say."""
    if not actor.run:
        actor.require_developer("write to the memory")


def _record(reader: Reader, text: str, source: str, visibility: Visibility, corrected: Row | None = None) -> str:
    actor, text = reader.actor, message_finder.normalized(text).strip()
    _check_writer(actor)
    if not 0 < len(text) <= CHARACTERS:
        raise OcxError(f"An item needs some text, and at most {CHARACTERS:,} characters. Keep to one finding.")
    own = Citation(kind="run", name=actor.run.id, version=actor.run.id) if actor.run else None
    cited = citations.cite(actor, source) if source.strip() else own
    if not cited and corrected and (earlier := json.loads(corrected["source"])):  # or it could never turn stale
        cited = Citation.model_validate(earlier)
    needs = {"j" if visibility == "public" else "o", reader.needs, CAPABILITIES.get(cited.kind, "") if cited else ""}
    in_plain = visibility == "public"
    if actor.run:
        if in_plain and sealed_files.has_read_items(actor.project.name, actor.run.id):
            raise NotAllowed("This run has read items that are not public, and may repeat them. Record it as internal.")
        run = Run.objects.get(pk=Run.key_of(actor.project.name, actor.run.id))
        needs |= run.output_needs
        # Fossil shows any file to those who may read code.
        in_plain = in_plain and not run.is_sealed and may_copy(actor.project, needs=run.output_needs, to="o")
    # Or a run could write for the whole project, by correcting any item of it.
    scoped = None if actor.run else corrected
    evidence = Evidence(
        text=text,
        visibility=visibility,
        level=scoped["level"] if scoped else reader.level,
        context=json.loads(scoped["context"]) if scoped else reader.context,
        needs="".join(sorted(needs | set(corrected["needs"] if corrected else ""))),
        by=actor.login,
        writer=actor.clearance.writer if actor.clearance.hosted else "",
        source=cited,
        corrects=corrected["id"] if corrected else "",
        nonce=secrets.token_hex(8),
    )
    content = b"" if sync.was_written() else storage.store(actor.project.name, evidence, in_plain=in_plain)
    return _write(actor, Event(act=Action.INGEST.value, by=actor.login), [name_of(content)], [content])[0]


def ingest(reader: Reader, text: str, visibility: Visibility, source: str) -> str:
    return _record(reader, text, source, visibility)


def correct(reader: Reader, item: str, text: str, source: str) -> tuple[str, Row]:
    """In the item's scope, or in a run's own. It is never public: its writer chose nothing of the kind."""
    with queries.opened(reader) as memory:
        row = memory.one(item)
    visibility: Visibility = "confidential" if row["visibility"] == "confidential" else "internal"
    return _record(reader, text, source, visibility, row), row


def forget(reader: Reader, item: str) -> tuple[str, bool]:
    """Its id, and whether it is hidden already. One's own is, unless a person has decided anything about it."""
    actor = reader.actor
    _check_writer(actor)
    with queries.opened(reader) as memory:
        row = memory.one(item, HAS_RIGHTS) if sync.was_written() else memory.one(item)
    is_own = row["by"] == actor.login and not (row["decided_by"] or row["series"])
    _write(actor, Event(act=(Action.WITHDRAW if is_own else Action.ASK_TO_FORGET).value, by=actor.login), [row["id"]])
    return row["id"], is_own


def feedback(reader: Reader, retrieval: str, outcome: str, item: str) -> list[str]:
    """Each login has one vote on an item, which its last feedback sets."""
    with queries.opened(reader) as memory:
        items = memory.retrieved(retrieval)
    if item.strip() and not (items := [each for each in items if each.startswith(lookup.hash_in(item) or "none")]):
        raise NotFound(f'That retrieval has no item "{item.strip()[:80]}". Give one of its ids, or none for all.')
    return _write(reader.actor, Event(act=Action.FEEDBACK.value, by=reader.actor.login, to=outcome), items)


def check_reviewer(actor: Actor) -> None:
    actor.require_developer("review the memory")


def decide(actor: Actor, item: str, verb: str, to: str = "", level: str = "") -> None:
    """For the review page alone. No tool may call it. With `level`, the item is widened to that too."""
    check_reviewer(actor)
    events, reader = [Event(act=verb, by=actor.login, to=to)], Reader.of(actor)
    with queries.opened(reader) as memory:
        row = memory.one(item, HAS_RIGHTS)
    if level and level != row["level"]:
        events.append(Event(act=Action.WIDEN.value, by=actor.login, to=level))
    if verb not in DECISIONS or not all(item_index.changes_by(row, event) for event in events):
        raise OcxError("The item has changed since you opened the page, so nothing was done. Look at it again.")
    for event in events:
        _write(actor, event, [row["id"]])


def destroy(
    actor: Actor, item: str, shown: Collection[str] | None, ticked: Collection[str]
) -> tuple[copies.Copies, bool]:
    """With the ticked ones of the copies that were shown, or else with all. Also says whether the index is wiped."""
    check_reviewer(actor)
    with queries.opened(reader := Reader.of(actor)) as memory:
        row = memory.one(item, HAS_RIGHTS)
        found = copies.find(memory, row)
    if shown is not None:
        if any(each["id"] not in shown for each in found.items):
            raise OcxError("A copy was recorded since you opened the page, so nothing was done. Look at it again.")
        found.items = [each for each in found.items if each["id"] in ticked]
    targets = [row["id"], *(each["id"] for each in found.items), *found.unfinished_runs]
    _write(actor, Event(act=Action.DESTROY.value, by=actor.login), targets)
    with queries.opened(reader) as memory:  # which deletes their keys and words
        return found, not item_index.is_on(memory.db, item_index.UNWIPED + row["id"])


def allow_all(actor: Actor, allowed: bool) -> None:
    actor.require_admin("say this for the whole project")
    event = Event(act=(Action.ALLOW if allowed else Action.WITHHOLD).value, by=actor.login)
    _write(actor, event, [item_index.PROJECT_WIDE], [storage.WHOLE_PROJECT])
