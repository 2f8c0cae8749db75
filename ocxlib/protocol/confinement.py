"""Whether a pattern that is confined to some branches or tags may run on a check-in."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from .constants import Outcome
from .globs import expanded, matches
from .pages import Pattern
from .planner import Plan


@dataclass(frozen=True)
class Ref:
    """Where a run's check-in stands in Fossil. An empty checkout has the defaults."""

    branch: str = ""
    tag: str = ""
    """Only the one by which the run was asked for."""
    by_run: bool = False
    """A run made the check-in, so no developer chose to put it on that branch."""


def is_outcome_tag(name: str) -> bool:
    """OCX itself tags check-ins PATTERN-OUTCOME, and `verify-failed` must not pass for a `v*`."""
    return name.endswith(tuple(f"-{outcome}" for outcome in Outcome))


def why_not(rules: Pattern | Plan, ref: Ref) -> str:
    """A whole sentence, or nothing if it may run. Case counts, because `Trunk` is another branch than `trunk`."""
    if not (rules.branches or rules.tags):
        return ""
    fitting = [glob for glob in expanded(rules.branches) if ref.branch and fnmatchcase(ref.branch, glob)]
    if any(glob.startswith("ocx/") or not ref.by_run for glob in fitting):
        return ""
    if ref.tag and matches(ref.tag, rules.tags):
        return ""
    places = (("on the branches", rules.branches), ("for the tags", rules.tags))
    allowed = " or ".join(f"{words} {', '.join(globs)}" for words, globs in places if globs)
    if not (ref.branch or ref.tag):
        found = "this run has no check-in on a branch"
    elif fitting:
        found = f"this check-in on {ref.branch} was made by a run"
    else:
        asked = f"the tag {ref.tag}" if ref.tag else "no tag"
        found = f"this check-in is on {ref.branch}" + f", and was asked for by {asked}" * bool(rules.tags)
    return f"The pattern runs only {allowed}, and {found}."
