"""Where a change stands, in a word and a sentence, and who is needed to move it."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

from django.db.models import QuerySet

from core.accounts.people import Actor
from core.mirror.models import Artifact, Project
from ocxlib.errors import OcxError
from ocxlib.protocol import post_text
from ocxlib.protocol.constants import SERVER

from . import unreviewed
from .models import DELETED, GONE, Change, Mention
from .status import Status

_LOOKS_LIKE = {"conflicts": "failed", "held": "refused", "queued": "running", "working": "running"}
_LOOKS_LIKE |= {
    "not reviewed": "refused",
    "in review": "waiting",
    "closed": "stopped",
    "checking": "running",
    "sent back": "refused",
}
NEWEST = 20


@dataclass(frozen=True)
class Progress:
    word: str
    sentence: str
    reasons: list[str] = field(default_factory=list)

    @property
    def like(self) -> str:
        """The state whose icon and colour it has, unless it has its own."""
        return _LOOKS_LIKE.get(self.word, self.word)


def of(status: Status) -> Progress:
    if status.change.state != "open":
        return _ended(status.change, unreviewed.among(status.project, [status.change.result]))
    target, merge, reasons = status.change.target, status.merge, [*status.holds, *status.waits]
    failed = list(dict.fromkeys(check.name for check in status.failed))
    was_held = merge and merge.state == "held" and merge.checkin == status.tip
    if merge and status.queue_place:
        ahead = f" It is number {status.queue_place} in the queue." * (status.queue_place > 1)
        return Progress("queued", f"{merge.asker} asked to merge it, and it lands when its checks pass.{ahead}")
    if merge and was_held:
        reasons = [f"The merge that {merge.asker} asked for was held. {merge.note}"] + [
            each for each in reasons if each not in merge.note
        ]
    if status.working:
        return Progress("working", "The agent is working on it.", reasons)
    if status.conflicts:
        return Progress("conflicts", f"It conflicts with {target}.", reasons)
    if status.objections:
        return Progress("held", f"It is held out of {target}.", reasons)
    asking = [login for login, verdict in status.verdicts.items() if verdict == "changes"]
    if failed:
        checks, also = (
            f"check{'s' * (len(failed) > 1)}",
            f" {post_text.listed(asking)} asked for changes." if asking else "",
        )
        return Progress("failed", f"It fails the {checks} {post_text.listed(failed)}.{also}", reasons)
    if any(check.needs_go for check in status.checks):
        return Progress("paused", "A check with secrets waits for a developer.", reasons)
    if status.waits:
        return Progress("checking", "Its checks have not ended.", reasons)
    if any(check.required and check.state == "broken" for check in status.checks):
        return Progress("held", "A check could not run to its end.", reasons)
    if asking:
        return Progress("sent back", f"{post_text.listed(asking)} asked for changes.", reasons)
    if status.rule and len(status.approvers) < status.rule.approvals:
        return Progress("in review", "It waits for approval.", reasons)
    if status.holds or was_held:
        return Progress("held", f"It is held out of {target}.", reasons)
    return Progress("ready", f"It can be merged into {target}.")


def _ended(change: Change, not_reviewed: set[str]) -> Progress:
    by = f" by {change.ended_by}" * bool(change.ended_by)
    when = f" on {change.ended_at:%Y-%m-%d at %H:%M} UTC" if change.ended_at else ""
    what = f"Merged into {change.target}" if change.state == "merged" else "Closed"
    reasons = [GONE] * (change.state == "closed" and change.ended_by == SERVER)
    if change.result in not_reviewed:
        return Progress("not reviewed", f"{what}{by}{when}, in Fossil and not through the gate.")
    return Progress(change.state, f"{what}{by}{when}.", reasons)


def _moment(project: Project) -> tuple[float, ...]:
    """It changes with each artifact that is read, and each minute, for what else can befall a repository."""
    return project.cursor, Artifact.objects.filter(project=project, unread=True).count(), time.monotonic() // 60


@lru_cache(64)
def _status_at(change: Change, moment: object) -> Status:
    """A list is live, and must not work out each of its changes again every time."""
    return Status(change)


def in_list(project: Project, changes: Iterable[Change]) -> Iterator[tuple[Change, Progress]]:
    moment, listed = _moment(project), list(changes)
    not_reviewed = unreviewed.among(project, [each.result for each in listed if each.result])
    for change in listed:
        try:
            yield change, of(_status_at(change, moment)) if change.state == "open" else _ended(change, not_reviewed)
        except OcxError as error:  # one that cannot be read must not take the list with it
            yield change, Progress("broken", str(error))


def needing(actor: Actor) -> list[tuple[Change, Progress]]:
    """The open changes that wait for this person. Past the newest few, only a mention brings one here."""
    changes = Change.objects.visible_to(actor).filter(state="open").select_related("project").order_by("-position")
    if not changes.exists():
        return []
    mentions = _unanswered_mentions(actor, changes)
    rows = [
        (change, replace(progress, sentence=f"{mentions[change.pk]} mentioned you."))
        for change, progress in in_list(actor.project, changes.filter(pk__in=mentions)[:NEWEST])
    ]
    moment = _moment(actor.project)
    for change in changes.exclude(pk__in=mentions)[:NEWEST] if actor.sender.role.develops else ():
        with suppress(OcxError):  # the Changes tab shows it as broken
            if progress := _asked_of(actor.login, _status_at(change, moment)):
                rows.append((change, progress))
    return rows


def _unanswered_mentions(actor: Actor, changes: QuerySet[Change]) -> dict[str, str]:
    """Who mentioned this person after their own last post there, by the change's key."""
    found = Mention.objects.filter(change__in=changes, login=actor.login.casefold()).select_related("change")
    return {
        each.change_id: each.sender
        for each in found.order_by("position")
        if not each.change.topic.rows(actor.project)
        .filter(artifact__sender=actor.login, artifact__position__gte=each.position)
        .exists()
    }


def _asked_of(login: str, status: Status) -> Progress | None:
    """What a developer should do. An agent's change is the concern of the person for whom it works."""
    progress = of(status)
    if progress.word in ("queued", "working", "checking"):
        return None
    if progress.word in ("ready", "in review") and login not in status.authors and login not in status.verdicts:
        is_wanted = progress.word == "in review" or not status.approvers
        last = next(
            (each for each in reversed(status.reviews) if (each.sender, each.checkin) == (login, status.tip)), None
        )
        if is_wanted and (not last or last.hash in status.lapsed or last.verdict == DELETED):
            return replace(progress, sentence="It waits for your review.")
    owners = {status.change.author, status.agent and status.agent.principal, status.merge and status.merge.asker}
    return progress if progress.word == "paused" or (login in owners and progress.word != "in review") else None
