"""What holds a merge back, who may say what about a change, and when its agent goes on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import NamedTuple

from . import change_messages, globs, post_text
from .change_messages import AboutChange
from .constants import Outcome, Role, plain_name
from .pages import Branch
from .planner import Sender


class CheckState(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    RUNNING = "running"
    NEEDS_GO = "needs_go"
    MISSING = "missing"
    """No one has asked for it yet."""
    BROKEN = "broken"
    """It ended with no verdict, or has no pattern."""


def state_of(outcome: str, *, held: bool) -> CheckState:
    if not outcome:
        return CheckState.NEEDS_GO if held else CheckState.RUNNING
    verdicts: dict[str, CheckState] = {Outcome.SUCCEEDED: CheckState.PASSED, Outcome.FAILED: CheckState.FAILED}
    return verdicts.get(outcome, CheckState.BROKEN)


def deciding(states: Sequence[CheckState]) -> int:
    """Which of a check's runs, the newest first, stands for it. One that tells nothing hides no earlier verdict."""
    ranks = {CheckState.NEEDS_GO: 1, CheckState.BROKEN: 2}
    return min(range(len(states)), key=lambda index: ranks.get(states[index], 0))


def page_for(branch: str, names: Iterable[str]) -> str | None:
    """The name of the gate that applies: the branch's own, or else the longest glob that fits."""
    plain = plain_name(branch)
    ranks = [
        (name == plain, glob == plain, len(glob), name)
        for name in names
        for glob in globs.expanded([name])
        if glob == plain or fnmatchcase(plain, glob)
    ]
    return max(ranks)[-1] if ranks else None


class Opinion(NamedTuple):
    sender: Sender
    checkin: str
    verdict: str


def standing(opinions: Iterable[Opinion], tip: str, authors: Collection[str]) -> dict[str, str]:
    """The last verdict on the tip of each developer who is no author, by login. `opinions` are oldest first.

    One that has lapsed has no verdict, and leaves them with none. One that was deleted ends only an earlier approval.
    """
    found: dict[str, str] = {}
    for sender, checkin, verdict in opinions:
        if checkin != tip or not sender.role.develops or sender.login in authors:
            continue
        if verdict in ("approve", "changes"):
            found[sender.login] = verdict
        elif not verdict or (verdict == "deleted" and found.get(sender.login) == "approve"):
            found.pop(sender.login, None)
    return found


@dataclass(frozen=True)
class Decision:
    holds: list[str]
    """Why it is refused, as sentences."""
    waits: list[str]


def decide(
    rule: Branch | None, checks: dict[str, CheckState], verdicts: dict[str, str], override: Collection[str] = ()
) -> Decision:
    """`checks` are all that have run on the tip, and those that the rule names. `verdicts` are from `standing`."""
    if rule is None:
        failed = [name for name, state in checks.items() if state == CheckState.FAILED and name not in override]
        holds = [f"The check {name} failed. Correct that, or override {name} by name." for name in failed]
        running = (name for name, state in checks.items() if state == CheckState.RUNNING and name not in override)
        return Decision(holds, [f"The check {name} has not ended." for name in running])
    needed = on_result({name: checks[name] for name in rule.checks})
    holds = needed.holds + ["No override passes a gate. Leave the override out."] * bool(override)
    if (lacking := rule.approvals - list(verdicts.values()).count("approve")) > 0:
        more = f"{lacking} {'more ' * (lacking < rule.approvals)}approval{'s' * (lacking > 1)}"
        holds.append(f"Its tip needs {more}, from a developer who is not its author.")
    if rule.approvals and (asking := [login for login, verdict in verdicts.items() if verdict == "changes"]):
        holds.append(f"{post_text.listed(asking)} asked for changes. Make them, or have them approve.")
    return Decision(holds, needed.waits)


def on_result(checks: Mapping[str, CheckState], again: str = "run it again") -> Decision:
    """For checks that must all pass."""
    reasons = {
        CheckState.FAILED: f"failed. Correct that, or {again}.",
        CheckState.NEEDS_GO: "waits for a developer's go. Read the code, and then start it.",
        CheckState.BROKEN: f"could not run to its end. See why, and {again}.",
    }
    return Decision(
        [f"The check {name} {reasons[state]}" for name, state in checks.items() if state in reasons],
        [f"The check {name} has not ended." for name, state in checks.items() if state in _UNDER_WAY],
    )


_UNDER_WAY = (CheckState.RUNNING, CheckState.MISSING)


def objection(message: AboutChange, sender: Sender, *, is_theirs: bool = False) -> str:
    """Why this sender may not send it, as a clause, or nothing. `is_theirs`: they wrote the change or the comment."""
    if sender.is_server:
        return ""
    match message:
        case change_messages.Merged() | change_messages.Held() | change_messages.Retarget():
            return f"only OCX writes a {message.kind}"
        case change_messages.Propose() if message.author or message.result_of:
            return 'only OCX may set "author" and "result_of"'
        case change_messages.Propose():
            may = sender.role.develops or sender.is_run_user
        case change_messages.Review() | change_messages.Reply(resolve=False):
            may = sender.role not in (Role.STRANGER, Role.OWN) or sender.is_run_user
        case change_messages.Resolve() | change_messages.Reply():
            may = sender.role.develops or is_theirs
        case _:
            may = sender.role.develops
    return (
        "" if may else f"only a developer may {'resolve' if getattr(message, 'resolve', False) else message.kind} here"
    )


def may_go_on_alone(rounds: int, were_automatic: Sequence[bool], depth: int) -> bool:
    """`were_automatic` tells of the change's rounds, the newest first. One that a person asks for renews the count.

    A run that another run asked for gets none, or each round could ask for further runs without end.
    """
    return depth == 1 and [*were_automatic, False].index(False) < rounds
