"""A fast-forward in git can pass over another branch's check-ins. Fossil would take the tip before it for a fork."""

from collections.abc import Iterable, Mapping

from ocxlib.fossil import artifacts, checkins

from .batch import Batch

_PASSED = "passed in git"


def close_passed(batch: Batch, branches: Iterable[str], copies: Mapping[str, str]) -> None:
    """And opens one again that its branch was reset to. A check-in and its copy are one commit in git."""
    repository, tags = batch.repository, []
    twins = {**copies, **{copy: own for own, copy in copies.items()}}
    for branch in branches:
        tip = next(iter(checkins.latest_on(repository, branch, 1)), "")
        if checkins.tags(repository, tip).get("closed") == _PASSED:
            tags.append(artifacts.Tag("-", "closed", tip))
        for leaf in checkins.leaves(repository, branch):
            same = {leaf, twins.get(leaf, leaf)}
            if leaf != tip and any(checkins.contains(repository, tip, each) for each in same):
                tags.append(artifacts.Tag("+", "closed", leaf, _PASSED))
    if tags:
        batch.add_tags(*tags)
        batch.flush()
