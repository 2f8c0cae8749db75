"""The API's root, the projects, the tools and MCP."""

from dataclasses import replace
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularSwaggerSplitView
from rest_framework.request import Request
from rest_framework.response import Response

from core.accounts.people import Actor
from core.tools import registry
from core.web.middleware import allow
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol.constants import plain_name
from ocxlib.protocol.strict_json import storable
from ocxlib.tools import client, mcp
from ocxlib.tools.toolkit import Record, about

from . import errors, schema
from .base import ApiView


class ProjectRecord(Record):
    name: str
    role: str = about("Yours: admin, developer, member or stranger.")
    capabilities: str = about("Your capabilities in Fossil, with the inherited ones.")
    fossil_url: str

    @classmethod
    def of(cls, actor: Actor) -> "ProjectRecord":
        capabilities = "".join(sorted(actor.capabilities))
        return cls(
            name=actor.project.name, role=actor.sender.role, capabilities=capabilities, fossil_url=actor.project.url
        )


class Projects(Record):
    results: list[ProjectRecord]


class TokenOwner(Record):
    login: str
    read_only: bool
    projects: list[ProjectRecord]


class ToolRecord(Record):
    name: str
    description: str
    input: dict[str, Any]
    output: dict[str, Any]
    read_only: bool
    positional: list[str] = about("The arguments that the command line takes without their names.")


class Root(ApiView):
    @extend_schema(responses=schema.responses(TokenOwner), operation_id="whose", tags=["projects"])
    def get(self, request: Request) -> Response:
        """Whose token this is, and their role in each project."""
        projects = list(map(ProjectRecord.of, self.caller.actors()))
        return Response(
            TokenOwner(login=self.caller.login, read_only=self.caller.read_only, projects=projects).model_dump()
        )


class ProjectList(ApiView):
    @extend_schema(responses=schema.responses(Projects), operation_id="projects_list")
    def get(self, request: Request) -> Response:
        """The projects that you have any right in, the home project first."""
        return Response(Projects(results=list(map(ProjectRecord.of, self.caller.actors()))).model_dump())


class ProjectDetail(ApiView):
    @extend_schema(responses=schema.responses(ProjectRecord))
    def get(self, request: Request, name: str) -> Response:
        """One project."""
        return Response(ProjectRecord.of(self.caller.actor(name)).model_dump())


class ToolList(ApiView):
    @extend_schema(
        responses=schema.responses({"type": "array", "items": ToolRecord.model_json_schema()}), operation_id="tools"
    )
    def get(self, request: Request) -> Response:
        """Every tool, with the JSON Schemas of its arguments and its answer."""
        return Response(registry.descriptions(self.caller.clearance.writes))


class AnyTool(ApiView):
    """Takes another spelling of a name, and suggests one for a name that is unknown."""

    @extend_schema(exclude=True)
    def post(self, request: Request, name: str) -> Response:
        return self.call(name, self.arguments())


def view_of(name: str) -> Any:
    class OneTool(ApiView):
        @schema.like_tool(name, operation_id=f"tool_{name}")
        def post(self, request: Request) -> Response:
            return self.call(name, self.arguments())

    return OneTool.as_view()


class Mcp(ApiView):
    @extend_schema(exclude=True)
    def post(self, request: Request) -> HttpResponse:
        origin, version = request.headers.get("Origin"), request.headers.get("MCP-Protocol-Version")
        if origin is not None and origin.partition("://")[2].lower() != request.get_host().lower():
            raise NotAllowed("MCP takes no call from another site's page. Call it from a program.")
        if version and version not in mcp.VERSIONS:
            text = f"OCX speaks these versions of MCP: {', '.join(mcp.VERSIONS)}."
            return JsonResponse(mcp.failure(None, mcp.INVALID_REQUEST, text), status=400)
        try:
            message = self.body()
        except OcxError as error:
            return JsonResponse(mcp.failure(None, mcp.PARSE_ERROR, str(error)), status=400)
        caller = self.caller
        if named := plain_name(storable(request.query_params.get("project", ""))):
            caller.require_open(named)
            caller = replace(caller, project=named, checkout="")
        answer = mcp.answer(registry.LocalClient(caller), message)
        return JsonResponse(answer, status=400 if answer["id"] is None else 200) if answer else HttpResponse(status=202)


class Docs(SpectacularSwaggerSplitView):
    template_name = "tools/api.html"

    def finalize_response(self, request: Request, response: Any, *arguments: Any, **options: Any) -> Any:
        # Swagger UI's page has a style sheet inline, and its icons are data: addresses.
        wider = {"style-src": "'self' 'unsafe-inline'", "img-src": "'self' data:"}
        return allow(super().finalize_response(request, response, *arguments, **options), wider)


def manual(request: HttpRequest) -> HttpResponse:
    return HttpResponse(client.manual(), content_type="text/plain; charset=utf-8")


@csrf_exempt
def nowhere(request: HttpRequest) -> HttpResponse:
    return errors.handle(Http404())
