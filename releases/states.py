"""What has become of each release."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from ocxlib.protocol.constants import Kind
from runs.models import Run

from .models import App, Rejection, Release, Serving, newest_of_each_branch


class State(StrEnum):
    """The first that fits a release is its state."""

    SERVED = "served"
    REJECTED = "rejected"
    ROLLED_BACK = "rolled back"
    REPLACED = "replaced"
    INHERITED = "inherited"
    """It is of an earlier app that had the same name."""
    FAILED = "failed"
    """One of its checks did not pass."""
    SUPERSEDED = "superseded"
    """Its branch has a release of a newer check-in, or a later one of the same."""
    CHECKING = "checking"
    NEXT = "next"
    PREVIEW = "preview"
    """It is the newest of its branch, and is not the next."""


DECIDED = (State.SERVED, State.REJECTED, State.ROLLED_BACK, State.REPLACED)
"""A person has accepted or rejected these."""


def ended_by(kind: str) -> State:
    """The state of a release after a request of this kind took it out of service."""
    return State.ROLLED_BACK if kind == Kind.ROLLBACK else State.REPLACED


def of(apps: Sequence[App], releases: Iterable[Release]) -> dict[str, State]:
    """By hash, for releases of these apps of one project. It takes as many queries however many there are."""
    by_name, releases = {app.name: app for app in apps}, list(releases)
    if not releases:
        return {}
    of_them = {"project": apps[0].project_id, "app__in": by_name}
    found = _of_the_served(by_name, Serving.objects.filter(**of_them).order_by("position"))
    found |= dict.fromkeys(Rejection.objects.filter(**of_them).values_list("release", flat=True), State.REJECTED)
    newest = {each.hash for each in newest_of_each_branch(Release.objects.filter(**of_them))}
    failed, upcoming = Release.failing(releases), {each.hash for each in App.next_of(apps).values()}
    checks = [Run.key_of(each.project_id, name) for each in releases for name in each.checks]
    ended = set(Run.objects.filter(pk__in=checks).exclude(outcome="").values_list("hash", flat=True))

    def unserved(release: Release) -> State:
        fitting = {
            State.INHERITED: by_name[release.app].inherited(release),
            State.FAILED: release.hash in failed,
            State.SUPERSEDED: release.branch and release.hash not in newest,
            State.CHECKING: not ended.issuperset(release.checks),
            State.NEXT: release.hash in upcoming,
        }
        return next((state for state, fits in fitting.items() if fits), State.PREVIEW)

    return {each.hash: found.get(each.hash) or unserved(each) for each in releases}


def _of_the_served(apps: dict[str, App], servings: Iterable[Serving]) -> dict[str, State]:
    found, last = dict[str, State](), dict[str, str]()
    for each in servings:
        if each.position > apps[each.app].since:
            if each.app in last:
                found[last[each.app]] = ended_by(each.kind)
            found[each.release], last[each.app] = State.SERVED, each.release
    for app in apps.values():
        if installed := app.installed:  # after a restore, OCX may not run what was served last
            found.setdefault(installed.hash, State.REPLACED)
            if app.name in last:
                found[last[app.name]] = State.REPLACED
            found[(app.current or installed).hash] = State.SERVED
    return found


def waiting(apps: Sequence[App]) -> dict[str, tuple[Release, State]]:
    """By the app's name: its next release, unless that is served already."""
    upcoming = App.next_of(apps)
    states = of(apps, upcoming.values())
    return {
        name: (release, states[release.hash])
        for name, release in upcoming.items()
        if states[release.hash] in (State.NEXT, State.CHECKING)
    }
