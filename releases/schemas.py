"""Apps, releases and requests, as the tools and the REST API give them."""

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

from . import private_auth, services
from .addresses import Address
from .models import App, Release, Request, Serving


def _url(address: Address) -> str | None:
    if address.preview and site.app_ports():  # merely listing a preview must not take a port from another
        return public_url() + private_auth.sign_in_path(address)
    with suppress(OcxError):
        return address.origin + "/"
    return None


def apps_for(actor: Actor) -> QuerySet[App]:
    """With what `AppRecord` needs, in one query."""
    of_it = {"project": OuterRef("project"), "app": OuterRef("name")}
    served = Serving.objects.filter(**of_it, position__gt=OuterRef("since"))
    return App.objects.filter(pk__in=[app.pk for app in services.visible_apps(actor)]).annotate(
        current_id=Subquery(served.order_by("-position").values("release")[:1]),
        next_id=Subquery(Release.objects.filter(**of_it).order_by("-position").values("hash")[:1]),
    )


class AppRecord(Record):
    name: str
    serve: str | None
    current: str | None = about("The release that is served.")
    next: str | None = about("The release of the latest request that was staged.")
    url: str | None
    review_url: str
    fault: str | None

    @classmethod
    def of(cls, app: App) -> Self:
        current = vars(app)["current_id"] if app.kind.is_hosted else app.current and app.current.hash
        return cls(
            name=app.name,
            serve=app.rules.serve if app.last_good else None,
            current=current,
            next=vars(app)["next_id"],
            url=_url(Address(app)) if current else None,
            review_url=public_url() + app.get_absolute_url(),
            fault=app.fault or None,
        )


class ReleaseRecord(Record):
    id: str
    app: str
    checkin: str
    archive: str
    app_version: str
    build: str | None = about("Its run.")
    checks: list[str] = about("Their runs.")
    asker: str
    staged_at: datetime
    preview_url: str | None = about("Null once it is cleaned up.")
    review_url: str

    @classmethod
    def of(cls, release: Release, app: App) -> Self:
        return cls(
            id=release.hash,
            app=release.app,
            checkin=release.checkin,
            archive=release.archive,
            app_version=release.app_version,
            build=release.run or None,
            checks=release.checks,
            asker=release.asker,
            staged_at=release.at,
            preview_url=_url(Address(app, release)) if release.is_stored else None,
            review_url=public_url() + release.get_absolute_url(),
        )


class RequestRecord(Record):
    id: str
    ok: bool = about("False if it was declined.")
    app: str
    status: str = about("staging, switching, staged, served or declined.")
    note: str | None
    runs: list[str] = about("Its build and its checks.")
    release: ReleaseRecord | None
    review_url: str = about("Where a person can follow it, and accept.")

    @classmethod
    def of(cls, request: Request, app: App) -> Self:
        release = app.releases.filter(request=request.hash).first()
        return cls(
            id=request.hash,
            ok=request.answer != Kind.DECLINED,
            app=request.app,
            status=request.status,
            note=request.note or None,
            runs=list(request.runs.values_list("hash", flat=True)),
            release=ReleaseRecord.of(release, app) if release else None,
            review_url=public_url() + (release or request).get_absolute_url(),
        )
