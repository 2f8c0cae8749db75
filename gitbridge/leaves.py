"""A fast-forward in git can pass over another branch's check-ins. Fossil would take the tip before it for a fork."""

from collections.abc import Iterable, Mapping

from ocxlib.fossil import artifacts, checkins

from .batch import Batch

_PASSED = "passed in git"


def close_passed(batch: Batch, branches: Iterable[str], copies: Mapping[str, str]) -> None:
    """A check-in and its copy are one commit in git."""
    repository, tags = batch.repository, []
    twins = {**copies, **{copy: own for own, copy in copies.items()}}
    for branch in branches:
        tip = _tip(batch, branch)
        for leaf in checkins.leaves(repository, branch):
            same = {leaf, twins.get(leaf, leaf)}
            if leaf != tip and any(checkins.contains(repository, tip, each) for each in same):
                tags.append(artifacts.Tag("+", "closed", leaf, _PASSED))
    _write(batch, tags)


def reopen_tips(batch: Batch, branches: Iterable[str]) -> None:
    """A branch may have been reset to a leaf that it had passed."""
    tips = (_tip(batch, branch) for branch in branches)
    passed = (tip for tip in tips if checkins.tags(batch.repository, tip).get("closed") == _PASSED)
    _write(batch, [artifacts.Tag("-", "closed", tip) for tip in passed])


def _tip(batch: Batch, branch: str) -> str:
    return next(iter(checkins.latest_on(batch.repository, branch, 1)), "")


def _write(batch: Batch, tags: list[artifacts.Tag]) -> None:
    if tags:
        batch.add_tags(*tags)
        batch.flush()
