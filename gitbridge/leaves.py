"""A fast-forward in git can pass over another branch's check-ins. Fossil would take the tip before it for a fork."""

from collections.abc import Iterable

from ocxlib.fossil import artifacts, checkins

from .batch import Batch

_PASSED = "passed in git"


def close_passed(batch: Batch, branches: Iterable[str]) -> None:
    """And opens one again that its branch was reset to."""
    repository, tags = batch.repository, []
    for branch in branches:
        tip = next(iter(checkins.latest_on(repository, branch, 1)), "")
        if checkins.tags(repository, tip).get("closed") == _PASSED:
            tags.append(artifacts.Tag("-", "closed", tip))
        passed = (each for each in checkins.leaves(repository, branch) if each != tip)
        tags += [
            artifacts.Tag("+", "closed", each, _PASSED) for each in passed if checkins.contains(repository, tip, each)
        ]
    if tags:
        batch.add_tags(*tags)
        batch.flush()
