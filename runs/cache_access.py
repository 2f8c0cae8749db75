"""Whose caches a run reads, and whether it may write one. A node does as it is told here."""

from core.mirror.models import Project
from ocxlib.fossil import checkins
from ocxlib.protocol.caches import BRANCH, MAIN, NO_CHECKOUT, Access
from ocxlib.protocol.confinement import Ref
from ocxlib.protocol.constants import AGENT_PREFIX

from . import isolation
from .models import Run


def of_trial(project: Project) -> Access:
    with project.open() as repository:
        return Access(scopes=[MAIN + checkins.main_branch(repository)])


def of_run(run: Run, checkin: str | None, ref: Ref) -> Access:
    if run.planned.user and isolation.solution_of(run):  # the main branch's may hold a build of it
        return Access()
    with run.project.open() as repository:
        main = checkins.main_branch(repository)
        if not checkin:
            scopes, is_own = [NO_CHECKOUT, MAIN + main], True
        elif ref.branch != main:
            scopes, is_own = [BRANCH + ref.branch, MAIN + main], bool(ref.branch)
        else:  # a fork or a relabelled check-in has the branch's name too, though no one works from it
            scopes, is_own = [MAIN + main], checkin == checkins.tip(repository, main)
    by_agent = ref.by_run or run.planned.user or run.asker.startswith(AGENT_PREFIX)
    return Access(scopes=scopes, writes=is_own and not by_agent and not run.is_of_comparison)
