"""Continue a change's agent on its branch: after a review, a failed check or a conflict."""

from collections.abc import Sequence
from typing import Any, Literal

from django.db.models import QuerySet

from core.mirror import outbox, sealed_files, transactions
from ocxlib.errors import OcxError
from ocxlib.fossil.cards import name_of
from ocxlib.protocol import gate, planner, post_text
from ocxlib.protocol.constants import SERVER
from ocxlib.protocol.messages import Request
from patterns.models import Pattern
from runs import branches
from runs.models import Run

from . import briefs, merge_checkins, posts
from .models import Review
from .status import Status

Purpose = Literal["review", "checks", "conflicts"]
_PROMPTS = {
    "review": "Make the changes that the review of your branch asks for.",
    "checks": "Fix the checks that fail on your branch.",
    "conflicts": "Resolve the conflicts between your branch and its target.",
}


def rules_of(status: Status) -> planner.ActivePattern | None:
    return Pattern.active(status.project, status.agent.pattern) if status.agent else None


def _continuation(status: Status) -> dict[str, Any]:
    """Empty unless the agent's next check-in would go on this very branch."""
    rules = rules_of(status)
    if not (rules and rules.settings and rules.settings.user):
        return {}
    fields = branches.continuation(status.agent, rules)
    pushes_to = fields.get("limits", {}).get("branch") or rules.settings.limits.branch
    return fields if pushes_to == status.change.branch else {}


def may_ask(status: Status, sender: planner.Sender) -> bool:
    return not sender.is_run_user and planner.may_ask(sender, rules_of(status)) and bool(_continuation(status))


def _so_far(status: Status) -> QuerySet[Run]:
    """The newest first."""
    change = status.change
    on_thread = Run.objects.filter(thread=change.thread, project__name=change.project_id, sent_by=SERVER)
    return on_thread.filter(request__change=change.hash).order_by("-position")


def go_on_if_due(status: Status) -> None:
    """A review that comes while the agent works has its round afterwards."""
    agent, rules = status.agent, rules_of(status)
    if not (agent and rules and rules.settings) or status.working or status.queue_place:
        return
    earlier, reviews = list(_so_far(status)), status.reviews
    heard = next((run.position for run in earlier if run.prompt == _PROMPTS["review"]), 0)
    last = {each.sender: each for each in reviews if each.verdict != "comment"}.values()
    asking = [each for each in last if each.verdict == "changes" and each.position > heard]
    asking = [each for each in asking if each.hash not in status.lapsed]
    if by_people := [each for each in asking if may_ask(status, each.said_by)]:
        new = [each for each in reviews if each.position > heard]
        ask(status, "review", by_people[-1].sender, cause=by_people[-1].hash, reviews=new)
        return
    were_automatic = [run.cause not in ("", *(each.hash for each in reviews)) for run in earlier]
    if not gate.may_go_on_alone(rules.settings.rounds, were_automatic, agent.depth) or not _continuation(status):
        return
    is_untried = not earlier or earlier[0].position < status.checkins[-1].artifact.position
    if by_runs := [each for each in asking if each.said_by.is_run_user and each.sender != agent.author]:
        ask(status, "review", agent.principal, cause=agent.hash, reviews=by_runs)
    elif is_untried and status.conflicts:
        ask(status, "conflicts", agent.principal, cause=agent.hash)
    elif is_untried and status.failed and not status.waits:
        ask(status, "checks", agent.principal, cause=agent.hash)


def ask(status: Status, purpose: Purpose, asker: str, *, cause: str = "", reviews: Sequence[Review] = ()) -> str:
    """Queues the request, and returns its hash. Code and logs go in a file, which the thread does not show."""
    change, agent, fields = status.change, status.agent, _continuation(status)
    if not (agent and fields):
        raise OcxError(f"No agent can continue {change.branch}. Change it in a checkout.")
    # A failure that shows only in the merged result can be mended only there.
    merges = purpose == "conflicts" or any(each in status.failed for each in status.merge_checks)
    merges &= status.target_has_moved
    text = briefs.write(status, reviews, merges=merges)
    brief = sealed_files.pack(change.project_id, text.encode(), sealed=False)
    fields |= {"pattern": agent.pattern, "prompt": _PROMPTS[purpose], "asker": asker, "cause": cause or None}
    fields |= {"change": change.hash, "brief": name_of(brief)}
    with change.project.open() as repository, transactions.of(change.project):
        if merges:
            fields |= {"checkout": merge_checkins.with_marks(repository, change, status.branch, agent), "merges": True}
        post = change.topic.reply(change.hash, SERVER, post_text.post(Request.read(fields)))
        return outbox.add(change.project, post, key=posts.key(change), files=[brief]).hash
