"""A run that a person does, or an agent on their machine: take it, change its files, and hand it in."""

from collections.abc import Collection, Mapping

from django.utils import timezone

from core.accounts import audience
from core.accounts.people import Actor
from core.mirror import lookup, sync, transactions
from ocxlib import paths
from ocxlib.errors import Busy, NotAllowed, NotFound, OcxError
from ocxlib.fossil import cards, checkins, patches
from ocxlib.protocol.constants import PUSH_BYTES, SERVER, Outcome, State, default_branch
from ocxlib.protocol.messages import Ended, Started
from ocxlib.protocol.output import TAIL_BYTES

from . import commits, refs, transitions
from .models import Run


def may_take(actor: Actor, run: Run) -> bool:
    is_open = run.state == State.WAITING and run.for_person and not (run.held or run.stop or run.refusal)
    reads_task = actor.can("j") or "attempt" not in run.request
    return is_open and reads_task and actor.can("o") and actor.sender.is_among(run.planned.take)


def may_work(actor: Actor, run: Run) -> bool:
    return may_take(actor, run) or (run.state == State.RUNNING and run.person == actor.login)


def open_to(actor: Actor) -> list[Run]:
    """Those that the person is doing, then those that they may take, the oldest first."""
    runs = Run.objects.visible_to(actor).filter(state__in=(State.WAITING, State.RUNNING), for_person=True)
    found = runs.select_related("project").order_by("state", "position")
    return [run for run in found if may_work(actor, run)]


def take(actor: Actor, run: Run) -> None:
    """Safe to repeat."""
    sync.catch_up(actor.project)
    with transactions.of(actor.project):
        run.refresh_from_db()
        if not run.for_person:
            raise OcxError(f'Run {run.hash[:10]} is for a node. Only a pattern with "person" can be taken.')
        if may_take(actor, run) and not transitions.is_started(run) and not transitions.is_answered(run):
            try:
                started = _started(actor, run)
            except Busy:
                raise
            except OcxError as error:
                transitions.end(run, Ended(run=run.hash, outcome=Outcome.REFUSED, note=str(error)))
            else:
                transitions.report_start(run, started, SERVER)
    sync.catch_up(actor.project)
    run.refresh_from_db()
    if run.person != actor.login or run.state == State.ENDED:
        raise _why_not(actor, run)


def take_next(actor: Actor) -> Run:
    """Passes over those that others take first."""
    for run in open_to(actor):
        try:
            take(actor, run)
        except Busy:
            raise
        except OcxError:
            continue
        return run
    raise NotFound("No run waits for you. Call again later.")


def _why_not(actor: Actor, run: Run) -> OcxError:
    if run.state == State.ENDED:
        return OcxError(f"Run {run.hash[:10]} has ended. {run.ended.get('note') or 'Take another.'}")
    if run.person:
        return OcxError(f"{run.person} has taken run {run.hash[:10]}. Take another.")
    if run.held:
        return OcxError(f"Run {run.hash[:10]} is manual. A developer must start it first.")
    if may_take(actor, run):
        return Busy("Fossil has not taken `started` yet. Try again in a moment.")
    needs = "code (o) and the wiki (j)" if "attempt" in run.request else "code (o)"
    return NotAllowed(f'{actor.login} may not take {run.title}. They must be in its "take", and may read {needs}.')


def _started(actor: Actor, run: Run) -> Started:
    plan = run.planned
    checkin, _ = refs.resolve(run.project, plan)
    limits = plan.limits.model_dump(include={"seconds", "wait_seconds"})
    limits["branch"] = plan.limits.branch or default_branch(run.hash)
    version = plan.pattern_version
    return Started(
        run=run.hash, person=actor.login, command=[], limits=limits, checkin=checkin, pattern_version=version
    )


def check_own(actor: Actor, run: Run) -> None:
    """Raises unless this person is doing this run now."""
    run.refresh_from_db()
    if run.person != actor.login:
        raise NotAllowed(f"{actor.login} has not taken run {run.hash[:10]}. Take it first, if no one has.")
    actor.require("o")
    if transitions.is_answered(run) or run.stop or timezone.now() > run.deadline:
        note = (run.ended or {}).get("note") or "It was handed in or stopped, or its time is over."
        raise OcxError(f"Run {run.hash[:10]} has ended, so this was not saved. {note}")


