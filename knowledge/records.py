"""What a search finds beside texts: a run, a ticket, a check-in or a post by its id, and a run by its prompt."""

import json
from collections.abc import Iterator

from django.db.models import QuerySet
from django.urls import reverse
from django.utils.text import Truncator

from core.accounts.people import Actor
from core.mirror import lookup
from core.mirror.conversation import Topic
from core.mirror.models import Artifact, Checkin, Post, Project, Ticket
from core.web.pages import public_url
from ocxlib.tools.toolkit import Record, about
from runs.models import Run, headline

from . import index
from .index import Db
from .index_sync import Section

_MOST = 10


class Match(Record):
    kind: str = about("run, ticket, check-in or post.")
    id: str
    title: str
    text: str = about("How a run's prompt begins, if it has one.", default="")
    url: str


def _add_prompts(db: Db, project: Project, artifacts: QuerySet[Artifact]) -> None:
    keys = [Run.key_of(project.name, name) for name in artifacts.filter(kind__in=_POSTS).values_list("hash", flat=True)]
    runs = Run.objects.filter(pk__in=keys, shunned=False, denied=False).order_by("position")
    rows = runs.only("request", "on_ticket", "principal")
    db.executemany(
        "INSERT INTO prompts VALUES (?, ?, ?, ?, ?)",
        ((run.prompt, run.key, run.on_ticket, run.principal, run.is_attempt) for run in rows if run.prompt),
    )


_POSTS = ("post", "ticket_change")
_COLUMNS = "prompt, run UNINDEXED, on_ticket UNINDEXED, principal UNINDEXED, is_attempt UNINDEXED"
SECTION = Section(
    "prompts", {"prompts": f"VIRTUAL TABLE prompts USING fts5({_COLUMNS}, {index.TOKENIZER})"}, _add_prompts
)


def search(actor: Actor, query: str) -> list[Match]:
    """For people. A run gets none, since what it reads must be noted."""
    if actor.run:
        return []
    found: dict[str, Match] = {}
    for match in (*_by_id(actor, query), *_of_runs(actor, _by_prompt(actor, query))):
        found.setdefault(match.id, match)  # a run's id is also its post's
    return list(found.values())


def _by_id(actor: Actor, query: str) -> Iterator[Match]:
    if not (prefix := lookup.hash_in(query)):
        return
    project = actor.project
    named = Artifact.objects.filter(lookup.beginning("hash", prefix), project=project)
    runs = Run.objects.visible_to(actor).filter(lookup.beginning("key", Run.key_of(project.name, prefix)))
    yield from _of_runs(actor, list(runs[:_MOST]))
    if actor.can("r"):
        for ticket in Ticket.objects.filter(lookup.beginning("uuid", prefix), project=project)[:_MOST]:
            yield Match(kind="ticket", id=ticket.uuid, title=ticket.title, url=f"{project.url}/tktview/{ticket.uuid}")
    if actor.can("o"):
        for checkin in Checkin.objects.filter(artifact__in=named).select_related("artifact")[:_MOST]:
            name, title = checkin.artifact.hash, f'{checkin.branch}, "{headline(checkin.comment)}"'
            url = public_url() + reverse("checkin", args=[project.name, name])
            yield Match(kind="check-in", id=name, title=title, url=url)
    if actor.can("2"):
        for post in Post.objects.filter(artifact__in=named).select_related("artifact")[:_MOST]:
            name, topic = post.artifact.hash, Topic.of(post)
            yield Match(kind="post", id=name, title=topic.title(project), url=project.url + topic.path(name))


def _by_prompt(actor: Actor, query: str) -> list[Run]:
    """The newest whose prompts have all the words."""
    if not (terms := index.terms_of(query)):
        return []
    sql = """SELECT run FROM prompts(?) WHERE (on_ticket IN (SELECT value FROM json_each(?)) OR principal = ?)
             AND (? OR NOT is_attempt) ORDER BY rowid DESC LIMIT ?"""
    rights = json.dumps(actor.readable_topic_kinds), actor.principal, actor.can("j")
    with SECTION.current(actor.project) as db:
        keys = [key for (key,) in db.execute(sql, [" ".join(f'"{term}"' for term in terms), *rights, _MOST])]
    return list(Run.objects.visible_to(actor).filter(pk__in=keys).order_by("-position"))


def _of_runs(actor: Actor, runs: list[Run]) -> Iterator[Match]:
    Run.load_messages(runs)
    for run in runs:
        source, text = run.source_for(actor), Truncator(run.prompt_for(actor)[:1000]).chars(200)
        title = f"{run.title}: {run.status}" + (f" on {source}" if source else "")
        yield Match(kind="run", id=run.hash, title=title, text=text, url=public_url() + run.get_absolute_url())
