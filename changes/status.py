"""How a change stands now. Each part is worked out when it is first asked for."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, lru_cache

from django.db.models import Q

from core.mirror import authority
from core.mirror.models import Artifact, Checkin, Post, Project
from ocxlib import paths
from ocxlib.errors import Busy, NotFound, OcxError, suppress_lasting
from ocxlib.fossil import checkins, git_ids, merger, text_merge, users
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import gate, pages, post_text
from ocxlib.protocol.constants import SERVER, SUGGESTION_TAG, State, default_branch
from ocxlib.protocol.gate import CheckState, Decision
from patterns.models import Pattern
from runs import branches
from runs.branches import Branch
from runs.models import Run

from . import checks, merge_checkins, targets
from .checks import Check
from .models import MERGED, OPEN, QUEUED, BranchRule, Change, Merge, Review


def _was_reset(repository: Repository, branch: Branch, former: str) -> bool:
    """A branch in git that gives up its work points into its target, as one does that was merged."""
    if not checkins.is_git_branch(repository, branch.name) or checkins.contains(repository, branch.target_tip, former):
        return False
    # If the target took the new tip only after the branch had left the former one, the work was amended and merged.
    result = merge_checkins.taking_in(repository, branch)
    sql = """SELECT 1 FROM tagxref x CROSS JOIN blob mark ON mark.rid = x.srcid
             WHERE x.tagid = (SELECT tagid FROM tag WHERE tagname = ?)
               AND mark.rcvid >= max(?, (SELECT rcvid FROM blob WHERE uuid = ?))"""
    tag = git_ids.FORMER_TIP + branch.name
    return bool(repository.value(sql, tag, checkins.branched_at(repository, result), result))


def _still_develops(repository: Repository, review: Review) -> bool:
    if authority.role_today(repository, review.sender).develops:
        return True
    uid = Artifact.objects.filter(project=review.project_id, hash=review.hash).values_list("uid", flat=True).first()
    renamed = (each.login for each in users.everyone(repository) if each.uid == uid)
    return any(authority.role_today(repository, login).develops for login in renamed)


class Status:
    """`change` may be one that is not proposed yet."""

    def __init__(self, change: Change) -> None:
        self.change, self.project, self.is_gone = change, change.project, False
        with self.project.open() as repository:
            former = checkins.former_tip(repository, change.branch, change.hash)
            try:
                self.branch = branches.named(repository, change.branch, change.target)
            except NotFound:  # it, or its target, was renamed or deleted
                target_tip, self.is_gone = checkins.tip(repository, change.target), True
                is_merged = bool(former) and checkins.contains(repository, target_tip, former)
                tip = former if is_merged else change.tip
                self.branch = Branch(change.branch, tip, change.target, target_tip, is_merged)
            seems_merged = self.branch.is_merged and change.state != MERGED
            if former and seems_merged and _was_reset(repository, self.branch, former):
                self.branch, self.is_gone = replace(self.branch, tip=change.tip, is_merged=False), True
        self.tip = change.tip if change.state == MERGED else self.branch.tip
        self.target_tip = self.branch.target_tip

    @cached_property
    def _before(self) -> str | None:
        """The target's last check-in without this change."""
        with self.project.open() as repository:
            taken_in = self.change.result
            if not taken_in and self.branch.is_merged:
                taken_in = merge_checkins.taking_in(repository, self.branch)
            began = checkins.tags(repository, self.tip).get(git_ids.FORMER_TIP + self.change.branch)
            if began and taken_in == self.tip:  # a fast-forward in git
                return began
            return checkins.parent(repository, taken_in) if taken_in else self.target_tip

    @cached_property
    def base(self) -> str | None:
        with self.project.open() as repository:
            return checkins.common_ancestor(repository, self._before or "", self.tip)

    @property
    def target_has_moved(self) -> bool:
        return self.change.state != MERGED and not self.branch.is_merged and self.base != self.target_tip

    @cached_property
    def checkins(self) -> list[Checkin]:
        with self.project.open() as repository:
            names = checkins.ancestry_beyond(repository, self.tip, self._before, -1)
        rows = Checkin.objects.filter(artifact__project=self.project, artifact__hash__in=names)
        return list(rows.select_related("artifact__receipt").order_by("artifact__position"))

    @cached_property
    def conflicts(self) -> list[str]:
        with suppress_lasting():  # `holds` tells of files that have not arrived
            if self.change.state == OPEN and self.target_has_moved and not self.is_gone:
                return list(_conflicts(self.project, self.target_tip, self.tip))
        return []

    @cached_property
    def page(self) -> BranchRule | None:
        return BranchRule.of(self.project, self.change.target)

    @cached_property
    def rule(self) -> pages.Branch | None:
        return pages.Branch.read(self.page.settings or {}) if self.page else None

    @cached_property
    def checks(self) -> list[Check]:
        return checks.on(self.project, self.tip, self.rule.checks if self.rule else [], self.change.branch)

    @cached_property
    def is_agents(self) -> bool:
        """Whether a run wrote some of it, or of the branch that it stands on."""
        return branches.is_ours(self.change.target) or any(each.run and each.artifact.own for each in self.checkins)

    @property
    def is_mirrored(self) -> bool:
        """False for a moment after a push, when it is not yet known who sent the tip."""
        return Checkin.objects.filter(artifact__project=self.project, artifact__hash=self.tip).exists()

    @cached_property
    def authors(self) -> set[str]:
        """Who proposed it, and who checked in on it. A suggestion is no more to an agent's change than a prompt is."""
        own = self.checkins
        if self.change.is_by_agent:
            with self.project.open() as repository:
                own = [each for each in own if SUGGESTION_TAG not in checkins.tags(repository, each.artifact.hash)]
        return {self.change.author, *(each.artifact.sender for each in own)}

    @cached_property
    def verdicts(self) -> dict[str, str]:
        opinions = [
            gate.Opinion(each.said_by, each.checkin, "" if each.hash in self.lapsed else each.verdict)
            for each in self.reviews
        ]
        return gate.standing(opinions, self.tip, self.authors) if opinions else {}

    @cached_property
    def reviews(self) -> list[Review]:
        return list(self.change.reviews.all())

    @cached_property
    def lapsed(self) -> dict[str, str]:
        """The reviews whose verdicts no longer count, by hash, each with the reason."""
        approvals = [each for each in self.reviews if each.verdict == "approve"]
        edits = Post.objects.filter(project=self.project).exclude(previous="")
        edited = edits.filter(previous__in=[each.hash for each in approvals]).values_list("previous", flat=True)
        found = dict.fromkeys(edited, "approval withdrawn")
        with self.project.open() as repository:
            for each in self.reviews if self.change.state == OPEN else ():
                if each.verdict not in ("approve", "changes") or not each.said_by.role.develops:
                    continue
                if not _still_develops(repository, each):
                    found[each.hash] = "no longer a developer"
                elif each.base and not checkins.taken_in_as(repository, self._before, each.base):
                    found[each.hash] = "approved a smaller change"  # it has gained what was taken off its target
        return found

    @cached_property
    def target_went_into(self) -> str:
        """Where its target has been merged itself, so that a merge into that may go no further."""
        return targets.went_into(self.project, self.branch) if self.change.state == OPEN else ""

    @cached_property
    def other_leaves(self) -> list[str]:
        """Those of a forked target that the merged result would lack."""
        if self.change.state != OPEN:
            return []
        with self.project.open() as repository:
            others = checkins.other_leaves(repository, self.change.target, self.target_tip)
            return [each for each in others if not checkins.contains(repository, self.tip, each)]

    @property
    def approvers(self) -> list[str]:
        return [login for login, verdict in self.verdicts.items() if verdict == "approve"]

    @cached_property
    def objections(self) -> list[str]:
        """What nothing overrides."""
        change, branch = self.change, self.branch
        if change.state != OPEN:
            return [f"The change is {change.state}."]
        if self.is_gone:
            return [f"The branch {branch.name}, or its target, is no longer in Fossil. Propose it under its new name."]
        if branch.is_merged:
            return [f"The branch {branch.name} is already in {branch.target}, so there is nothing to merge."]
        with self.project.open() as repository:
            if why := branches.objection(self.project, repository, branch):
                return [why]
        try:
            _check_arrived(self.project, self.tip)
        except Busy:
            raise
        except OcxError as error:
            return [str(error)]
        found = []
        if self.page and self.page.fault:
            found.append(f"The page {self.page.key} is broken: {self.page.fault}. An admin must correct it.")
        if self.conflicts:
            found.append(
                f"It conflicts with {branch.target} in {post_text.listed(self.conflicts)}, so it cannot be merged. "
                f"Merge {branch.target} into {branch.name} and resolve that, with git merge or with: "
                f"fossil merge {self.target_tip[:10]}"
            )
        has_merged = any(len(each.parents) > 1 and each.run for each in self.checkins)
        if has_merged and (marked := _marked(self.project, self.base, self.tip)):
            found.append(f"The marks of a conflict are still in {post_text.listed(marked)}. Remove them.")
        return found

    def decide(self, override: Collection[str] = ()) -> Decision:
        decision = gate.decide(self.rule, checks.states(self.checks), self.verdicts, override)
        unknown = [each.name for each in self.checks if each.state == CheckState.BROKEN and not each.run]
        lacking = [f"There is no pattern {name}. An admin must add it, or change the gate." for name in unknown]
        return Decision(self.objections + (lacking or decision.holds), decision.waits)

    @cached_property
    def holds(self) -> list[str]:
        return self.decide().holds

    @cached_property
    def waits(self) -> list[str]:
        return self.decide().waits

    @cached_property
    def overridable(self) -> list[str]:
        failed = [each.name for each in self.checks if each.state == CheckState.FAILED]
        return [] if self.decide(failed).holds else failed

    def needed_on_result(self, override: Collection[str]) -> list[str]:
        """The checks that the merged result must pass, if the target has moved."""
        if self.rule:
            return list(dict.fromkeys(self.rule.checks))
        passed = (each for each in self.checks if each.state == CheckState.PASSED and each.name not in override)
        return [each.name for each in passed if checks.suits_merged(each, self.change.target)]

    @cached_property
    def merge(self) -> Merge | None:
        return self.change.merges.last()

    @cached_property
    def queued_before(self) -> list[str]:
        if not self.merge or self.merge.state != QUEUED:
            return []
        queued = Merge.objects.filter(project=self.project, state=QUEUED, change__target=self.change.target)
        return list(queued.filter(position__lt=self.merge.position).values_list("change__branch", flat=True))

    @property
    def queue_place(self) -> int:
        return len(self.queued_before) + 1 if self.merge and self.merge.state == QUEUED else 0

    @cached_property
    def merge_checks(self) -> list[Check]:
        """On the last merged result that was tried with this tip."""
        if not self.merge or self.merge.checkin != self.tip:
            return []
        asked = Run.objects.filter(
            cause=self.merge.hash, project__name=self.project.name, sent_by=SERVER, shunned=False
        )
        if not (requests := list(asked.order_by("-position").values_list("request", flat=True))):
            return []
        tried = requests[0]["checkout"]
        names = list(dict.fromkeys(each["pattern"] for each in reversed(requests) if each["checkout"] == tried))
        return [each for each in checks.on(self.project, tried, names) if each.required]

    @cached_property
    def failed(self) -> list[Check]:
        """Those that hold it, on the tip or on the merged result."""
        counting = [each for each in self.checks if each.required or not self.rule] + self.merge_checks
        return [each for each in counting if each.state == CheckState.FAILED]

    @cached_property
    def agent(self) -> Run | None:
        made = (each for each in reversed(self.checkins) if each.run and each.artifact.own)
        last = next((each for each in made if each.branch == self.change.branch), None)
        return branches.maker_of(self.project, last.artifact.hash) if last else None

    @cached_property
    def working(self) -> Run | None:
        name = self.change.branch
        near = Q(plan__limits__branch=name) | Q(hash__startswith=name.removeprefix("ocx/")[:10])
        unended = Run.objects.filter(near, project=self.project, state__in=(State.WAITING, State.RUNNING), refusal="")
        planned = (run for run in unended if run.plan and run.planned.has_credential)
        return next((run for run in planned if (run.planned.limits.branch or default_branch(run.hash)) == name), None)

    @cached_property
    def edited_pipelines(self) -> list[str]:
        patterns = Pattern.objects.filter(project=self.project, name__in=[each.name for each in self.checks])
        if not (files := {(each.settings or {}).get("pipeline") for each in patterns} - {None}):
            return []
        with self.project.open() as repository:
            before, after = checkins.tree(repository, self.base), checkins.tree(repository, self.tip)
        return sorted(str(path) for path in files if before.get(str(path)) != after.get(str(path)))


@lru_cache(256)
def _conflicts(project: Project, ours: str, theirs: str) -> tuple[str, ...]:
    with project.open() as repository:
        return tuple(merger.merge(repository, ours, theirs, paths.inside("fossil")).conflicts)


@lru_cache(256)
def _check_arrived(project: Project, tip: str) -> None:
    with project.open() as repository:
        checkins.sizes(repository, checkins.files(repository, tip))


@lru_cache(64)
def _marked(project: Project, base: str | None, tip: str) -> tuple[str, ...]:
    with project.open() as repository:
        changed = set(checkins.files(repository, tip)) - set(checkins.tree(repository, base).values())
        return tuple(sorted(file.path for file in changed if text_merge.is_marked(repository.read(file.hash))))


def last_reviewed(change: Change, login: str) -> str:
    return change.reviews.filter(sender=login).values_list("checkin", flat=True).last() or ""
