"""The node API's answers about a person's trial. To the node it is a run like any other."""

from collections.abc import Callable

from nodes import wire
from ocxlib import events, site
from ocxlib.protocol import output
from ocxlib.protocol.constants import Outcome
from ocxlib.protocol.planner import Plan
from ocxlib.protocol.strict_json import storable
from runs import leases, trials
from runs.models import Trial


def assignment(trial: Trial, source_of: Callable[[str], wire.Source]) -> wire.Assignment:
    plan, project = Plan.read(trial.plan), trial.run.partition("/")[0]
    checkin = None if plan.checkout is False else trial.checkin
    return wire.Assignment(
        lease_id=wire.LeaseId(project=project, run=trials.ID, claim=trial.claim),
        plan=plan,
        checkin=checkin,
        source=source_of(project),
        stdin=plan.stdin.for_trial(trials.ID, checkin),
        hidden=list(map(str, site.private_paths())),
    )


def answer(node: str, lease_id: wire.LeaseId, body: wire.Wire) -> wire.Progress | None:
    held = trials.held(node, [lease_id.claim])
    if isinstance(body, wire.Late):
        return None
    if not held.exists():
        raise leases.Gone("The trial is over, or another has replaced it.")
    match body:
        case wire.LeaseId():
            return wire.Progress(stop="")
        case wire.Output():
            return wire.Progress(stop="", offset=body.offset + len(body.data))
        case wire.Result():
            ended = body.ended
            held.update(status=ended.outcome, note=storable(ended.note or ""), text=output.last_lines(body.log or b""))
        case wire.Abandon():
            held.update(status=Outcome.LOST, note=storable(f"Node {node} {body.why}. Try again."))
        case _:
            raise leases.Gone("A trial has no credential.")
    events.publish(events.project_topic(lease_id.project))
    return None
