"""Keep runs in step with the messages in Fossil. Live and in a rebuild, this is the only way they change."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import count

from django.db.models import Q
from django.utils import timezone

from core.mirror import authority
from core.mirror.models import Artifact, Project
from core.mirror.reader import Arrival, add_finding
from ocxlib.errors import Busy, OcxError
from ocxlib.protocol import job_planner, lifecycle, planner
from ocxlib.protocol.apis import Tokens
from ocxlib.protocol.constants import AGENT_PREFIX, NODE_PREFIX, SERVER, WAITING_PER_SENDER, Kind, Outcome, State
from ocxlib.protocol.message_finder import Message, NearMiss
from ocxlib.protocol.messages import ABOUT_RUN, AboutRun, Ended, Start, Started, Stop
from ocxlib.protocol.pages import Pattern as PatternPage
from ocxlib.protocol.schemas import Invalid
from patterns.models import Pattern

from . import hot_queries, transitions
from .checks import PLAIN_FIELDS
from .models import Run

_WHOLE_HASH = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")


def arrived(arrival: Arrival) -> None:
    found = arrival.found
    if arrival.is_history:
        return
    if isinstance(found, NearMiss):
        _explain(arrival, str(found))
    elif found.kind == Kind.RUN:
        _request(arrival, found)
    elif found.kind in ABOUT_RUN:
        _about_run(arrival, found)


def page_changed(project: Project, key: str) -> None:
    """A waiting run follows its pattern, so that an admin's correction or removal reaches it."""
    if not key.startswith(PatternPage.prefix):
        return
    name = key.removeprefix(PatternPage.prefix)
    active = Pattern.active(project, name)
    pipelines = Run.objects.filter(project=project, state=State.RUNNING, pattern=name, node="").values("hash")
    following = Q(pattern=name) | (Q(cause__in=pipelines) & ~Q(job=""))
    for run in Run.objects.filter(following, project=project, state=State.WAITING, refusal=""):
        _plan(run, active if run.pattern == name else Pattern.active(project, run.pattern))
        _reconsidered(run).save(force_update=True)


def retagged(project: Project, names: Collection[str]) -> None:
    """A run is on its check-in's branch. So moving a check-in to `mistake` takes its failure along."""
    Run.objects.filter(project=project, checkin__in=names).follow_checkins()


def shunned(project: Project, artifact: Artifact) -> None:
    name = artifact.hash
    retagged(project, [name])
    for run in Run.objects.filter(Q(hash=name) | Q(started_hash=name) | Q(ended_hash=name), project=project):
        if run.hash == name:
            run.shunned, run.request = True, {}
            run.stop = "The request was shunned. Post a new one to run it."
            _reconsidered(run).save(force_update=True)
            _tell_pipeline_and_jobs(run)
        elif run.started_hash == name:
            transitions.report(run, Started.read(run.started), SERVER)
        else:
            transitions.report(run, Ended.read(run.ended), SERVER)


def _explain(arrival: Arrival, cause: str) -> None:
    if not arrival.artifact.own and Pattern.any_allows(arrival.project, arrival.sender):
        arrival.explain(cause)


def _request(arrival: Arrival, message: Message) -> None:
    project, artifact = arrival.project, arrival.artifact
    run = Run(
        **arrival.as_request(),
        key=Run.key_of(project.name, artifact.hash),
        sent_by=artifact.sender,
        role=artifact.role,
        request=message.fields,
        pattern=planner.pattern_named(message.fields),
    )
    active = arrival.batch.remember(("pattern", run.pattern), lambda: hot_queries.active_pattern(project, run.pattern))
    run.denied = not planner.may_ask(arrival.sender, active)
    if artifact.own:
        run.asker, run.cause = message.fields.get("asker", artifact.sender), message.fields.get("cause", "")
    run.principal = run.asker
    is_an_agents = run.cause and run.asker.startswith(AGENT_PREFIX)
    if is_an_agents and (parent := hot_queries.run(Run.key_of(project.name, run.checked_in_by() or run.cause))):
        run.principal, run.depth = parent.principal, parent.depth + 1
    if arrival.sender.is_server and "job" in message.fields:
        run.job = message.fields["job"]
        if parent := hot_queries.run(Run.key_of(project.name, run.cause)):
            run.principal, run.depth, run.stop = parent.principal, parent.depth, parent.stop
    forgery = arrival.forgery()
    if run.denied and arrival.floods(Run.objects.filter(denied=True)):
        return
    is_too_many = _has_too_many(arrival, run.asker)
    if forgery:
        run.refusal = f"{forgery} Post the request under your own login."
    elif message.fault:
        run.refusal = f"The request is past a limit: {message.fault}. Make it smaller, and post it again."
    elif is_too_many:
        run.refusal = f"{run.asker} has {WAITING_PER_SENDER:,} waiting runs, which is the limit. Ask again later."
    else:
        _plan(run, active)
    if isinstance(checkout := message.fields.get("checkout"), str) and _WHOLE_HASH.fullmatch(checkout):
        _place(run, checkout, arrival)
    run.due = timezone.now()
    arrival.batch.add(run)


def _place(run: Run, checkin: str, arrival: Arrival) -> None:
    if checkin != run.checkin:
        found = arrival.batch.remember(("place", checkin), lambda: hot_queries.place_of(run.project_id, checkin))
        run.checkin, (run.checkin_branch, run.checkin_position) = checkin, next(iter(found), ("", 0))


