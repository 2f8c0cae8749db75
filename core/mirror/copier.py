"""The first step of a sync: copy new artifacts into rows. Nothing is judged here."""

from array import array
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import chain

from django.utils import timezone

from ocxlib.fossil import artifacts, cards, users
from ocxlib.fossil.repository import Blob, Damaged, Missing, Repository
from ocxlib.protocol.strict_json import storable

from . import bulk, contents, heartbeat, hot_queries, statistics, summaries, transactions
from .models import Artifact, Deferred, Finding, Mirrored, Outgoing, Post, Project, Receipt, TicketChange

Progress = Callable[[str, int, int], None]
"""Takes the step's name, how much is done, and the total."""

_A_MOMENT = timedelta(seconds=5)
_BATCH = 500
_BATCH_BYTES = 16 << 20
_LARGEST_UNINDEXED = 4 << 20
_ALWAYS_INDEXED = (artifacts.ForumPost, artifacts.TicketChange, artifacts.WikiPage, artifacts.Checkin)


@dataclass
class _New:
    blob: Blob
    digest: str
    parsed: artifacts.Artifact
    own: bool
    held_until: int = 0
    """The last receipt when it was released, if that puts it out of order."""
    in_broken_push: bool = False


@dataclass
class _HeldBack:
    before: dict[str, bool]
    """What earlier syncs deferred, and whether it was for the rest of its push."""
    awaited: list[int]
    uids: set[int] = field(default_factory=set)
    """Senders with a message that waits for its push. Their later ones must not overtake it."""

    def may_be_file(self, project: Project, repository: Repository, blob: Blob) -> bool:
        """Whether its push is not whole, so that it may yet turn out to be a checked-in file.

        A push sends in the order of rids, so only what it has announced after this one can be that check-in.
        """
        later = bisect(self.awaited, blob.rid)
        if not blob.pushed or later == len(self.awaited):
            return False
        return repository.may_have_announced(blob, self.awaited[later]) and not _is_ours(project, blob)

    def must_wait(self, project: Project, repository: Repository, blob: Blob) -> bool:
        if blob.uid in self.uids:
            return not _is_ours(project, blob)
        if not self.may_be_file(project, repository, blob) or not repository.is_pushing(blob.uid):
            return False
        self.uids.add(blob.uid)
        return True

    def is_late(self, project: Project, blob: Blob) -> bool:
        overtaken = blob.receipt < project.cursor or timezone.now() - blob.received > _A_MOMENT
        return blob.hash in self.before and (self.before[blob.hash] or overtaken)


def _is_ours(project: Project, blob: Blob) -> bool:
    return Outgoing.objects.filter(project=project, hash=blob.hash).exists()


class _NotIndexedYet(Missing):
    """Fossil 2.21's forum form commits a post first, and indexes it a moment later."""


def copy(project: Project, repository: Repository, progress: Progress, posted_on: Callable[[set[str]], None]) -> bool:
    """Whether there was anything new. `posted_on` is given the threads and tickets that have new posts."""
    with repository.snapshot():
        deferred = dict(hot_queries.deferred(project))
        present = repository.blobs(deferred)
        if rejected := deferred.keys() - {blob.hash for blob in present}:
            Deferred.objects.filter(project=project, hash__in=list(rejected)[:_BATCH]).delete()
        released = [blob.rid for blob in present if not blob.held and not blob.shunned]
        last = repository.last_receipt()
        if last == project.cursor and not released:
            return False
        rids = array("q", chain(released, repository.received_after(project.cursor)))
        done, held_back = 0, _HeldBack(deferred, repository.awaited())
        for blobs in _batches(repository, rids, _BATCH if project.ready or heartbeat.alive() else 4 * _BATCH):
            done += len(blobs)
            # One receipt can span batches, and only a whole one may pass the cursor.
            cursor = last if done == len(rids) else blobs[-1].receipt - 1
            threads = _copy_batch(project, repository, blobs, cursor, held_back)
            if project.ready:
                posted_on(threads)
            if len(rids) > _BATCH:
                statistics.analyze()
            progress("Copying artifacts", done, len(rids))
        if not rids:
            _advance(project, repository, last)
    return True


def _batches(repository: Repository, rids: Sequence[int], most: int) -> Iterator[list[Blob]]:
    for start in range(0, len(rids), most):
        batch: list[Blob] = []
        size = 0
        for blob in repository.blobs(rids[start : start + most]):
            if size > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(blob)
            size += blob.size if blob.indexed else 0
        yield batch


def _advance(project: Project, repository: Repository, cursor: int) -> None:
    if cursor > project.cursor:
        project.cursor, project.fingerprint = cursor, repository.fingerprint(cursor)
        bulk.update([project], ("cursor", "fingerprint"))


