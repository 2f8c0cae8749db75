"""Add a check-in to a branch that people push to, without forking it."""

from collections.abc import Sequence

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, cards, checkins
from ocxlib.fossil.artifacts import Tag
from ocxlib.fossil.push import push
from ocxlib.fossil.repository import Repository

from . import outbox
from .models import Project


class Forked(OcxError):
    """The check-in's withdrawal is in the outbox."""


def add(project: Project, repository: Repository, checkin: artifacts.Checkin, contents: Sequence[bytes]) -> str:
    """Call it at rest. It does not go through the outbox, where it could wait until its branch had moved on.

    A push from a checkout does not take OCX's lock. If one met this check-in, it leaves its branch again.
    """
    manifest, on = checkin.encode(), checkins.branch_of(repository, checkin.parents[0])
    push(repository, checkin.user, [*contents, manifest], paths.inside("fossil"))
    name = cards.name_of(manifest)
    if len(checkins.children_on_branch(repository, checkin.parents[0])) == 1:
        return name
    tags = artifacts.onto_branch(f"withdrawn/{name[:10]}", name, on)
    tags += [Tag("+", "closed", name), Tag("+", "hidden", name)]
    tags += [Tag("-", "closed", each.target) for each in checkin.tags if each.name == "closed"]
    outbox.add(project, artifacts.Control(date=artifacts.after(checkin.date), user=checkin.user, tags=tuple(tags)))
    raise Forked(f"Someone pushed to {on} at the same moment, so nothing was changed. Try again.")
