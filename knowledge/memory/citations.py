"""An item's source: find it from what was typed, and see whether it has changed."""

from contextlib import suppress
from functools import cached_property

from core.accounts.people import Actor
from core.mirror import lookup
from core.mirror.conversation import Topic
from core.mirror.models import Artifact, Post, Project, TicketChange
from knowledge import sources
from knowledge.models import latest_versions
from ocxlib.errors import NotFound, OcxError
from ocxlib.fossil import checkins
from ocxlib.tools.toolkit import inner_path

from .storage import Citation


class CurrentSources:
    """Sources as they are now. It reads the main branch once."""

    def __init__(self, project: Project) -> None:
        self._project = project

    @cached_property
    def _files(self) -> dict[str, str]:
        with self._project.open() as repository, suppress(OcxError):
            return {file.path: file.hash for file in checkins.files(repository, checkins.resolve(repository))}
        return {}

    def version(self, kind: str, name: str) -> str:
        """Nothing, if it is gone."""
        project = self._project
        if kind == "file":
            return self._files.get(name, "")
        row: Post | TicketChange | None
        if kind == "wiki":
            page = latest_versions(project, [name]).get(name)
            return page.artifact.hash if page and page.text.strip() else ""
        if kind == "ticket":
            changes = TicketChange.objects.filter(project=project, ticket=name).exclude(fields={})
            row = changes.order_by("artifact__position").last()
        else:
            row = Post.objects.filter(artifact__project=project, artifact__hash=name).first()
            row = row and Topic.of(row).last_edits(project).get(name, row)
        return row.artifact.hash if row and (kind == "ticket" or row.text) else ""

    def is_stale(self, source: Citation) -> bool:
        if source.kind == "run":
            return not Artifact.objects.filter(project=self._project, hash=source.version, shunned=False).exists()
        return self.version(source.kind, source.name) != source.version


def cite(actor: Actor, typed: str) -> Citation:
    """Only what the writer may read."""
    if len(lookup.hash_in(typed)) >= 8:  # an id from `search` names the version that was read
        with suppress(OcxError):
            source = sources.read(actor, typed)
            if source.kind in ("wiki", "file", "code"):
                kind = "wiki" if source.kind == "wiki" else "file"
                return Citation(kind=kind, name=source.name, version=source.version)
    current_sources = CurrentSources(actor.project)
    for kind, name in _candidates(actor, typed):
        if version := current_sources.version(kind, name):
            return Citation(kind=kind, name=name, version=version)
    raise NotFound(
        f'"{typed.strip()[:80]}" is no file on the main branch, wiki page, post or ticket that you may read. '
        "Correct the source, or leave it out."
    )


def _candidates(actor: Actor, typed: str) -> list[tuple[str, str]]:
    candidates = [("file", inner_path(typed.strip().removeprefix("/src/")))] if actor.can("o") else []
    with suppress(OcxError):
        candidates += [("wiki", lookup.wiki_version(actor.project, typed).name)] if actor.can("j") else []
    with suppress(OcxError):
        topic, post = lookup.topic(actor.project, typed, actor.capabilities)
        if actor.can(topic.right):
            candidates += [("ticket", topic.id) if topic.on_ticket else ("post", _first_version(actor.project, post))]
    return candidates


def _first_version(project: Project, post: str) -> str:
    versions = Post.objects.filter(artifact__project=project).values_list("previous", flat=True)
    while previous := versions.filter(artifact__hash=post).first():
        post = previous
    return post