def _copy_batch(
    project: Project, repository: Repository, blobs: list[Blob], cursor: int, held_back: _HeldBack
) -> set[str]:
    """Returns the threads and tickets that it has copied posts of."""
    seen = set(hot_queries.mirrored_hashes(project, [blob.hash for blob in blobs]))
    own_logins = {user.login for user in users.everyone(repository) if user.own}
    new, later, settling, findings = [], set(), set(), []
    for blob in blobs:
        own = blob.pushed and blob.sender in own_logins
        # A shunned report of OCX's own is still read, or its run would be launched again.
        if blob.held or (blob.shunned and not own):
            later.add(blob.hash)
        elif blob.hash not in seen:
            try:
                for each in _parse(repository, blob, own):
                    is_checkin = isinstance(each.parsed, artifacts.Checkin)  # a later one may take its place as tip
                    is_text = not own and contents.may_be_heard(each.parsed)
                    each.in_broken_push = (
                        is_text and not blob.is_file and held_back.may_be_file(project, repository, blob)
                    )
                    may_act = is_text or (is_checkin and not own)
                    if project.ready and may_act and held_back.must_wait(project, repository, blob):
                        settling.add(blob.hash)
                    elif not project.ready or own or is_checkin or each.in_broken_push:
                        new.append(each)
                    else:
                        new.append(replace(each, held_until=project.cursor * held_back.is_late(project, blob)))
            except Missing:
                later.add(blob.hash)
            except (Damaged, cards.NotAnArtifact) as error:
                note = storable(f"OCX cannot read it: {error}")
                findings.append(
                    Finding(project=project, artifact=blob.hash, sender=blob.sender, kind="unreadable", note=note)
                )
    with transactions.of(project, mirroring=True):
        stored = _store(project, repository, new) if new else []
        Finding.objects.bulk_create(findings)
        if retried := held_back.before.keys() & {blob.hash for blob in blobs}:
            Deferred.objects.filter(project=project, hash__in=retried).delete()
        rows = (Deferred(project=project, hash=name, settling=name in settling) for name in later | settling)
        Deferred.objects.bulk_create(rows, ignore_conflicts=True)
        _advance(project, repository, cursor)
    posts = (each for each in stored if isinstance(each, Post | TicketChange))
    return {each.thread if isinstance(each, Post) else each.ticket for each in posts}


def _parse(repository: Repository, blob: Blob, own: bool) -> list[_New]:
    if not blob.indexed and (blob.is_file or blob.size > _LARGEST_UNINDEXED):
        return []
    content = repository.read(blob.hash)
    try:
        parsed = artifacts.parse(content)
    except cards.NotAnArtifact:
        if blob.indexed:
            raise
        return []
    # Where Fossil's parser is stricter than ours, Fossil is right: people cannot see what it did not index.
    unseen = isinstance(parsed, _ALWAYS_INDEXED) and not (blob.indexed or own)
    if unseen and not blob.pushed:
        raise _NotIndexedYet
    if unseen or isinstance(parsed, artifacts.Cluster):
        return []
    if isinstance(parsed, artifacts.Checkin):
        parsed = parsed.without_files()
    return [_New(blob, blob.hash if len(blob.hash) == 64 else cards.name_of(content), parsed, own)]


def _position(blob: Blob) -> int:
    return blob.receipt << 32 | blob.rid


def _store(project: Project, repository: Repository, new: list[_New]) -> list[Mirrored]:
    receipts = _receipts(project, [each.blob for each in new])
    stored = [
        Artifact(
            project_id=project.name,
            hash=each.blob.hash,
            digest=each.digest,
            kind=contents.KINDS[type(each.parsed)],
            receipt_id=receipts[each.blob.receipt].pk,
            position=_position(each.blob),
            turn=each.held_until << 32 | 1 << 31 | each.blob.rid if each.held_until else _position(each.blob),
            released_at=timezone.now().replace(microsecond=0) if each.held_until else None,
            uid=each.blob.uid,
            sender=receipts[each.blob.receipt].sender,
            claimed_user=storable(each.parsed.user),
            claimed_date=each.parsed.date,
            own=each.own,
            is_file=each.blob.is_file,
            in_broken_push=each.in_broken_push,
            unread=each.in_broken_push
            or contents.may_hold_message(each.parsed)
            or (project.ready and contents.may_start_runs(each.parsed)),
        )
        for each in new
    ]
    bulk.insert(stored, read_keys=True)
    rows = [row for artifact, each in zip(stored, new, strict=True) for row in contents.rows(artifact, each.parsed)]
    bulk.insert(rows)
    summaries.refresh(project, repository, rows)
    return rows


def _receipts(project: Project, blobs: list[Blob]) -> dict[int, Receipt]:
    """By number."""
    by_number = {blob.receipt: blob for blob in blobs}
    known = {receipt.number: receipt for receipt in hot_queries.receipts(project, list(by_number))}
    added = [
        Receipt(
            project_id=project.name, number=number, sender=blob.sender, at=blob.received, address=storable(blob.address)
        )
        for number, blob in by_number.items()
        if number not in known
    ]
    bulk.insert(added, read_keys=True)
    return known | {receipt.number: receipt for receipt in added}
