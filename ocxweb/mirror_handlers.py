"""What each app does when the mirror reads something from Fossil, as `urls.py` says what it does for an address.

Those down to `caught_up` are called inside the mirror's transaction, in the order of receipt.
"""

from contextlib import suppress
from typing import BinaryIO

import changes.edits
import changes.receivers
import comparisons.receivers
import knowledge.receivers
import ops.notifications
import releases.audit
import releases.controller
import releases.receivers
import runs.audit
import runs.hot_queries
import runs.receivers
import runs.triggers
from changes import merge_checkins, status
from changes.models import BranchRule, Change
from comparisons.models import Task
from core.mirror.conversation import Topic
from core.mirror.models import Artifact, Checkin, Finding, Mirrored, Post, Project, WikiVersion
from core.mirror.reader import Arrival
from gitbridge import working_copies
from knowledge.models import Pack
from nodes import placement
from nodes.models import Node
from ocxlib import site
from ocxlib.fossil.artifacts import WikiPage
from ocxlib.protocol.message_finder import Mention, Message
from patterns.models import Pattern
from pipelines import scheduler
from releases import desired_state
from releases.models import App
from runs import lease_expiry, leases, transitions

from . import hot_queries


def arrived(arrival: Arrival) -> None:
    """A post or a ticket's comment holds a message or a near miss."""
    runs.receivers.arrived(arrival)
    releases.receivers.arrived(arrival)
    releases.controller.wake(arrival)
    desired_state.arrived(arrival)
    comparisons.receivers.arrived(arrival)
    changes.receivers.arrived(arrival)
    ops.notifications.arrived(arrival)


def mentioned(project: Project, artifact: Artifact, topic: Topic, mention: Mention) -> None:
    """A post with no message begins with @NAME."""
    runs.triggers.mentioned(project, artifact, topic, mention)
    changes.receivers.mentioned(project, artifact, topic, mention)
    ops.notifications.mentioned(project, artifact)


def edited(project: Project, artifact: Artifact, post: Post) -> None:
    """A post has a new version. Fossil deletes one by giving it no text."""
    changes.edits.edited(project, artifact, post)


def addressed_by(project: Project, post: Post) -> Mention | None:
    """A reply has no message and no @NAME. It may count as a mention all the same."""
    return runs.triggers.addressed_by(project, post)


def checked_in(project: Project, checkin: Checkin) -> None:
    """The check-in is new. A rebuild does not call this again."""
    if not merge_checkins.is_aside(checkin):
        runs.triggers.checked_in(project, checkin)
        releases.receivers.checked_in(project, checkin)


def tagged(project: Project, checkin: Checkin, by: Artifact) -> None:
    """A new control artifact has added tags to the check-in. A rebuild does not call this again."""
    runs.triggers.tagged(project, checkin, by)


def retagged(project: Project, checkins: list[str]) -> None:
    """The branches or the tags of these check-ins may have changed."""
    runs.receivers.retagged(project, checkins)
    releases.receivers.retagged(project, checkins)
    changes.receivers.retagged(project, checkins)
    desired_state.mark_stale(project.name)


def page_changed(project: Project, key: str, version: WikiVersion | None) -> None:
    """Another version of a configuring page is active, or None if the page was removed."""
    for model in (Pattern, Node, App, Task, Pack, BranchRule):
        if project.ready or not model.outlasts_rebuild:
            model.follow(project, key, version)
    runs.receivers.page_changed(project, key)
    changes.receivers.page_changed(project, key)
    desired_state.mark_stale(project.name)


def shunned(project: Project, artifact: Artifact, removed: list[Mirrored]) -> None:
    """These rows of the artifact's content have just left the mirror."""
    runs.receivers.shunned(project, artifact)
    releases.receivers.shunned(project, artifact, removed)
    comparisons.receivers.shunned(project, artifact)
    changes.receivers.shunned(project, artifact)
    desired_state.mark_stale(project.name)


def rebuilding(project: Project) -> None:
    """The mirror is still whole, and is about to be emptied."""
    leases.take_back_unstarted(project)
    releases.receivers.rebuilding(project)


def rebuilt(project: Project) -> None:
    """The mirror has just become whole, also after a first sync."""
    Node.follow_all(project)
    lease_expiry.forget_absent(project)


def caught_up(project: Project) -> None:
    """Everything received has been read, so it is safe to act."""
    placement.wake(transitions.advance_due(project, scheduler.advance))
    with suppress(OSError):  # runs must go on. The controller tries again, and logs why it cannot
        desired_state.write_if_stale(project)
    if hot_queries.due_comparisons(project):
        comparisons.receivers.advance_due(project)


def settled(project: Project) -> bool:
    """For slow work, in a thread of the sync worker, soon after a change. Returns whether the work is done."""
    return knowledge.receivers.settled(project)


def has_work() -> bool:
    """Whether anything is under way that time alone may move on. If not, the sweep comes less often."""
    return bool(site.load().names & {*hot_queries.projects_with_work()} or runs.hot_queries.open_trials())


def audit(project: Project, messages: list[tuple[Artifact, Message]]) -> list[Finding]:
    """`messages` are all those that counted."""
    return runs.audit.findings(project, messages) + releases.audit.findings(project, messages)


def base_of_change(project: Project, branch: str, tip: str) -> str | None:
    """For `read_diff`: the merge base of the branch's change, if that has this tip."""
    change = Change.objects.latest_of(project, branch)
    return found.base if change and (found := status.Status(change)).tip == tip else None


def is_gated(project: Project, branch: str) -> bool:
    """For `git push`."""
    with project.whole():
        return bool(BranchRule.of(project, branch))


def copy_of_gate(project: Project, earlier: str, main: str, login: str) -> WikiPage | None:
    """For an update from git that changes the main branch: the page that gives it the earlier one's gate."""
    with project.whole():
        return BranchRule.copy_for(project, earlier, main, login)


def history_of(project: Project, checkin: str, kind: str) -> BinaryIO:
    """For a node: the archive that makes a checkout a working copy."""
    return working_copies.archive(project, checkin, kind)
