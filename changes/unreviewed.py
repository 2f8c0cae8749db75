"""Fossil cannot refuse a push, so these find the check-ins that reached a gated branch other than through its gate."""

from collections.abc import Collection

from django.db.models import Q, QuerySet

from core.mirror import pages
from core.mirror.models import Checkin, Project
from ocxlib.protocol import gate
from ocxlib.protocol.constants import ASIDE, SERVER
from ocxlib.protocol.pages import Branch

from .models import BranchRule, Merge


def _since(rule: BranchRule) -> int:
    """The position from which the page has been a gate without a break."""
    since = 0
    for version in pages.versions(rule.project, rule.key).filter(trusted=True):
        if not Branch.is_meant_by(version.text):
            break
        since = version.artifact.position
    return since


def everywhere(project: Project) -> QuerySet[Checkin]:
    """The newest first."""
    gated = {rule.name: _since(rule) for rule in BranchRule.objects.filter(project=project).select_related("project")}
    if not gated:
        return Checkin.objects.none()
    later = Checkin.objects.filter(project=project, artifact__position__gt=min(gated.values()))
    wanted = Q(pk__in=[])
    for branch in later.values_list("branch", flat=True).distinct():
        if (name := gate.page_for(branch, gated)) is not None:
            # A merge counts only on the branch that it was made for, since a check-in can be moved to another.
            merged = Merge.objects.filter(project=project, change__target=branch).values("result")
            wanted |= Q(branch=branch, artifact__position__gt=gated[name]) & ~Q(artifact__hash__in=merged)
    own = Q(artifact__own=True, artifact__sender=SERVER, branch__startswith=ASIDE)
    return later.filter(wanted).exclude(own).select_related("artifact__receipt").order_by("-artifact__position")


def among(project: Project, hashes: Collection[str]) -> set[str]:
    return set(everywhere(project).values_list("artifact__hash", flat=True)) & set(hashes) if hashes else set()
