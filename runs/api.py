from typing import Any

from django.db.models import QuerySet
from django.http import FileResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.accounts.people import Actor
from core.api import schema
from core.api.resources import Resource, an_id, one_of, period, text
from ocxlib.protocol.constants import Outcome, State
from ocxlib.protocol.strict_json import storable

from . import services
from .models import Run
from .schemas import RunRecord

_ID = OpenApiParameter("id", str, "path")


class Runs(Resource):
    """Runs, the newest first."""

    queryset, record, ordering = Run.objects.all(), RunRecord, "-position"
    filters = {name: text(name) for name in ("pattern", "asker", "node")}
    filters |= {"state": one_of("state", State), "outcome": one_of("outcome", Outcome)}
    filters |= {"thread": an_id("thread"), "checkin": an_id("started__checkin"), **period("asked_at")}
    filters |= {"job": text("job"), "cause": an_id("cause"), "branch": text("checkin_branch", "exact")}

    def rows(self, actor: Actor) -> QuerySet[Any]:
        if "branch" in self.request.query_params:
            actor.require("o")
        return Run.objects.visible_to(actor)

    def records(self, rows: list[Run], actor: Actor) -> list[RunRecord]:
        Run.load_messages(rows)
        return [RunRecord.of(run, actor) for run in rows]

    def one(self, actor: Actor, typed: str) -> Run:
        return services.find(actor, typed)

    @schema.like_tool("create", status=201)
    def create(self, request: Request) -> Response:
        return self.call("create", self.arguments(), status=201)

    @schema.like_tool("run", path_gives="run")
    @action(detail=True, methods=["post"])
    def start(self, request: Request, id: str) -> Response:
        return self.call("run", self.arguments(run=id))

    @schema.like_tool("stop", path_gives="run")
    @action(detail=True, methods=["post"])
    def stop(self, request: Request, id: str) -> Response:
        return self.call("stop", self.arguments(run=id))

    @schema.like_tool("log", path_gives="run", query=True)
    @action(detail=True)
    def log(self, request: Request, id: str) -> Response:
        return self.call("log", request.query_params.dict() | {"run": id})

    @extend_schema(
        responses=schema.responses(OpenApiTypes.BINARY, (200, "application/x-tar")), parameters=[schema.PROJECT, _ID]
    )
    @action(detail=True)
    def artifacts(self, request: Request, id: str) -> FileResponse:
        """A job's artifacts, as a tar archive."""
        archive = self.read(lambda actor: services.artifacts_of(services.find_with_output(actor, storable(id))))
        return FileResponse(archive.open("rb"))


RESOURCES = {"runs": Runs}