def _is_verdict(run: Run) -> bool:
    """The refusal of a run that a check-in started counts, since its cause may be that check-in's pipeline file."""
    is_plain = run.pattern and run.request.keys() <= PLAIN_FIELDS | {"tag"} and not run.author
    was_tried = run.started or (run.checkin and run.sender.is_server)
    return bool(is_plain and was_tried and run.outcome != Outcome.STOPPED)


def _has_too_many(arrival: Arrival, asker: str) -> bool:
    """They are counted once in a batch, and again only when so many have come since that it may be so."""

    def waiting() -> int:
        return sum(hot_queries.waiting_count(arrival.project, asker))

    at_most = arrival.batch.remember(("waiting", asker), lambda: count(waiting()))
    return next(at_most) >= WAITING_PER_SENDER and waiting() >= WAITING_PER_SENDER


def _plan(run: Run, active: planner.ActivePattern | None) -> None:
    try:
        planner.check_depth(run.depth)
        known = () if active else Pattern.names(run.project)
        plan = _job_plan(run, active) if run.job else planner.plan(run.request, run.sender, active, known)
    except Busy:
        raise
    except (planner.Refusal, OcxError) as refusal:
        run.refusal, run.held = str(refusal), False
    else:
        run.plan, run.held, run.for_person = plan.fields(), plan.manual and not run.released_by, plan.person


def _job_plan(run: Run, active: planner.ActivePattern | None) -> planner.Plan:
    parent = hot_queries.run(Run.key_of(run.project_id, run.cause))
    job = parent.jobs.named(run.job) if parent and parent.has_jobs and not parent.shunned else None
    if not (parent and job):
        raise planner.Refusal("Its pipeline was shunned. Ask for the pipeline again.")
    pipeline = planner.plan(parent.request, parent.sender, hot_queries.active_pattern(run.project, parent.pattern))
    if not pipeline.pipeline:
        raise planner.Refusal(f"{parent.pattern} is no longer a pipeline. Ask for it again.")
    return job_planner.plan(pipeline, job, active, run.request)


def _tell_pipeline_and_jobs(run: Run) -> None:
    """One stop reaches all of a pipeline's jobs, and a job's end has its pipeline looked at again."""
    if run.job and run.ended:
        hot_queries.schedule(Run.key_of(run.project_id, run.cause), timezone.now())
    elif run.is_pipeline and (run.stop or run.ended):
        unstopped, note = run.job_runs.filter(stop=""), run.stop or "Its pipeline has ended."
        unstopped.filter(state=State.WAITING).update(stop=note, offered=False, due=timezone.now())
        unstopped.filter(state=State.RUNNING).update(stop=note)


def _about_run(arrival: Arrival, found: Message) -> None:
    artifact = arrival.artifact
    try:
        if found.fault:
            raise Invalid(found.fault)
        message = ABOUT_RUN[found.kind].read(found.fields)
        key = Run.key_of(arrival.project.name, message.run)
        run = arrival.batch.remember((Run, key), lambda: hot_queries.run(key))
        if not run:
            raise Invalid('"run" names no run in this project')
    except Invalid as error:
        if found.kind in (Kind.START, Kind.STOP):
            _explain(arrival, f"the {found.kind} is not valid, because {error}")
        elif not artifact.own:
            add_finding(artifact, "ignored", f"A `{found.kind}` that OCX did not write, in which {error}.")
        return
    facts = run.facts
    if artifact.own and not run.node and authority.judged_before(arrival.project, artifact):
        # Its `started` was shunned and purged. The copy that OCX wrote comes later.
        facts = replace(facts, node=artifact.sender.removeprefix(NODE_PREFIX))
    if objection := lifecycle.objection(facts, message, arrival.sender):
        add_finding(artifact, "ignored", f"This `{found.kind}` of run {run.hash[:10]} was ignored. {objection}")
    elif arrival.forgery():
        return
    elif lifecycle.has_effect(facts, message) or _rewrites(run, message):
        _apply(run, message, arrival)
        arrival.batch.save(_reconsidered(run))
        _tell_pipeline_and_jobs(run)
    elif isinstance(message, Started | Ended):
        add_finding(artifact, "two_answers", f"Run {run.hash[:10]} already had its `{found.kind}`.")


def _rewrites(run: Run, message: AboutRun) -> bool:
    """Whether this is a shunned report, written again."""
    if isinstance(message, Started):
        return run.started in (None, message.fields())
    return isinstance(message, Ended) and run.ended == message.fields()


def _apply(run: Run, message: AboutRun, arrival: Arrival) -> None:
    name, at = arrival.artifact.hash, arrival.artifact.receipt.at
    match message:
        case Start():
            run.released_by, run.held = arrival.sender.login, False
        case Stop():
            run.stop = lifecycle.stop_note(message, arrival.sender)
        case Started():
            run.state = State.ENDED if run.ended else State.RUNNING
            run.node, run.started, run.started_hash, run.held = message.node or "", message.fields(), name, False
            run.person, run.for_person = message.person or "", bool(message.person)
            run.started_at = run.started_at or at
            _place(run, message.checkin or run.checkin, arrival)
        case Ended():
            run.state, run.outcome, run.held = State.ENDED, message.outcome, False
            run.ended, run.ended_hash, run.ended_at = message.fields(), name, run.ended_at or at
            run.is_verdict = _is_verdict(run)
            tokens = Tokens.in_usage(message.usage)
            for figure in Tokens.model_fields:
                setattr(run, figure, getattr(tokens, figure, None))


def _reconsidered(run: Run) -> Run:
    is_ours_to_end = run.state == State.WAITING or (run.state == State.RUNNING and (run.for_person or run.is_pipeline))
    run.offered, run.queue, run.due = False, "", timezone.now() if is_ours_to_end else None
    return run
