import codecs
from datetime import datetime
from typing import Annotated, Any

from core.accounts.people import Actor
from core.mirror import lookup
from core.tools.registry import tool
from ocxlib.errors import OcxError
from ocxlib.protocol import planner
from ocxlib.protocol.constants import Outcome, State, plain_name
from ocxlib.tools import toolkit
from ocxlib.tools.toolkit import CHARACTERS, More, Offset, Record, Wait, about
from patterns.models import Pattern

from . import blocked_hosts, human_runs, logs, services, trials
from .schemas import RunRecord

RunId = Annotated[str, about("The run's id.")]


class Log(Record):
    text: str
    next_offset: int = about("Where the next part begins.")
    size: int = about("The output's bytes so far.")
    state: State
    outcome: Outcome | None
    blocked: list[str] = about("The hosts that it was kept from reaching, once it has ended.", default=[])
    more: More


@tool(writes=True)
def create(
    actor: Actor,
    pattern: Annotated[str, about("The pattern's name or URL. `status` lists them.")],
    prompt: Annotated[str, about("Text for the program.")] = "",
    checkout: Annotated[str, about("A branch, a tag or a check-in, in place of the pattern's.")] = "",
    thread: Annotated[str, about("The thread or ticket to ask on. By default a new thread.")] = "",
    go_on: Annotated[bool, about("Continue the last branch that a run made on that thread.")] = False,
    manual: Annotated[bool, about("Have it wait for the tool `run`.")] = False,
    node: Annotated[str, about("Only this node may take it.")] = "",
    limits: Annotated[dict[str, Any] | None, about('Tighter limits, such as {"seconds": 60}.')] = None,
) -> RunRecord:
    """Ask for a run of a pattern. It returns at once: follow the run with `status` or `log`."""
    return RunRecord.of(
        services.create(actor, pattern, prompt, checkout, thread, go_on, manual=manual, node=node, limits=limits), actor
    )


@tool(writes=True)
def run(
    actor: Actor, run: Annotated[str, about("The run's id. With the command line's --trial, a pattern.")]
) -> RunRecord:
    """Give a manual run its start. To ask for a new run, use `create`."""
    if Pattern.active(actor.project, plain_name(run)) and not lookup.hash_in(run):
        raise OcxError(f'"{run.strip()}" is a pattern. Ask for a run of it with `create`.')
    services.start(actor, services.find(actor, run))
    return RunRecord.of(services.find(actor, run), actor)


@tool(writes=True)
def stop(actor: Actor, run: RunId, note: Annotated[str, about("Why.")] = "") -> RunRecord:
    """Stop a run that waits or is running. A program has five seconds to end."""
    services.stop(actor, services.find(actor, run), note)
    return RunRecord.of(services.find(actor, run), actor)


@tool()
def log(
    actor: Actor,
    run: RunId,
    offset: Offset = 0,
    characters: Annotated[int, about("How many bytes to return at most.", ge=100, le=1_000_000)] = CHARACTERS,
    wait: Wait = 0,
) -> Log:
    """Read a run's output from an offset in bytes, also while it runs."""

    def look() -> Log:
        found = services.find_with_output(actor, run)
        with logs.open_log(found) as file:
            size = file.seek(0, 2)
            start = file.seek(toolkit.start_at(offset, size))
            data = file.read(min(characters, size - start))
        over = found.state == State.ENDED
        # A character that is cut in two is left for the next part.
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(data, final=over and start + len(data) == size)
        end = start + len(data) - len(decoder.getstate()[0])
        more = toolkit.more_after(end, size, "bytes") or (
            None if over else f"The run continues: call again with offset {end}."
        )
        return Log.model_validate(
            {
                "text": text,
                "next_offset": end,
                "size": size,
                "state": found.state,
                "outcome": found.outcome or None,
                "blocked": blocked_hosts.named(actor, found) if over else [],
                "more": more,
            }
        )

    return toolkit.until(look, lambda part: part.text or part.state == State.ENDED, wait)


class Taken(Record):
    run: RunRecord
    prompt: str = about("What to do.")
    deadline: datetime = about("Call hand_in before this.")


@tool(writes=True, positional=("run",))
def take(
    actor: Actor, run: Annotated[str, about("The run's id. By default the oldest that you may take.")] = ""
) -> Taken:
    """Take a run that waits for a person. Do it on your own machine, from its `checkin`, then call `hand_in`."""
    if run.strip():
        human_runs.take(actor, found := services.find(actor, run))
    else:
        found = human_runs.take_next(actor)
    return Taken(run=RunRecord.of(found, actor), prompt=found.prompt, deadline=found.deadline)


@tool(writes=True)
def hand_in(
    actor: Actor,
    run: RunId,
    patch: Annotated[str | None, about("A unified diff against the run's check-in, from git or from Fossil.")] = None,
    checkin: Annotated[str, about("In place of a patch: a branch or a check-in that you have pushed.")] = "",
    note: Annotated[str, about("What you did, or why you give up.")] = "",
    give_up: Annotated[bool, about("End it as failed.")] = False,
    cost: Annotated[float | None, about("What it cost, if you know.", ge=0, lt=1e15)] = None,
) -> RunRecord:
    """End a run that you have taken, with your change."""
    found = services.find(actor, run)
    if give_up and ((patch or "").strip() or checkin.strip()):
        raise OcxError('Give a change or "give_up", and not both.')
    human_runs.give_up(actor, found, note) if give_up else human_runs.hand_in(actor, found, note, patch, checkin, cost)
    return RunRecord.of(found, actor)


class Planned(Record):
    project: str
    plan: dict[str, Any]
    ignore: str = about("The repository's ignore-glob.")


@tool()
def read_plan(actor: Actor, pattern: Annotated[str, about("The pattern's name or URL.")]) -> Planned:
    """Read what a trial of a pattern would run. `ocx run --trial PATTERN` runs it, on your own files."""
    plan = trials.plan_for(actor, pattern, actor.principal)
    if actor.run and not planner.may_ask(actor.sender, Pattern.active(actor.project, plan.pattern or "")):
        plan = trials.within(plan, services.find(actor, actor.run.id))
    with actor.project.open() as repository:
        ignore = repository.setting("ignore-glob")
    return Planned(project=actor.project.name, plan=plan.fields(), ignore=ignore)
