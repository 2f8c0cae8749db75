"""What waits for one person in one project. To add a kind of item, write a function and list it in SOURCES.

An item is listed only for those who can act on it, and only while it is so.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Q, QuerySet
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils import timezone

from changes import progress
from changes.models import BranchRule, Change
from comparisons.models import Task
from core.accounts.people import Actor
from core.mirror import authority
from core.mirror.models import Project
from gitbridge import following, mirroring, origin, remotes
from knowledge import index, packs
from knowledge.memory import item_index
from knowledge.memory.access import HAS_RIGHTS, Reader
from knowledge.memory.queries import Memory
from knowledge.models import Pack
from nodes import registry
from ocxlib import disks, events
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins, git_ids
from ocxlib.protocol.constants import SERVER, State
from patterns.models import Pattern
from releases import alerts, review, runtime, services
from releases.models import App, Release
from runs import history, human_runs
from runs.models import Run

from .models import Dismissal

_FAILURES_FOR = timedelta(days=7)
_INDEX_SECONDS = 0.1
_COUNTED = 999


@dataclass(frozen=True)
class Item:
    state: tuple[object, ...]
    """What it is about and how that stands. A dismissed item returns when this changes."""
    status: str = ""
    title: str = ""
    url: str = ""
    detail: str = ""
    like: str = ""
    """The status whose icon and colour it has, unless it has its own."""
    branch: str = ""
    at: datetime | None = None
    by: str = ""
    release: Release | None = None
    """It is named after the title."""
    run: Run | None = None
    """It is then shown as that run's row."""

    @property
    def key(self) -> str:
        return hashlib.sha256(repr(self.state).encode()).hexdigest()[:32]


def _of_run(run: Run) -> Item:
    return Item(("run", run.hash, run.status), run=run)


def apps_that_are_down(actor: Actor) -> Iterator[Item]:
    problems = runtime.problems(actor.project)
    for app in services.visible_apps(actor) if problems else ():
        if app.name in problems and app.is_maintained_by(actor):
            title = f"{app.name} is served, but is not healthy"
            state = "down", app.name, alerts.began(app)
            yield Item(state, "unhealthy", title, app.get_absolute_url(), problems[app.name])


def red_main_branch(actor: Actor) -> Iterator[Item]:
    if actor.sender.role.develops:
        red = Run.objects.visible_to(actor).filter(pk__in=history.failing_on_main(actor.project))
        yield from (_of_run(run) for run in red.order_by("-position") if not _is_meant_to_fail(run))


def _is_meant_to_fail(run: Run) -> bool:
    """A stored baseline that has no `protect` is a verdict. It should fail, unless it is also the project's CI."""
    if not run.is_of_comparison:
        return False
    active = Pattern.active(run.project, run.pattern)
    return not (active and active.settings and active.settings.on)


def forked_main_branch(actor: Actor) -> Iterator[Item]:
    if not actor.sender.role.develops:
        return
    with actor.project.open() as repository:
        main = checkins.main_branch(repository)
        others = checkins.other_leaves(repository, main, checkins.tip(repository, main))
    if others:
        title, url = f"The branch {main} has forked", reverse("checkin", args=[actor.project.name, others[0]])
        detail = (
            f"Runs take its newest check-in, which lacks {others[0][:10]}. "
            "Join the two with fossil merge, or move the one that is not wanted to another branch."
        )
        yield Item(("fork", *others), "forked", title, url, detail, like="waiting")


def releases_to_decide(actor: Actor) -> Iterator[Item]:
    apps = {app.name: app for app in services.visible_apps(actor)}
    for name, (release, state) in review.waiting(list(apps.values())).items():
        may_accept = apps[name].accepts(actor.sender)
        if state == "unhealthy" and (may_accept or release.asker == actor.login):
            detail = "A release is staged, but its preview is not healthy."
        elif state == "next" and may_accept:
            detail = "A release waits to be reviewed and accepted."
        else:
            continue
        shown = state, name, apps[name].get_absolute_url(), detail
        yield Item(("release", release.hash, str(state)), *shown, at=release.at, by=release.asker, release=release)


