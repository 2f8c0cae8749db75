"""Apps, releases and requests, as the tools and the REST API give them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Self

from django.db.models import OuterRef, QuerySet, Subquery

from core.accounts.people import Actor
from core.web.pages import public_url
from ocxlib import site
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import Kind
from ocxlib.tools.toolkit import Record, about

from . import private_auth, runtime, services, states
from .addresses import Address
from .models import App, Release, Request, Serving, reads_checkins


def url_of(address: Address) -> str | None:
    if address.preview and site.app_ports():  # merely listing a preview must not take a port from another
        return public_url() + private_auth.sign_in_path(address)
    with suppress(OcxError):
        return address.origin + "/"
    return None


def apps_for(actor: Actor) -> QuerySet[App]:
    """With the hash of what each has served last."""
    served = Serving.objects.filter(project=OuterRef("project"), app=OuterRef("name"), position__gt=OuterRef("since"))
    apps = App.objects.filter(pk__in=[app.pk for app in services.visible_apps(actor)])
    return apps.annotate(current_id=Subquery(served.order_by("-position").values("release")[:1]))


class AppRecord(Record):
    name: str
    serve: str | None
    current_release: str | None = about("The served release in words: its branch, message, author and short id.")
    current: str | None = about("Its id.")
    next_release: str | None = about("The release that waits to be accepted, in the same words.")
    next: str | None = about("Its id. Once that release is accepted, this is the same as `current`.")
    url: str | None
    review_url: str
    fault: str | None = about("Why its page is broken.")
    problem: str | None = about("Why its served release is not healthy.")

    @classmethod
    def of_all(cls, apps: Sequence[App], actor: Actor) -> list[Self]:
        """Takes rows of `apps_for`."""
        rows = Release.objects.filter(project=actor.project, hash__in=[vars(app)["current_id"] or "" for app in apps])
        served, latest = {each.app: each for each in rows}, App.next_of(apps)
        problems, records = runtime.problems(actor.project) if served else {}, []
        for app in apps:
            current = served.get(app.name) if app.kind.is_hosted else app.current
            upcoming = latest.get(app.name)
            record = cls(
                name=app.name,
                serve=app.rules.serve if app.last_good else None,
                current_release=current.name_for(actor) if current else None,
                current=current.hash if current else None,
                next_release=upcoming.name_for(actor) if upcoming and upcoming != current else None,
                next=upcoming.hash if upcoming else None,
                url=url_of(Address(app)) if current else None,
                review_url=public_url() + app.get_absolute_url(),
                fault=app.fault or None,
                problem=problems.get(app.name),
            )
            records.append(record)
        return records


class ReleaseRecord(Record):
    branch: str | None = about("Its check-in's. Null if that was shunned.")
    message: str | None = about("How the check-in's comment begins. Null for a run, and without the capability o.")
    author: str | None = about("The check-in's, under the same condition.")
    id: str
    app: str
    state: str = about(f"One of: {', '.join(states.State)}.")
    checkin: str
    archive: str
    app_version: str
    build: str | None = about("Its run.")
    checks: list[str] = about("Their runs.")
    asker: str
    staged_at: datetime
    preview_url: str | None = about("Null once it is cleaned up.")
    branch_url: str | None = about("The preview of its branch's newest release. It stays the same as the branch moves.")
    review_url: str

    @classmethod
    def of_all(cls, releases: Sequence[Release], apps: Sequence[App], actor: Actor) -> list[Self]:
        by_name, state_of, readable = {app.name: app for app in apps}, states.of(apps, releases), reads_checkins(actor)
        return [
            cls(
                branch=release.branch or None,
                message=release.message if readable and release.branch else None,
                author=release.author if readable and release.branch else None,
                id=release.hash,
                app=release.app,
                state=state_of[release.hash],
                checkin=release.checkin,
                archive=release.archive,
                app_version=release.app_version,
                build=release.run or None,
                checks=release.checks,
                asker=release.asker,
                staged_at=release.at,
                preview_url=url_of(Address(by_name[release.app], release)) if release.is_stored else None,
                branch_url=url_of(Address(by_name[release.app], release, branch=True)) if release.branch else None,
                review_url=public_url() + release.get_absolute_url(),
            )
            for release in releases
        ]


class RequestRecord(Record):
    id: str
    ok: bool = about("False if it was declined.")
    app: str
    status: str = about("staging, switching, rejecting, staged, served, rejected or declined.")
    note: str | None
    runs: list[str] = about("Its build and its checks.")
    release: ReleaseRecord | None
    review_url: str = about("Where a person can follow it, and accept.")

    @classmethod
    def of(cls, request: Request, app: App, actor: Actor) -> Self:
        release = app.releases.filter(request=request.hash).first()
        return cls(
            id=request.hash,
            ok=request.answer != Kind.DECLINED,
            app=request.app,
            status=request.status,
            note=request.note or None,
            runs=list(request.runs.values_list("hash", flat=True)),
            release=ReleaseRecord.of_all([release], [app], actor)[0] if release else None,
            review_url=public_url() + (release or request).get_absolute_url(),
        )
