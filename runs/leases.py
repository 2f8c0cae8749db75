"""What a node may do with a run: claim it, start it, keep it, end it or give it back."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from core.mirror import bulk, outbox, sync, transactions
from core.mirror import hot_queries as mirror_queries
from core.mirror.models import Outgoing, Project, Rebuilding
from ocxlib import site
from ocxlib.errors import Busy, Corrupt, OcxError, Unreadable
from ocxlib.fossil.cards import name_of
from ocxlib.protocol import output, post_text
from ocxlib.protocol.confinement import Ref
from ocxlib.protocol.constants import NODE_PREFIX, Kind, Outcome, State, default_branch
from ocxlib.protocol.messages import Ended, Started
from ocxlib.protocol.planner import Plan
from ocxlib.protocol.strict_json import storable

from . import credentials, hot_queries, lease_expiry, logs, queues, refs, rights, transitions, triggers, usage
from .models import FetchFailure, Lease, Run, Turn

_CLAIM_SECONDS = 1
_PAUSE = timedelta(seconds=5)
_MOST_FETCH_FAILURES = 8


class Gone(OcxError):
    """The run is no longer this node's."""


@dataclass(frozen=True)
class Claim:
    node: str
    project: str
    run: str
    id: str


def _pause(project: str, fault: str = "") -> None:
    """Or its waiting runs would be claimed and taken back without end, ahead of those that can start."""
    Project.objects.filter(name=project).update(paused_until=timezone.now() + _PAUSE, start_fault=fault)


def busy_slots(node: str) -> int:
    """A lease that has run out holds none, though it stays until its project can take the run's end."""
    renewals = [renewed for in_slot, renewed in hot_queries.leases_of(node) if in_slot]
    is_any_old = renewals and timezone.now() - min(renewals) > timedelta(seconds=settings.LEASE_SECONDS)
    if is_any_old and (cutoff := lease_expiry.cutoff()):
        renewals = [each for each in renewals if each >= cutoff]
    return len(renewals) + sum(trial.node == node for trial in hot_queries.open_trials())


def holds_any(node: str) -> bool:
    return bool(hot_queries.leases_of(node) or busy_slots(node))


def claim(node: str, slots: int, wanted: Callable[[Plan], bool]) -> Lease | None:
    """A project that is in another transaction is skipped. If only such have a run, they are tried for a moment."""
    skipped, locked = set[str](), set[str]()
    deadline = time.monotonic() + _CLAIM_SECONDS
    while (offered := queues.next_offered(wanted, skipped | locked)) or (locked and time.monotonic() < deadline):
        if not offered:
            locked.clear()
            time.sleep(0.005)
            continue
        key = offered[0][1]
        project = key.partition("/")[0]
        try:
            with transactions.of(project, skip_locked=True):
                transactions.lock(NODE_PREFIX + node)
                if busy_slots(node) >= slots:
                    return None
                if not hot_queries.take(key) or not (run := hot_queries.run(key)):
                    continue
                if lease := _lease_or_refuse(run, node):
                    return lease
            sync.catch_up(run.project)
        except Busy as error:
            (locked if isinstance(error, transactions.Locked) else skipped).add(project)
        except Corrupt:
            skipped.add(project)
            _pause(project)
    return None


def _lease_or_refuse(run: Run, node: str) -> Lease | None:
    try:
        started, ref = _started(run, node)
    except Busy:
        raise
    except OcxError as error:
        transitions.end(run, Ended(run=run.hash, outcome=Outcome.REFUSED, note=str(error)))
        return None
    # Receipts have whole seconds, which may lie a little ahead.
    if not hot_queries.note_turn(run.principal, at := timezone.now() + timedelta(seconds=1)):
        Turn.objects.bulk_create([Turn(principal=run.principal, at=at)], ignore_conflicts=True)
    lease = Lease(run=run, node=node, claim=secrets.token_hex(16), renewed=timezone.now(), started=started.fields())
    bulk.insert([lease])
    lease.ref = ref
    return lease


def _started(run: Run, node: str) -> tuple[Started, Ref]:
    if why := rights.lapse(run):
        raise OcxError(why)
    plan = run.planned
    if plan.apis:
        usage.require_room(run.project)
    checkin, ref = refs.resolve(run.project, plan)
    branch = {"branch": plan.limits.branch or default_branch(run.hash)} if plan.has_credential else {}
    if plan.user:
        credentials.provide(run, plan.user)
    started = Started(
        run=run.hash,
        node=node,
        command=plan.command,
        limits=plan.limits.model_dump(exclude_none=True) | branch,
        user=plan.user,
        checkin=checkin,
        pattern_version=plan.pattern_version,
    )
    return started, ref


def held(claim: Claim) -> Run:
    """Raises Gone unless the run is still this claim's. Its `stop` is also set if its person's rights have ended."""
    _mirror_started(claim)
    run = _held(claim)
    run.stop = run.stop or rights.lapse(run)
    return run


def _mirror_started(claim: Claim) -> None:
    """`start` leaves that to the sync worker, which a short program can overtake."""
    project = Project(name=claim.project)
    if outbox.holds(project, f"{Kind.STARTED}/{claim.run}") and claim.project in site.load().names:
        sync.catch_up(project, sending=False)


