"""What the admin site's sections share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from django import forms
from django.contrib import admin, messages
from django.contrib.admin import helpers
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from core.accounts.callers import Caller
from core.accounts.people import Actor
from core.mirror.models import Rebuilding


def administered(request: HttpRequest) -> dict[str, Actor]:
    """An admin of the home project sees another project here only as an admin of that one."""
    return {actor.project.name: actor for actor in Caller(request.user.get_username()).actors() if actor.can("a")}


class Section(admin.ModelAdmin):  # type: ignore[type-arg]
    """Read-only, unless `allows` says more. The site has let in only operators."""

    allows: tuple[str, ...] = ()
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    view_on_site = False

    def has_module_permission(self, request: HttpRequest) -> bool:
        return True

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True

    def has_add_permission(self, request: HttpRequest) -> bool:
        return "add" in self.allows

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return "change" in self.allows

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return "delete" in self.allows

    def url(self, action: str, *arguments: object) -> str:
        return reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_{action}", args=arguments)

    def page(self, request: HttpRequest, template: str, title: str, status: int = 200, **context: Any) -> HttpResponse:
        shared = self.admin_site.each_context(request) | {
            "opts": self.opts,
            "title": title,
            "list_url": self.url("changelist"),
        }
        return render(request, f"admin/ocx/{template}.html", shared | context, status=status)

    def form_page(
        self,
        request: HttpRequest,
        title: str,
        form: forms.Form,
        sections: dict[str, Sequence[str]] | None = None,
        **context: Any,
    ) -> HttpResponse:
        """For a form that saves outside the database, where Django's own view would hold a transaction open."""
        fieldsets: Any = [
            (name or None, {"fields": names}) for name, names in (sections or {"": list(form.fields)}).items()
        ]
        adminform = helpers.AdminForm(form, fieldsets, {})  # type: ignore[arg-type]
        return self.page(request, "form", title, 400 if form.errors else 200, adminform=adminform, form=form, **context)


class MirroredSection(Section):
    ordering: ClassVar[Any] = ("-pk",)
    list_filter: ClassVar[Any] = ()
    list_per_page = 50

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        whole = [name for name, actor in administered(request).items() if actor.project.ready]
        return super().get_queryset(request).filter(project__in=whole).prefetch_related("project")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        for name, actor in administered(request).items():
            if not actor.project.ready:
                messages.warning(request, str(Rebuilding(name)))
        return super().changelist_view(request, extra_context)

    def get_list_filter(self, request: HttpRequest) -> Any:
        return [_one_of("project", administered(request)), *self.list_filter]


def _one_of(field: str, words: Iterable[str]) -> type[admin.SimpleListFilter]:
    """Django's own filter reads every row, to learn which values there are."""

    class Filter(admin.SimpleListFilter):
        title = parameter_name = field

        def lookups(self, *_: object) -> list[tuple[str, str]]:
            return [(str(word), str(word)) for word in words]

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            return queryset.filter(**{field: self.value()}) if self.value() else queryset

    return Filter


def mirror(
    model: type[Any],
    columns: str,
    search: str,
    filters: str = "",
    choices: Mapping[str, Iterable[str]] | None = None,
    **more: Any,
) -> None:
    """Registers a read-only list. A column is a field, or a path through `artifact`.

    `choices` are the filters of a large table.
    """

    def column(path: str) -> Any:
        @admin.display(description=path.rpartition("__")[2].replace("_", " "), ordering=path)
        def shown(row: Any) -> Any:
            for step in path.split("__"):
                row = getattr(row, step)
            return (
                (row[:10] if len(row) in (40, 64) and row.isalnum() else row[:100] or "-")
                if isinstance(row, str)
                else row
            )

        shown.__name__ = path
        return shown

    related = ["artifact__receipt"] if "artifact__" in columns else ["receipt"] if "receipt__" in columns else []
    options: dict[str, Any] = {
        "list_display": [*map(column, columns.split()), "project"],
        "search_fields": search.split(),
    }
    fixed = [_one_of(field, words) for field, words in (choices or {}).items()]
    options |= {"list_filter": [*fixed, *filters.split()], "list_select_related": related}
    admin.site.register(model, MirroredSection, **options, **more)
