"""Find a run's check-in, branch and tag in Fossil, and hold the run to its pattern's `branches` and `tags`."""

from core.mirror.models import Project
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import confinement
from ocxlib.protocol.confinement import Ref
from ocxlib.protocol.constants import RUN_TAG
from ocxlib.protocol.planner import Plan


def tags_of(repository: Repository, checkin: str) -> dict[str, str]:
    """The tags that people have put on it, each with the artifact that did so."""
    found = checkins.tag_sources(repository, checkin)
    return {name: source for name, source in found.items() if not confinement.is_outcome_tag(name)}


def lookup(repository: Repository, checkin: str | None, asked_by: str | None = None) -> Ref:
    """`asked_by` is a request's `tag`, or else its `checkout`. It counts only if it is a tag of this check-in now."""
    if not checkin:
        return Ref()
    tags = checkins.tags(repository, checkin)
    branch, by_run, tag = tags.get("branch", ""), RUN_TAG in tags, ""
    if asked_by and asked_by != checkin:
        spellings = [name for name in tags_of(repository, checkin) if name.lower() == asked_by.lower()]
        # A name that is spelled exactly may be the branch's, and then a tag in other letters was not meant.
        tag = next((name for name in spellings if name == asked_by or f"sym-{asked_by}" not in tags), "")
    return Ref(branch, tag, by_run)


def resolve(project: Project, plan: Plan) -> tuple[str | None, Ref]:
    """The check-in that this plan runs on. Raises OcxError, with the note of a refusal, if it may not run there."""
    checkin, ref, others = None, Ref(), []
    if plan.checkout is not False:
        with project.open() as repository:
            tip = plan.has_credential and plan.limits.branch and checkins.tip(repository, plan.limits.branch)
            checkin = checkins.resolve(repository, plan.checkout or tip or None)
            ref = lookup(repository, checkin, plan.tag or plan.checkout)
            if plan.protect and plan.protect.checkin != checkin:  # its files are part of the checkout
                others = [lookup(repository, plan.protect.checkin)]
    if plan.tag and ref.tag != plan.tag:
        raise OcxError(f"The tag {plan.tag} is no longer on this check-in. Ask for a run of the tag where it is now.")
    for each in (ref, *others):
        if why := confinement.why_not(plan, each):
            raise OcxError(f"{why} Ask with a checkout that it allows, or have an admin change the pattern.")
    return checkin, ref