def _held(claim: Claim) -> Run:
    if claim.project not in site.load().names:
        raise Gone(f"The project {claim.project} was detached.")
    run = hot_queries.run(Run.key_of(claim.project, claim.run))
    if not run and (project := Project.objects.filter(name=claim.project).first()):
        with project.whole():  # it may have been missing for a rebuild
            run = hot_queries.run(Run.key_of(claim.project, claim.run))
    if run and not run.project.ready:
        raise Rebuilding(claim.project)
    lease = run.current_lease if run else None
    # A running run's node is on the record in Fossil, so it keeps the run if the lease went with the database.
    if run and run.state == State.RUNNING and run.node == claim.node:
        if not lease or lease.claim in (claim.id, ""):
            return run
    elif run and run.state == State.WAITING and lease and (lease.node, lease.claim) == (claim.node, claim.id):
        return run
    raise Gone(f"Run {claim.run[:10]} is not held by node {claim.node}.")


def start(claim: Claim) -> Run:
    """Returns once `started` is in Fossil. Only then may the node launch. Safe to repeat."""
    try:
        return _start(claim)
    except (Busy, Corrupt) as error:
        take_back(claim)
        run = _leased(claim)  # raises Gone if that has worked
        if isinstance(error, Corrupt) and (run.state == State.RUNNING or _is_in_fossil(run)):
            return run
        raise


def _start(claim: Claim) -> Run:
    sender = NODE_PREFIX + claim.node
    for project in mirror_queries.project(claim.project):
        if not project.ready and not Lease.objects.filter(claim=claim.id).exists():
            raise Gone(f"Run {claim.run[:10]} was taken back for a rebuild.")
        # A stop may be in Fossil already.
        if project.ready and project.name in site.load().names and sync.is_behind(project, but=sender):
            sync.catch_up(project, sending=False)
    report = None
    with transactions.of(claim.project):
        if not transitions.is_started(run := _leased(claim)):
            if run.lease.started.get("pattern_version") != run.planned.pattern_version:
                raise Gone(f"The pattern of run {claim.run[:10]} has changed since it was claimed.")
            if why := rights.lapse(run):
                transitions.end(run, Ended(run=run.hash, outcome=Outcome.REFUSED, note=why))
            else:
                report = transitions.report_start(run, Started.read(run.lease.started), sender)
    if report and sync.send_outbox(run.project, report):
        # Only a word from someone else could be a stop, so otherwise the program need not wait for the mirror.
        with suppress(Unreadable, Corrupt):
            if sync.is_behind(run.project, but=sender):
                sync.catch_up(run.project)
        return _held(claim)
    sync.catch_up(run.project)
    if (run := _held(claim)).state != State.RUNNING:
        raise Busy("Fossil has not taken `started` yet.")
    return run


def _leased(claim: Claim) -> Run:
    run = _held(claim)
    if not (lease := run.current_lease) or lease.claim != claim.id or transitions.reporting(run, Kind.ENDED):
        raise Gone(f"The lease on run {claim.run[:10]} is over.")
    return run


