"""OpenAPI 3.1, from the same types as the answers."""

from collections.abc import Callable
from typing import Any, TypeVar

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema

from core.tools import registry
from ocxlib.errors import CODES

from .errors import Error

View = TypeVar("View", bound=Callable[..., Any])

PROJECT = OpenApiParameter("project", str, description="By default the home project, or the token's.")
_KEY = OpenApiParameter(
    "Idempotency-Key", str, "header", description="A call that is repeated under one key within a day writes once."
)


class _Bearer(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "core.api.base.BearerAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


def responses(success: Any, status: int | tuple[int, str] = 200) -> dict[Any, Any]:
    """`status` may come with a media type."""
    return {status: success} | {
        each: OpenApiResponse(Error, code) for each, code in CODES.items() if each not in (405, 500)
    }


def like_tool(
    name: str, *, path_gives: str = "", status: int = 200, query: bool = False, **more: Any
) -> Callable[[View], View]:
    """Describes a view that calls this tool. `path_gives` is the argument that is in its address."""
    tool = registry.find(name)
    described = tool.describe()
    given = described["input"]
    given["properties"].pop(path_gives, None)
    given["required"] = [each for each in given.get("required", []) if each != path_gives]
    parameters = [_KEY] * tool.writes
    if query:
        for key, field in given["properties"].items():
            parameters.append(
                OpenApiParameter(key, field | {"type": field["type"][0]}, description=field["description"])
            )
    return extend_schema(
        description=tool.description,
        request=None if query else {"application/json": given},
        parameters=parameters,
        responses=responses(OpenApiResponse(described["output"], "Its answer."), status),
        filters=False,
        **more,
    )
