"""Check the record. It only reads, so it can tell of a sync worker that has stopped."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from django.forms.models import model_to_dict
from django.utils import timezone

from ocxlib.fossil import artifacts, cards
from ocxlib.fossil.repository import Blob, Damaged, Missing, Repository
from ocxlib.protocol import message_finder
from ocxlib.protocol.constants import BLOCK_BYTES, POST_BYTES

from . import contents, reader
from .handlers import handlers
from .models import Artifact, Deferred, Finding, Post, Project, TicketChange, WikiVersion

_LAG = timedelta(seconds=15)
_BATCH = 500
_FIX = "Run `ocx rebuild`."


def finding(project: Project, kind: str, artifact: str, sender: str, note: str) -> Finding:
    """It is not stored, because it holds only for now."""
    return Finding(project=project, kind=kind, artifact=artifact, sender=sender, note=note)


def differs(project: Project, artifact: str, sender: str, how: str) -> Finding:
    return finding(project, "mirror", artifact, sender, f"{how} {_FIX}")


def findings(project: Project) -> list[Finding]:
    project.refresh_from_db()
    stored = list(Finding.objects.filter(project=project).order_by("pk"))
    replaced = _replaced_edits(project)
    found = [each for each in stored if not (each.kind == "not_in_force" and each.artifact in replaced)]
    with project.open() as repository:
        found += _against_fossil(project, repository, {each.artifact for each in stored if each.kind == "unreadable"})
    found += handlers().audit(project, list(_messages(project)))
    return found


def _replaced_edits(project: Project) -> set[str]:
    """An admin has written the page since, so nothing is left to do about them."""
    versions = WikiVersion.objects.filter(project=project).exclude(key="").order_by("-artifact__position")
    settled, replaced = set(), set()
    for key, trusted, name in versions.values_list("key", "trusted", "artifact__hash"):
        if trusted:
            settled.add(key)
        elif key in settled:
            replaced.add(name)
    return replaced


def _messages(project: Project) -> Iterator[tuple[Artifact, message_finder.Message]]:
    """Those that counted, less the floods."""
    floods = Finding.objects.filter(project=project, kind__in=("flood", "unreadable")).values("artifact")
    for model in (Post, TicketChange):
        rows = model.objects.filter(
            project=project, artifact__role__gt="", artifact__receipt__number__gt=project.attached_at
        )
        for row in rows.exclude(artifact__hash__in=floods).select_related("artifact").iterator():
            found = message_finder.find(row.text, block_bytes=POST_BYTES if row.artifact.own else BLOCK_BYTES)
            if isinstance(found, message_finder.Message) and reader.replaced_text(row) is None:
                yield row.artifact, found


def _against_fossil(project: Project, repository: Repository, excused: set[str]) -> Iterator[Finding]:
    excused |= set(Deferred.objects.filter(project=project).values_list("hash", flat=True))
    mirrored = set(Artifact.objects.filter(project=project, shunned=False).values_list("hash", flat=True))
    shunned, long_ago = repository.shunned(), timezone.now() - _LAG
    rids = (rid for (rid,) in repository.query("SELECT objid FROM event"))
    while batch := list(islice(rids, _BATCH)):
        for blob in repository.blobs(batch):
            if blob.hash not in mirrored and blob.hash not in excused and not (blob.held or blob.shunned):
                if blob.receipt <= project.cursor:
                    yield differs(project, blob.hash, blob.sender, "Fossil has it, and the mirror does not.")
                elif blob.received < long_ago:
                    yield finding(project, "mirror", blob.hash, blob.sender, "It is not mirrored yet. Start `ocx up`.")
    names = iter(sorted(mirrored - shunned))
    while batch_of_names := list(islice(names, _BATCH)):
        yield from _compare(project, repository, batch_of_names)


def _compare(project: Project, repository: Repository, names: list[str]) -> Iterator[Finding]:
    blobs = {blob.hash: blob for blob in repository.blobs(names)}
    rows = list(Artifact.objects.filter(project=project, hash__in=names).select_related("receipt"))
    stored = {
        row.pk: row for model in (Post, TicketChange, WikiVersion) for row in model.objects.filter(artifact__in=rows)
    }
    for artifact in rows:
        if how := _difference(repository, artifact, blobs.get(artifact.hash), stored.get(artifact.pk)):
            yield differs(project, artifact.hash, artifact.sender, how)


def _difference(
    repository: Repository, artifact: Artifact, blob: Blob | None, row: Post | TicketChange | WikiVersion | None
) -> str:
    if not blob:
        return "The mirror has it, and Fossil does not."
    if blob.receipt != artifact.receipt.number or artifact.sender not in (artifact.receipt.sender, blob.sender):
        return "The mirror has another receipt for it than Fossil."
    if artifact.kind not in ("post", "ticket_change", "wiki"):
        return ""
    try:
        parsed = artifacts.parse(repository.read(artifact.hash))
    except (Missing, Damaged, cards.NotAnArtifact) as error:
        return f"Fossil's copy cannot be read: {error}"
    fresh = [] if isinstance(parsed, artifacts.Cluster) else list(contents.rows(artifact, parsed))
    same = row and [model_to_dict(each, exclude=["trusted"]) for each in fresh] == [
        model_to_dict(row, exclude=["trusted"])
    ]
    return "" if same else "The mirror's copy differs from Fossil's."
