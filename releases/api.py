from typing import Any

from django.db.models import QuerySet

from core.accounts.people import Actor
from core.api.resources import Resource, an_id, one_of, period, text
from ocxlib.protocol import pages

from . import schemas, services
from .models import App, Release
from .schemas import AppRecord, ReleaseRecord


class Apps(Resource):
    """Apps, each with its current and its next release."""

    queryset, record, ordering, key = App.objects.all(), AppRecord, "name", "name"
    filters = {"name": text("name", "icontains"), "serve": one_of("last_good__serve", pages.NOT_FOR)}

    def rows(self, actor: Actor) -> QuerySet[Any]:
        return schemas.apps_for(actor)

    def records(self, rows: list[App], actor: Actor) -> list[AppRecord]:
        return AppRecord.of_all(rows, actor)


class Releases(Resource):
    """Staged releases, that of the latest request first. Only a person can accept one, in the dashboard."""

    queryset, record, ordering, key = Release.objects.all(), ReleaseRecord, "-position", "hash"
    filters = {"app": text("app"), "branch": text("branch"), "checkin": an_id("checkin"), "asker": text("asker")}
    filters |= period("at")

    def rows(self, actor: Actor) -> QuerySet[Any]:
        self._apps = services.visible_apps(actor)
        return super().rows(actor).filter(app__in=[app.name for app in self._apps])

    def records(self, rows: list[Release], actor: Actor) -> list[ReleaseRecord]:
        return ReleaseRecord.of_all(rows, self._apps, actor)


RESOURCES = {"apps": Apps, "releases": Releases}
