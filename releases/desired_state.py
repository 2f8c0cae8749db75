"""Tell the app host what the mirror says should be served.

Whatever may change that leaves a mark on the disk, so a process that dies before it has told loses nothing.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from django.db import transaction

from core.mirror import sync
from core.mirror.models import Project
from core.mirror.reader import Arrival
from ocxlib import archives, events, paths
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import Kind
from ocxlib.protocol.message_finder import Message
from ocxlib.protocol.release_messages import ANSWERS, ASKING

from . import addresses
from .addresses import Address
from .host import client, state
from .host.spec import Spec
from .models import App, Release


def mark_stale(project: str) -> None:
    paths.inside("locks")
    state.stale_mark(project).touch()
    transaction.on_commit(partial(events.publish, events.RELEASES))


def arrived(arrival: Arrival) -> None:
    if isinstance(arrival.found, Message) and (arrival.found.kind in ASKING or arrival.found.kind in ANSWERS):
        mark_stale(arrival.project.name)


def refresh(project: Project) -> None:
    if state.stale_mark(project.name).exists():
        with sync.at_rest(project):  # a mirror that is behind would take apps back to earlier releases
            write_if_stale(project)


def write_if_stale(project: Project) -> None:
    """The mirror has caught up, and the caller has its turn. Once this returns, the proxy follows it."""
    if not state.stale_mark(project.name).exists():
        return
    apps = App.objects.filter(project=project, last_good__isnull=False).select_related("project").order_by("name")
    stored = [path.stem for path in archives.folder_of(project.name).glob("*.tar")] if apps else []
    if state.save(project.name, [_desired(app, stored) for app in apps]):
        with suppress(OcxError):  # it reads the file when it is back
            client.call("reconcile", 2)
    state.stale_mark(project.name).unlink(missing_ok=True)


def spec_of(app: App, release: Release, *, preview: bool) -> Spec:
    return replace(release.spec(app, preview=preview), hosts=_hosts(app, release if preview else None))


def _hosts(app: App, preview: Release | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(address.host for address in addresses.all_of(app, preview)))


def _desired(app: App, stored: list[str]) -> state.DesiredApp:
    previews = {release.hash: release for release in app.releases.filter(archive__in=stored)}
    current = app.current if app.kind.is_hosted else None
    shown = addresses.all_of(app) if app.kind.is_hosted else []
    shown += [Address(app, release) for release in previews.values()]
    shown += [Address(app, each, branch=True) for each in app.branch_previews().values() if each.hash in previews]
    return state.DesiredApp(
        project=app.project_id,
        name=app.name,
        served=spec_of(app, current, preview=False) if current and current.kind.is_hosted else None,
        hosts=_hosts(app, None),
        previews={name: spec_of(app, release, preview=True) for name, release in previews.items()},
        routes=list(map(_route, shown)),
        switching=[request.hash for request in app.requests.filter(answer="", kind__in=[Kind.ACCEPT, Kind.ROLLBACK])],
        ext=app.rules.ext,
        private=app.rules.private,
    )


def _route(address: Address) -> state.Route:
    return state.Route(
        to=address.to,
        host="" if address.has_port else address.host,
        preview=address.preview.hash if address.preview else "",
        needs_sign_in=address.needs_sign_in,
    )
