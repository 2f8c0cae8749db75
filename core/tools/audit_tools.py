"""The tools that check the record."""

from datetime import datetime
from typing import Annotated

from core.accounts.people import Actor
from core.mirror import audit as mirror_audit
from core.mirror import lookup
from core.mirror.models import Artifact
from ocxlib.errors import Busy, NotFound
from ocxlib.tools import toolkit
from ocxlib.tools.toolkit import More, Offset, Record, about

from .registry import tool


class Receipt(Record):
    artifact: str
    kind: str
    sender: str = about("The login that sent it. Empty for a visitor.")
    at: datetime
    claimed_user: str = about("The name inside it, which anyone who may push can choose.")
    claimed_date: datetime
    forged: bool = about("The two names differ.")
    address: str | None = about("Where it came from. Only admins see it.")


class Finding(Record):
    kind: str
    artifact: str
    sender: str
    note: str


class Audit(Record):
    ok: bool
    count: int
    findings: list[Finding]
    more: More


@tool()
def receipt(actor: Actor, artifact: Annotated[str, about("A post, run, check-in, page version or file.")]) -> Receipt:
    """Say who really sent an artifact, and when."""
    try:
        row = lookup.by_prefix(
            lookup.readable_artifacts(actor.project, actor.capabilities, actor.principal), "hash", artifact, "artifact"
        )
    except NotFound:
        if found := _of_file(actor, lookup.hash_in(artifact)):
            return found
        raise
    return Receipt(
        artifact=row.hash,
        kind=row.kind,
        sender=row.sender,
        at=row.receipt.at,
        claimed_user=row.claimed_user[:200],
        claimed_date=row.claimed_date,
        forged=bool(row.sender) and row.claimed_user != row.sender,
        address=row.receipt.address if actor.can("a") else None,
    )


def _of_file(actor: Actor, prefix: str) -> Receipt | None:
    """Files are not mirrored."""
    if (
        not prefix
        or not actor.can("o")
        or Artifact.objects.filter(lookup.beginning("hash", prefix), project=actor.project).exists()
    ):
        return None
    with actor.project.open() as repository:
        blobs = [
            blob for blob in repository.blobs(repository.names_beginning(prefix)) if not (blob.held or blob.shunned)
        ]
    if len(blobs) != 1:
        return None
    if blobs[0].indexed:
        raise Busy(f"Artifact {prefix[:10]} is not mirrored yet. Call again in a moment, or run `ocx doctor`.")
    sent = {"artifact": blobs[0].hash, "kind": "file", "sender": blobs[0].sender, "at": blobs[0].received}
    claims = {"claimed_user": "", "claimed_date": blobs[0].received, "forged": False}
    return Receipt.model_validate(sent | claims | {"address": blobs[0].address if actor.can("a") else None})


@tool()
def audit(actor: Actor, offset: Offset = 0) -> Audit:
    """Check the record against the protocol: forgeries, ignored reports, requests with no answer or two, edits that
    are not active, and a mirror that differs from Fossil."""
    actor.require_developer("audit")
    found = mirror_audit.findings(actor.project)
    rows, more = toolkit.rows_of(found, len(found), offset, "findings", 50)
    return Audit(ok=not found, count=len(found), findings=[Finding.model_validate(row) for row in rows], more=more)
