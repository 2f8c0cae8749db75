"""The message that asks for a comparison, and the runs that follow from it."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, ClassVar

from pydantic import Field

from . import planner, protected_files
from .constants import ATTEMPTS, SERVER, Kind, Role
from .messages import Protect, Request
from .pages import Task
from .planner import ActivePattern, Refusal, Sender
from .schemas import Name, PatternName, Schema, must, without

Rules = Callable[[str], ActivePattern | None]


class Compare(Schema):
    kind: ClassVar = Kind.COMPARE

    task: Annotated[Name, without("task/")]
    """The name of a saved task."""
    patterns: Annotated[list[PatternName], must(bool, "must name a pattern")]
    """The agents. The sender must be allowed to ask for each."""
    repeat: Annotated[int, Field(ge=1, le=ATTEMPTS)] = 1
    """How many attempts each agent makes."""
    set: (
        Annotated[Name, must(re.compile(r"[a-z0-9-]{1,40}").fullmatch, "may have up to 40 letters, digits and dashes")]
        | None
    ) = None
    """Comparisons with the same name here are summed up together."""

    @property
    def order(self) -> list[str]:
        """Round by round, so that no pattern has all its attempts behind another's."""
        return list(dict.fromkeys(self.patterns)) * self.repeat


def check_sender(sender: Sender) -> None:
    if not sender.role.develops:
        raise Refusal("Only a developer or an admin may compare. An admin can grant the capability to check in.")


def check(message: Compare, sender: Sender, task: Task, rules: Rules, known: Iterable[str]) -> None:
    """Raises Refusal unless each attempt could make a change, and have it judged."""
    if len(message.order) > ATTEMPTS:
        raise Refusal(f"A comparison has {ATTEMPTS} attempts at most. Name fewer patterns, or repeat less.")
    for name in message.patterns:
        plan = planner.plan({"pattern": name}, sender, rules(name), known)
        if not (plan.has_credential or plan.person):
            raise Refusal(f'The pattern {name} cannot hand in a change. It needs a "user", or "person". Leave it out.')
    if planner.plan({"pattern": task.check}, Sender(SERVER, Role.OWN), rules(task.check), known).person:
        raise Refusal(f'The task\'s check, {task.check}, is for a person. An admin must name a program in "check".')


def first_runs(message: Compare, task: Task, id: str, asker: str, checkin: str, rules: Rules) -> list[Request]:
    """The check on the original check-in, which is the baseline, and then the attempts.

    They carry no prompt, since not all who read a thread may read the wiki.
    """
    # `protect` makes it a comparison's check, and so no verdict on the check-in for a gate or a stage.
    requests = [check_request(task, id, asker, checkin, Protect(checkin=checkin, globs=[]))]
    for number, name in enumerate(message.order, 1):
        fields: dict[str, object] = {"pattern": name, "checkout": checkin, "asker": asker, "cause": id}
        active = rules(name)
        if active and active.settings and active.settings.limits.branch:  # its attempts would share that one
            fields["limits"] = {"branch": f"ocx/{id[:10]}-{number}"}
        requests.append(Request.read(fields | {"attempt": number, "solution": task.solution}))
    return requests


def protected(task: Task, checkin: str, scripts: Iterable[str]) -> Protect:
    globs = protected_files.by_default(scripts) if task.protected is None else task.protected
    return Protect(checkin=checkin, globs=globs, anywhere=True)


def check_request(task: Task, cause: str, asker: str, checkin: str, protect: Protect) -> Request:
    return Request(pattern=task.check, checkout=checkin, asker=asker, cause=cause, protect=protect)
