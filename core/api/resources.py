"""Lists of records, with filters and cursor pages. Each takes a fixed number of queries."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeVar, cast

import django_filters
from django.db.models import QuerySet
from django_filters.rest_framework import DjangoFilterBackend, FilterSet
from django_filters.utils import translate_validation
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import exceptions, pagination, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from core.accounts.people import Actor
from core.mirror import lookup, snapshot
from ocxlib.errors import NotFound, OcxError
from ocxlib.protocol.constants import plain_name
from ocxlib.protocol.strict_json import storable
from ocxlib.tools.toolkit import Record

from . import schema
from .base import ApiView

Answer = TypeVar("Answer")
_LISTED_CHARACTERS = 8000


class _Pages(pagination.CursorPagination):
    page_size, page_size_query_param, max_page_size = 30, "limit", 100

    def get_ordering(self, request: Request, queryset: Any, view: Any) -> tuple[str, ...]:
        return (view.ordering,)

    def get_paginated_response_schema(self, rows: dict[str, Any]) -> dict[str, Any]:
        link = {"type": ["string", "null"]}
        return {
            "type": "object",
            "required": ["results"],
            "properties": {"next": link, "previous": link, "results": rows},
        }


def text(field: str, lookup_expr: str = "iexact") -> django_filters.Filter:
    return django_filters.CharFilter(field, lookup_expr)


def one_of(field: str, words: Iterable[str]) -> django_filters.Filter:
    def narrow(rows: QuerySet[Any], name: str, typed: str) -> QuerySet[Any]:
        if plain_name(typed) not in set(words):
            raise OcxError(f'"{storable(typed[:80])}" is not one of {", ".join(words)}. Correct the filter.')
        return rows.filter(**{name: plain_name(typed)})

    return django_filters.CharFilter(field, method=narrow, help_text=f"One of {', '.join(words)}.")


def an_id(field: str) -> django_filters.Filter:
    def narrow(rows: QuerySet[Any], name: str, typed: str) -> QuerySet[Any]:
        if not (prefix := lookup.hash_in(typed)):
            raise OcxError(
                f'"{storable(typed[:80])}" is no id. Filter by an id, four or more of its first digits, or its URL.'
            )
        if len(prefix) == 64:  # an index then gives the rows in order
            return rows.filter(**{name: prefix})
        return rows.filter(lookup.beginning(name, prefix))

    return django_filters.CharFilter(field, method=narrow, help_text="An id, its first digits, or its URL.")


def period(field: str) -> dict[str, django_filters.Filter]:
    return {
        "since": django_filters.IsoDateTimeFilter(field, "gte"),
        "before": django_filters.IsoDateTimeFilter(field, "lt"),
    }


class Resource(ApiView, viewsets.GenericViewSet[Any]):
    record: ClassVar[type[Record]]
    right: ClassVar[str] = ""
    """The capability that reads it, where one does."""
    filters: ClassVar[dict[str, django_filters.Filter]] = {}
    filterset_class: ClassVar[type[FilterSet]]
    checkin_filter: ClassVar[str] = "checkin"
    """The one that takes git's id of a check-in too."""
    ordering: ClassVar[str] = "-pk"
    key: ClassVar[str] = "artifact__hash"
    """The field that `id` is looked up in: as a hash's prefix, unless it is `name` or `number`."""

    lookup_url_kwarg, lookup_value_regex = "id", "[^/]+"
    pagination_class = _Pages
    filter_backends = [DjangoFilterBackend]  # from which the schema lists the filters

    def __init_subclass__(cls) -> None:
        if cls.key == "name":  # a page's name may have slashes
            cls.lookup_value_regex = ".+"
        if hasattr(cls, "record"):
            cls.filterset_class = type("Filters", (FilterSet,), dict(cls.filters))
            answers = schema.responses(cls.record)
            one = [schema.PROJECT, OpenApiParameter("id", str, "path")]
            many = extend_schema(responses=answers, parameters=[schema.PROJECT])
            extend_schema_view(list=many, retrieve=extend_schema(responses=answers, parameters=one))(cls)

    def rows(self, actor: Actor) -> QuerySet[Any]:
        return self.get_queryset().filter(project=actor.project)

    def records(self, rows: list[Any], actor: Actor) -> Sequence[Record]:
        return [self.record.model_validate(row) for row in rows]

    def one(self, actor: Actor, typed: str) -> Any:
        rows, what = self.rows(actor), self.record.__name__.removesuffix("Record").lower()
        if self.key not in ("name", "number"):
            return lookup.by_prefix(rows, self.key, typed, what)
        fits = self.key == "name" or (typed.isascii() and typed.isdecimal() and len(typed) < 19)
        if fits and (row := rows.filter(**{self.key: plain_name(typed)}).first()):
            return row
        raise NotFound(f'There is no {what} "{typed[:80]}" that you may see. Check it against the list.')

    def _actor(self) -> Actor:
        actor = self.caller.actor(storable(self.request.query_params.get("project", "")))
        if self.right:
            actor.require(self.right)
        return actor

    def _filtered(self, actor: Actor) -> QuerySet[Any]:
        typed = self.request.query_params.copy()
        if checkin := typed.get(self.checkin_filter):
            typed[self.checkin_filter] = lookup.checkin_in(actor.project, checkin) or checkin
        filters = self.filterset_class(typed, self.rows(actor))
        if not filters.is_valid():
            raise translate_validation(filters.errors)
        return cast(QuerySet[Any], filters.qs)

    def _dumped(self, rows: list[Any], actor: Actor) -> list[dict[str, Any]]:
        return [record.model_dump(mode="json") for record in self.records(rows, actor)]

    def read(self, answer: Callable[[Actor], Answer]) -> Answer:
        def attempt() -> Answer:
            actor = self._actor()
            with actor.project.whole():
                return answer(actor)

        return snapshot.as_fallback(attempt)

    def retrieve(self, request: Request, id: str) -> Response:
        return Response(self.read(lambda actor: self._dumped([self.one(actor, storable(id))], actor)[0]))

    def list(self, request: Request) -> Response:
        return self.read(self._page)

    def _page(self, actor: Actor) -> Response:
        known = sorted({*self.filters, "project", "limit", "cursor"})
        if unknown := sorted(self.request.query_params.keys() - known):
            raise OcxError(f'There is no filter "{storable(unknown[0][:80])}". This list takes {", ".join(known)}.')
        if twice := [name for name, values in self.request.query_params.lists() if len(set(values)) > 1]:
            raise OcxError(f'The filter "{twice[0]}" takes one value. Make a call for each.')
        if not re.fullmatch(r"\s*(0*[1-9][0-9]*)?\s*", self.request.query_params.get("limit", "")):
            raise OcxError('"limit" must be a whole number above 0. Correct it.')
        rows = self._filtered(actor)
        try:
            page = self.paginate_queryset(rows) or []
        except (ValueError, OverflowError, exceptions.NotFound) as error:
            raise OcxError("The cursor or a filter is not valid. Begin again without it.") from error
        records = self._dumped([*page], actor)
        for record in records:
            if len(record.get("text", "")) > _LISTED_CHARACTERS:
                record["text"] = record["text"][:_LISTED_CHARACTERS] + "\u2026"
        return self.get_paginated_response(records)