def latest(run: Run) -> str:
    """The check-in that holds its files as they are now."""
    if not (checkin := run.started.get("checkin")):
        raise NotFound("This run began with an empty folder, so it has no files. Hand in a note.")
    last = commits.last_checkin(run)
    return last.artifact.hash if last else str(checkin)


def save(
    actor: Actor, run: Run, comment: str, changed: Mapping[str, tuple[bytes, str]], removed: Collection[str] = ()
) -> None:
    """One check-in on the run's branch, or none."""
    check_own(actor, run)
    with run.project.open() as repository:
        stored = {file.hash for file in checkins.files(repository, latest(run))}  # so a move costs nothing
    if sum(len(content) for content, _ in changed.values() if cards.name_of(content) not in stored) > PUSH_BYTES:
        raise OcxError(f"A change may have {PUSH_BYTES >> 20} MiB. Push a check-in, and hand that in.")
    commits.push(run, comment, changed, removed, {}, as_person=True)


def hand_in(
    actor: Actor, run: Run, note: str = "", patch: str | None = None, checkin: str = "", cost: float | None = None
) -> None:
    """With neither a patch nor a check-in, the result is what was saved."""
    is_patch_given, patch = patch is not None, patch or ""
    if patch.strip() and checkin.strip():
        raise OcxError("Give a patch or a check-in, and not both.")
    if _is_repeated(actor, run):
        return
    check_own(actor, run)
    if patch.strip():
        with run.project.open() as repository:
            changed, removed = patches.apply(repository, latest(run), patch, paths.inside("fossil"))
        save(actor, run, note.strip().partition("\n")[0] or _default_comment(run), changed, removed)
    result = _theirs(actor, run, checkin) if checkin.strip() else None
    if not (result or commits.last_checkin(run)):
        if "attempt" in run.request:
            raise OcxError("There is no change to check, so the run continues. Hand in a change, or give up.")
        if is_patch_given:
            raise OcxError(
                "The patch is empty, so the run continues. If you have committed your work, make the diff against the "
                "commit that you began at. To hand in no change, leave the patch out."
            )
    usage = None if cost is None else {"cost": cost}
    ended = Ended(
        run=run.hash, outcome=Outcome.SUCCEEDED, result=result, usage=usage, note=_saves_left_out(run, result)
    )
    _end(actor, run, ended, note)


def _saves_left_out(run: Run, result: str | None) -> str | None:
    if result and (saved := commits.last_checkin(run)):
        with run.project.open() as repository:
            if not checkins.contains(repository, result, name := saved.artifact.hash):
                return f"The result lacks what was saved in the browser. To keep that, merge check-in {name[:10]}."
    return None


def _default_comment(run: Run) -> str:
    needs = run.topic.right + "j" * ("attempt" in run.request)
    return run.prompt.partition("\n")[0] if audience.may_copy(run.project, needs=needs, to="o") else ""


def give_up(actor: Actor, run: Run, note: str = "") -> None:
    if not _is_repeated(actor, run):
        why = f"{actor.login} gave up. Ask again, to have someone else try."
        _end(actor, run, Ended(run=run.hash, outcome=Outcome.FAILED, note=why), note)


def _is_repeated(actor: Actor, run: Run) -> bool:
    """A call whose answer was lost is sent again under its key."""
    return run.person == actor.login and transitions.is_answered(run) and sync.was_written()


def _theirs(actor: Actor, run: Run, typed: str) -> str:
    with run.project.open() as repository:
        name, base = checkins.resolve(repository, lookup.checkout(typed)), run.started.get("checkin")
        if repository.blobs([name])[0].sender != actor.login:
            raise NotAllowed(f"{actor.login} did not push check-in {name[:10]}. Hand in one of your own.")
        if name == base or checkins.ancestry_beyond(repository, base or name, name, 1) or not base:
            raise OcxError(f"Check-in {name[:10]} does not follow from the run's. Begin at {(base or '')[:10]}.")
        checkins.sizes(repository, checkins.files(repository, name))
    return name


def _end(actor: Actor, run: Run, ended: Ended, note: str) -> None:
    with transactions.of(actor.project):
        check_own(actor, run)
        whole = note.encode()
        transitions.end(
            run, ended, log=whole if len(whole) > TAIL_BYTES else None, answer=note
        )  # a post holds its start
        sync.mark_written(run.hash)
    sync.catch_up(run.project)
    run.refresh_from_db()