def changes_to_decide(actor: Actor) -> Iterator[Item]:
    for change, how in progress.needing(actor):
        state = "change", change.hash, how.word, how.sentence, *_last_events(change)
        shown = how.word, change.title, change.get_absolute_url(), how.sentence, how.like, change.branch
        yield Item(state, *shown, at=change.opened_at, by=change.author)
    older = Change.objects.visible_to(actor).filter(state="open").count() - progress.NEWEST
    if older > 0 and actor.sender.role.develops:
        title, url = f"{older:,} older open change{pluralize(older)}", reverse("changes", args=[actor.project.name])
        detail = f"Only the newest {progress.NEWEST} are examined here. The Changes tab says what each waits for."
        yield Item(("older changes", older), "waiting", title, url, detail)


def _last_events(change: Change) -> tuple[object, ...]:
    """A new check-in or a new mention brings a dismissed change back."""
    with change.project.open() as repository:
        tip = checkins.tip(repository, change.branch)
    return tip, change.mentions.order_by("position").values_list("hash", flat=True).last()


def runs_to_take_or_start(actor: Actor) -> Iterator[Item]:
    yield from map(_of_run, human_runs.open_to(actor))
    if actor.sender.role.develops:
        held = Run.objects.visible_to(actor).filter(state=State.WAITING, held=True, stop="").order_by("-position")
        yield from map(_of_run, held.exclude(sent_by=SERVER, request__has_key="manual"))  # a change's page starts those


def own_failures(actor: Actor) -> Iterator[Item]:
    """Of the last week, until a later run takes their place. A scheduled run is every developer's."""
    theirs = Q(principal=actor.login)
    if actor.sender.role.develops:
        theirs |= Q(principal=SERVER, request__has_key="scheduled")
    lately = Run.objects.visible_to(actor).without_jobs().filter(ended_at__gt=timezone.now() - _FAILURES_FOR)
    lately = lately.exclude(checkin_branch__startswith=git_ids.DROPPED)
    latest: dict[tuple[str, str], Run] = {}
    for run in sorted(lately.filter(theirs, outcome__in=history.FAILURES, denied=False), key=_newest_first):
        latest.setdefault((run.pattern, run.checkin_branch if run.is_verdict else run.thread), run)
    yield from (_of_run(run) for run in latest.values() if history.is_last_word(run) and not run.is_of_comparison)


def _newest_first(run: Run) -> tuple[int, int]:
    return -run.checkin_position * run.is_verdict, -run.position


def broken_pages(actor: Actor) -> Iterator[Item]:
    for model in (Pattern, App, Task, Pack, BranchRule) if actor.can("a") else ():
        for page in model.objects.filter(project=actor.project).exclude(fault=""):
            url = (
                f"{actor.project.url}/info/{page.version}" if isinstance(page, BranchRule) else page.get_absolute_url()
            )
            yield Item(("page", page.version), "broken", f"The page {page.key} is broken", url, page.fault)


def nodes_that_take_no_runs(actor: Actor) -> Iterator[Item]:
    for node in registry.known() if actor.can("a") or authority.is_operator(actor.login) else ():
        if node.status not in ("ready", "draining"):
            last_seen = node.node_status.seen if node.node_status and node.status == "offline" else None
            state = "node", node.page.version, node.status, last_seen
            title, url = f"The node {node.name} is {node.status}", reverse("nodes", args=[actor.project.name])
            yield Item(state, node.status, title, url, node.problem or "It takes no runs.", at=last_seen)


def disks_that_fill_up(actor: Actor) -> Iterator[Item]:
    for folder in disks.low() if authority.is_operator(actor.login) else ():
        status, like = ("full", "broken") if disks.is_full(folder) else ("low", "waiting")
        title = f"A disk of the server is {'full' if status == 'full' else 'nearly full'}"
        yield Item(("disk", str(folder), status), status, title, detail=disks.describe(folder), like=like)


def projects_that_cannot_be_used(actor: Actor) -> Iterator[Item]:
    for project in Project.attached() if authority.is_operator(actor.login) else ():
        if fault := project.fault:
            yield Item(("project", fault), "broken", f"The project {project.name} cannot be read", detail=fault)
        elif warning := project.lock_warning:
            yield Item(
                ("project", warning), "locked", f"The project {project.name} is locked", detail=warning, like="waiting"
            )


def git_remotes_that_fail(actor: Actor) -> Iterator[Item]:
    events.depends_on(events.IMPORTS)
    titles = {"Following the git source fails": following.problem, "The git mirror is behind": mirroring.problem}
    for title, look in titles.items() if actor.can("a") else ():
        if problem := look(actor.project.name):
            yield Item((title, problem), "failed", title, reverse("git-settings", args=[actor.project.name]), problem)


