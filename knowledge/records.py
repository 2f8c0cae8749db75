"""What a search finds beside texts: a record by its id, and a run or a change by its words."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.db.models import QuerySet
from django.urls import reverse
from django.utils.text import Truncator

from core.accounts.people import Actor
from core.mirror import lookup
from core.mirror.conversation import Topic
from core.mirror.models import Artifact, Checkin, Post, Project, Ticket
from core.web.pages import public_url
from ocxlib.fossil import git_ids
from ocxlib.tools.toolkit import Record, about
from runs.models import Run, headline

from . import index, words
from .index import Db
from .index_sync import Section
from .query import Query
from .ranking import MOST

_BY_ID = 10
_BATCH = 500


class Match(Record):
    kind: str = about("run, change, ticket, check-in or post.")
    id: str
    title: str
    text: str = about("How a run's prompt or a change's description begins.", default="")
    url: str


@dataclass(frozen=True)
class Entry:
    """A record that the reader may see."""

    kind: str
    id: str
    needs: str
    """The capabilities behind what is shown of it."""
    match: Match | None = None
    """Unless it is made only when the entry is shown."""


class Requests(ABC):
    """A kind of record that a post asks for. Its model has `key` and `on_ticket`, as Run does."""

    needs = ""
    """The capabilities that read every one of them, beside that of its thread."""

    @abstractmethod
    def texts(self, keys: list[str]) -> Iterable[tuple[str, str, str]]:
        """For each of these that exists, oldest first: its key, its words, and any further capability behind those."""

    @abstractmethod
    def visible_to(self, actor: Actor) -> QuerySet[Any]: ...

    @abstractmethod
    def matches(self, actor: Actor, rows: list[Any]) -> Iterable[Match]: ...


class _Runs(Requests):
    def texts(self, keys: list[str]) -> Iterator[tuple[str, str, str]]:
        for run in Run.objects.filter(pk__in=keys, shunned=False, denied=False).order_by("position"):
            yield run.key, f"{run.title}\n{run.prompt}", _needs_of(run)

    def visible_to(self, actor: Actor) -> QuerySet[Run]:
        runs = Run.objects.visible_to(actor)
        return runs.exclude(hash=actor.run.id).exclude(thread__in=actor.hidden_threads) if actor.run else runs

    def matches(self, actor: Actor, rows: list[Run]) -> Iterator[Match]:
        Run.load_messages(rows)
        for run in rows:
            actor.note_read(actor.capabilities.intersection(_needs_of(run)))
            source, text = run.source_for(actor), beginning_of(run.prompt_for(actor))
            title = f"{run.title}: {run.status}" + (f" on {source}" if source else "")
            yield Match(kind="run", id=run.hash, title=title, text=text, url=public_url() + run.get_absolute_url())


def _needs_of(run: Run) -> str:
    """An attempt's prompt is from the wiki, and a job's name from a file."""
    return "j" * run.is_attempt + "o" * bool(run.job)


REQUESTS: dict[str, Requests] = {"run": _Runs()}
"""By kind. The app `changes` adds its own, since this one may not import it."""


def beginning_of(text: str) -> str:
    return Truncator(text[:1000]).chars(200)


def _add_batch(db: Db, project: Project, artifacts: QuerySet[Artifact]) -> None:
    posts = artifacts.filter(kind__in=("post", "ticket_change")).values_list("hash", flat=True)
    keys = [Run.key_of(project.name, name) for name in posts]
    for kind, requests in REQUESTS.items() if keys else ():
        rows = ((*words.columns(text), kind, key, needs) for key, text, needs in requests.texts(keys))
        db.executemany("INSERT INTO prompts VALUES (?, ?, ?, ?, ?)", rows)


_COLUMNS = "body, parts, kind UNINDEXED, key UNINDEXED, needs UNINDEXED"
SECTION = Section(
    "prompts", {"prompts": f"VIRTUAL TABLE prompts USING fts5({_COLUMNS}, {index.TOKENIZER})"}, _add_batch
)


def is_id(typed: str) -> bool:
    return bool(lookup.hash_in(typed))


def find(actor: Actor, typed: str, query: Query, matched: float) -> list[Entry]:
    """First those with this id. Nothing is noted as read yet."""
    found: dict[tuple[str, bool], Entry] = {}
    for entry in (*_by_id(actor, typed), *_by_words(actor, query, matched)):
        found.setdefault((entry.id, entry.kind == "ticket"), entry)  # a request's id is also its post's
    return list(found.values())


def shown(actor: Actor, entries: Collection[Entry]) -> list[Match]:
    made: dict[str, Match] = {}
    for kind, requests in REQUESTS.items():
        if keys := [Run.key_of(actor.project.name, each.id) for each in entries if each.kind == kind]:
            rows = list(requests.visible_to(actor).filter(pk__in=keys))
            made |= {match.id: match for match in requests.matches(actor, rows)}
    return [match for each in entries if (match := each.match or made.get(each.id))]


def _entries(kind: str, rows: QuerySet[Any], needs: dict[str, str]) -> dict[str, Entry]:
    """By key."""
    return {
        key: Entry(kind, name, REQUESTS[kind].needs + Topic("", on_ticket).right + needs.get(key, ""))
        for key, name, on_ticket in rows.values_list("key", "hash", "on_ticket")
    }


def _by_id(actor: Actor, typed: str) -> Iterator[Entry]:
    if not (prefix := lookup.hash_in(typed)):
        return
    for kind, requests in REQUESTS.items():
        rows = requests.visible_to(actor).filter(lookup.beginning("key", Run.key_of(actor.project.name, prefix)))
        yield from _entries(kind, rows[:_BY_ID], {}).values()
    for needs, match in _artifacts(actor, prefix):
        yield Entry(match.kind, match.id, needs, match)


def _artifacts(actor: Actor, prefix: str) -> Iterator[tuple[str, Match]]:
    project = actor.project
    named = Artifact.objects.filter(lookup.beginning("hash", prefix), project=project)
    if actor.can("r"):
        tickets = Ticket.objects.filter(lookup.beginning("uuid", prefix), project=project)
        for ticket in tickets.exclude(uuid__in=actor.hidden_threads)[:_BY_ID]:
            url = f"{project.url}/tktview/{ticket.uuid}"
            yield "r", Match(kind="ticket", id=ticket.uuid, title=ticket.title, url=url)
    if actor.can("o"):
        with project.open() as repository:
            commits = git_ids.checkins_beginning(repository, prefix)
        artifacts = Artifact.objects.filter(project=project, hash__in=commits) if commits else named
        checkins = Checkin.objects.filter(artifact__in=artifacts).exclude(artifact__hash__in=actor.hidden_checkins)
        for checkin in checkins.select_related("artifact")[:_BY_ID]:
            name, title = checkin.artifact.hash, f'{checkin.branch}, "{headline(checkin.comment)}"'
            url = public_url() + reverse("checkin", args=[project.name, name])
            yield "o", Match(kind="check-in", id=name, title=title, url=url)
    if actor.can("2"):
        posts = Post.objects.filter(artifact__in=named).exclude(thread__in=actor.hidden_threads)
        for post in posts.select_related("artifact")[:_BY_ID]:
            name, topic = post.artifact.hash, Topic.of(post)
            yield "2", Match(kind="post", id=name, title=topic.title(project), url=project.url + topic.path(name))


def _by_words(actor: Actor, query: Query, matched: float) -> list[Entry]:
    """The newest that have all the words, or the best that have the share `matched` of them."""
    if not query.terms:
        return []
    columns, order = ("body, parts", "rank") if matched else ("'', ''", "rowid DESC")
    sql = f"""SELECT key, needs, {columns} FROM prompts(?) WHERE kind = ? AND trim(needs, ?) = '' ORDER BY {order}"""
    match, entries = query.some_words if matched else query.all_words, list[Entry]()
    with SECTION.current(actor.project) as db:
        for kind, requests in REQUESTS.items():
            every = db.execute(sql, [match, kind, "".join(actor.capabilities)])
            rows = (row for row in every if not matched or query.share(query.count_in(*row[2:])) >= matched)
            found = list[Entry]()
            while len(found) <= MOST and (batch := {row["key"]: row["needs"] for row in islice(rows, _BATCH)}):
                visible = _entries(kind, requests.visible_to(actor).filter(pk__in=batch), batch)
                found += [visible[key] for key in batch if key in visible]
            every.close()
            entries += found[: MOST + 1]
    return entries
