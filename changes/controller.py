"""What OCX does for changes by itself. Any process may call it: the periodic task does, and so does each service."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from core.mirror import sync, transactions
from core.mirror.models import Artifact, Project
from ocxlib import paths
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import checkins
from ocxlib.protocol.change_messages import Close, Retarget
from ocxlib.protocol.constants import SERVER
from ocxlib.protocol.gate import CheckState
from runs import superseding
from runs.models import Run

from . import checks, merge_checkins, merge_queue, posts, rounds, targets
from .models import GONE, OPEN, QUEUED, Change, Merge
from .status import Status

log = logging.getLogger(__name__)


@contextmanager
def turn(project: Project) -> Iterator[None]:
    """No one else decides anything for a change inside, and all that was decided before has been read."""
    with paths.turn(f"{project.name}.changes"):
        sync.catch_up(project)
        yield
        sync.catch_up(project)


def advance(project: Project) -> None:
    due = Change.objects.filter(project=project, state=OPEN, due=True).select_related("project")
    if not (due.exists() or Merge.objects.filter(project=project, state=QUEUED).exists()):
        return
    try:
        with turn(project):
            merge_queue.advance(project)  # first, since it may have merged just before a crash
            for change in list(due.order_by("position")):
                _look_at(change)
    except Busy as error:
        log.warning("%s Changes will be looked at again.", error)


def _look_at(change: Change) -> None:
    # The flag is lowered first, so that what arrives meanwhile raises it again.
    if posts.is_on_its_way(change) or not Change.objects.filter(pk=change.pk, state=OPEN).update(due=False):
        return
    try:
        status = Status(change)
        if status.is_mirrored and not _follow_branches(status):
            missing = [each.name for each in status.checks if each.state == CheckState.MISSING]
            held = Run.objects.filter(cause=change.hash, project__name=change.project_id, held=True, stop="")
            with transactions.of(change.project):
                for run in held.filter(sent_by=SERVER, request__has_key="manual").exclude(request__checkout=status.tip):
                    superseding.cancel(run, status.tip)
                checks.ask(change, missing, status.tip, is_agents=bool(missing) and status.is_agents)
            rounds.go_on_if_due(status)
    except BaseException as error:
        if isinstance(error, Busy) or not isinstance(error, OcxError):
            Change.objects.filter(pk=change.pk).update(due=True)
            raise
        log.warning("Cannot act on the change on %s: %s", change.branch, error)


def _follow_branches(status: Status) -> bool:
    """Whether its branch or its target was merged, closed or renamed, in Fossil or in the source in git."""
    change, branch = status.change, status.branch
    with change.project.open() as repository:
        still_open = Change.objects.filter(project=change.project, state=OPEN)
        bases = still_open.filter(branch=change.target).exclude(target=change.branch)
        if main := targets.renamed_to(repository, change):
            posts.say(change, Retarget(branch=branch.name, target=main))
        elif branch.is_merged:
            result = merge_checkins.taking_in(repository, branch)
            sender = Artifact.objects.filter(project=change.project, hash=result).values_list("sender", flat=True)
            if (by := sender.first()) is not None and not change.merges.filter(state=QUEUED).exists():
                posts.say_merged(change, checkin=branch.tip, result=result, by=by)
        elif status.is_gone and not status.target_tip and bases.exists():  # it follows a base that is found merged
            still_open.filter(branch__in=(change.branch, change.target)).update(due=True)
        elif status.is_gone or not checkins.is_open(repository, branch.name):
            posts.say(change, Close(branch=branch.name, note=GONE))
        else:
            return False
    return True