def settings_that_name_the_former_main_branch(actor: Actor) -> Iterator[Item]:
    if not actor.can("a"):
        return
    with actor.project.open() as repository:
        if not (former := origin.former_main(repository)):
            return
        main = checkins.main_branch(repository)
    named = [
        (f"The page {page.key}", page.get_absolute_url(), page.settings.get(key, []))
        for model in (Pattern, App)
        for page in model.objects.filter(project=actor.project, fault="")
        for key in ("on", "branches")
    ]
    if mirror := remotes.of(actor.project.name).mirroring:
        named.append(("The git mirror", reverse("git-settings", args=[actor.project.name]), mirror.branches))
    for what, url, branches in named:
        if former.casefold() in (folded := [each.casefold() for each in branches]) and main.casefold() not in folded:
            title, detail = f"{what} names {former}", f"The main branch is now {main}. Name that instead."
            yield Item(("former main", title), "broken", title, url, detail)


def memories_to_review(actor: Actor) -> Iterator[Item]:
    if not actor.sender.role.develops:
        return
    with index.opened(actor.project.name) as db:
        if not item_index.SECTION.catch_up(db, actor.project, _INDEX_SECONDS):
            return  # it is being built, and this page must not wait for that
        memory, waiting = Memory(db, Reader.of(actor)), f"{item_index.WAITING} AND {HAS_RIGHTS}"
        count, newest = memory.count(waiting, "", _COUNTED + 1), memory.rows(waiting, limit=1)
    for row in newest:
        title = f"{count if count <= _COUNTED else f'{_COUNTED}+'} memor{pluralize(count, 'y,ies')} to review"
        url, detail = reverse("memory", args=[actor.project.name]), "Promote what is true, and dismiss the rest."
        yield Item(("memory", row["id"]), "waiting", title, url, detail)


def packs_to_approve(actor: Actor) -> Iterator[Item]:
    for pack in packs.visible_to(actor).filter(fault="") if actor.can("a") else ():
        if count := packs.count_waiting(pack):
            title = f"{count:,} edited page{pluralize(count)} in the pack {pack.name}"
            detail = "Ask reads the earlier version until you approve the new one."
            yield Item(("pack", pack.version, count), "waiting", title, pack.get_absolute_url(), detail)


SOURCES: list[Callable[[Actor], Iterator[Item]]] = [
    disks_that_fill_up,
    projects_that_cannot_be_used,
    apps_that_are_down,
    red_main_branch,
    forked_main_branch,
    nodes_that_take_no_runs,
    broken_pages,
    git_remotes_that_fail,
    settings_that_name_the_former_main_branch,
    releases_to_decide,
    changes_to_decide,
    runs_to_take_or_start,
    own_failures,
    memories_to_review,
    packs_to_approve,
]
"""The most urgent first."""


def _all(actor: Actor) -> tuple[dict[str, Item], bool]:
    """By their keys, and whether every source has answered."""
    found, is_whole = dict[str, Item](), True
    for source in SOURCES:
        try:
            with disks.naming():
                for item in source(actor):
                    found.setdefault(item.key, item)
        except OcxError as error:  # an empty list would say that all is well
            title = f"OCX cannot look for {source.__name__.replace('_', ' ')}"
            item = Item(("error", source.__name__, str(error)), "broken", title, detail=str(error))
            found[item.key], is_whole = item, False
    return found, is_whole


def _dismissals(actor: Actor) -> QuerySet[Dismissal]:
    return Dismissal.objects.filter(project=actor.project.name, login=actor.login)


def items(actor: Actor) -> tuple[list[Item], list[Item]]:
    """Those that wait, and those that this person has dismissed."""
    found, dismissed = _all(actor)[0], set(_dismissals(actor).values_list("key", flat=True))
    return [found[key] for key in found if key not in dismissed], [found[key] for key in found if key in dismissed]


def dismiss(actor: Actor, keys: Collection[str]) -> None:
    """For this person alone. Dismissals of items that are over are deleted here."""
    present, is_whole = _all(actor)
    if is_whole:
        _dismissals(actor).exclude(key__in=present).delete()
    rows = [Dismissal(project=actor.project.name, login=actor.login, key=key) for key in present.keys() & keys]
    Dismissal.objects.bulk_create(rows, ignore_conflicts=True)


def restore(actor: Actor, keys: Collection[str]) -> None:
    _dismissals(actor).filter(key__in=keys).delete()