def pack(claim: Claim, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The kept files, as Fossil is to have them."""
    run = held(claim) if files else None
    return {name: run.pack(content) for name, content in files.items() if run}


def finish(claim: Claim, ended: Ended, log: bytes | None, files: Iterable[bytes], answer: str = "") -> Project:
    """Its `ended` goes with the project's next write. A short run's two reports are mirrored together."""
    started = next(iter(hot_queries.started_of_lease(Run.key_of(claim.project, claim.run), claim.id)), None)
    if not started or "user" in started:  # what a run's user has written is found by its `started`
        _mirror_started(claim)
    with transactions.of(claim.project):
        run = _held(claim)
        if run.state == State.WAITING and transitions.is_started(run):
            run.state, run.started = State.RUNNING, started  # as the mirror soon will have it
        if run.state == State.RUNNING:
            if why := rights.lapse(run):  # its answer would be a post, and its archive a release
                stopped = {"outcome": Outcome.STOPPED, "note": why, "limit": None, "archive": None}
                ended, answer = ended.model_copy(update=stopped), ""
            if log and run.sender.is_server and not run.planned.user and ended.outcome == Outcome.SUCCEEDED:
                log = logs.shortened(run, log)
            transitions.end(run, ended, NODE_PREFIX + claim.node, log, files, answer)
        elif ended.outcome == Outcome.REFUSED:
            transitions.end(run, Ended(run=run.hash, outcome=Outcome.REFUSED, note=ended.note))
        else:
            raise Gone(f"Run {claim.run[:10]} never started.")
    return run.project


def pass_on_unheard(claim: Claim, heard: int) -> None:
    """Call it once the session's `ended` is in Fossil, so that the next one continues its branch."""
    if (run := hot_queries.run(Run.key_of(claim.project, claim.run))) and not run.stop:
        with transactions.of(run.project):
            triggers.ask_for_unheard(run, heard)
        sync.catch_up(run.project)


def abandon(claim: Claim, why: str, fetch_failure: str = "") -> list[Plan]:
    """A run that had not started waits again. One that had is lost. Returns the plans that are offered again."""
    _mirror_started(claim)
    with transactions.of(claim.project):
        run = _held(claim)
        offered = transitions.advance_all([run], why)
        if offered and fetch_failure and _hold_back(run, f"Node {claim.node} cannot fetch its files. {fetch_failure}"):
            offered = []
    sync.catch_up(run.project)
    return offered


def _hold_back(run: Run, cause: str) -> bool:
    """Whether it is no longer offered. As the oldest, it would be claimed without end, ahead of all that can run."""
    failure = FetchFailure.objects.get_or_create(run=run.key)[0]
    failure.count, failure.cause = failure.count + 1, storable(cause)[:2000].rstrip(".")
    failure.save()
    if failure.count == 1:  # most likely the server has just restarted
        return False
    hot_queries.schedule(run.key, timezone.now() + _PAUSE)
    if failure.count >= _MOST_FETCH_FAILURES:
        note = f"{failure.cause}. It was tried {failure.count} times. Check that node's connection, and ask again."
        transitions.end(run, Ended(run=run.hash, outcome=Outcome.REFUSED, note=note))
    return True


def take_back_unstarted(project: Project) -> None:
    """Frees the slots that would wait for this project. The caller has its turn and its transaction."""
    for run in Run.objects.filter(project=project, state=State.WAITING, lease__isnull=False):
        if not _is_in_fossil(run):
            _offer_again(run)


def _unsent_start(project: str, run: str) -> QuerySet[Outgoing]:
    return Outgoing.objects.filter(project=project, key=f"{Kind.STARTED}/{run}")


def _offer_again(run: Run) -> None:
    outbox.discard(run.project, f"{Kind.STARTED}/{run.hash}")
    hot_queries.delete_lease(run.key)
    hot_queries.schedule(run.key, timezone.now())


def take_back(claim: Claim) -> None:
    """Frees the slot of a run that cannot start now, whatever ails its project. Its node was never told to launch."""
    project = Project.objects.get(name=claim.project)
    with suppress(Busy, Corrupt, Gone):  # the node asks again, or its lease runs out
        project.require_whole()  # a rebuild takes them back itself
        if project.held_up:
            take_back_if_held_up(project)
            return
        queued = _unsent_start(project.name, claim.run).only("fault").first()
        _pause(project.name, queued.fault if queued else "")
        with sync.turn(project, seconds=1) if queued else nullcontext(), transactions.of(project):
            is_started = (run := _held(claim)).state == State.RUNNING
            with suppress(Unreadable, Corrupt):  # should Fossil have it after all, the run ends `lost` with no launch
                is_started = is_started or _is_in_fossil(run)
            if not is_started:
                _offer_again(run)


def _is_in_fossil(run: Run) -> bool:
    with run.project.open() as repository:
        return bool(repository.blobs(list(_unsent_start(run.project_id, run.hash).values_list("hash", flat=True))))


def take_back_if_held_up(project: Project) -> None:
    claimed = Lease.objects.filter(run__key__startswith=Run.key_of(project.name, ""), run__state=State.WAITING)
    if project.held_up or (Lease.objects.exists() and claimed.exists()):
        sync.check_write_lock(project, take_back_unstarted)


@contextmanager
def reporting(claim: Claim) -> Iterator[None]:
    """A result that cannot be taken now waits on its node's disk. Its lease lasts, and holds no slot."""
    try:
        yield
    except (Busy, Corrupt):
        Lease.objects.filter(run=Run.key_of(claim.project, claim.run), claim=claim.id).update(in_slot=False)
        raise


def add_late_log(claim: Claim, log: bytes) -> None:
    """A plain reply, once. The outcome stands."""
    with transactions.of(claim.project):
        runs = Run.objects.filter(pk=Run.key_of(claim.project, claim.run), node=claim.node, outcome=Outcome.LOST)
        if not (run := runs.select_related("project").first()) or run.shunned:
            return
        key, opening = f"late/{run.hash}", post_text.late_opening(run.hash)
        said = run.topic.rows(run.project).filter(artifact__sender=NODE_PREFIX + run.node, text__startswith=opening)
        if not outbox.holds(run.project, key) and not said.exists():
            wrapped = run.pack(log[: 2 * output.LOG_BYTES])
            text = post_text.late_log(run.hash, name_of(wrapped)) + transitions.words_of(run, log)[0]
            outbox.add(run.project, run.topic.reply(run.hash, NODE_PREFIX + run.node, text), key=key, files=[wrapped])
    sync.catch_up(run.project)


def renew(node: str, claims: list[Claim]) -> None:
    if claims:
        keys = [Run.key_of(each.project, each.run) for each in claims]
        theirs = Q(claim__in=[each.id for each in claims]) | Q(claim="", run__in=keys)
        with transaction.atomic(savepoint=False):  # one that another transaction is changing has the next beat
            free = Lease.objects.filter(theirs, node=node).select_for_update(skip_locked=True)
            Lease.objects.filter(pk__in=free.values("pk")).update(renewed=timezone.now())
