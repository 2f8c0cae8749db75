"""The admin site's section for one kind of configuring page."""

from typing import Any, ClassVar

from django import forms
from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect

from core.accounts.people import Actor
from core.mirror import pages
from core.mirror.pages import ActivePage
from core.web import diffs
from core.web.page_forms import PageForm
from ocxlib.diffs import hunks
from ocxlib.errors import OcxError
from ocxlib.protocol import message_finder

from .base import MirroredSection, administered

_VERSIONS = 30


class PageSection(MirroredSection):
    page_form: ClassVar[type[PageForm]]
    allows = ("add", "change", "delete")
    ordering = ("project", "name")
    search_fields = ("name", "prose")
    list_select_related = ("project",)

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        """Django's own would delete the mirror's rows, and leave the pages."""
        return {name: action for name, action in super().get_actions(request).items() if name != "delete_selected"}

    @admin.display(description="active")
    def active(self, page: ActivePage) -> str:
        return page.version[:10] + (f", broken: {page.fault[:100]}" if page.fault else "")

    def actors(self, request: HttpRequest) -> dict[str, Actor]:
        return administered(request)

    def saved(self, request: HttpRequest, actor: Actor, name: str, is_new: bool) -> HttpResponse | None:
        """May answer in place of the list."""
        return None

    def _page(self, request: HttpRequest, object_id: str) -> tuple[ActivePage, Actor]:
        page = self.get_object(request, object_id)
        if not page:
            raise Http404
        return page, self.actors(request)[page.project_id]

    def changeform_view(self, request: HttpRequest, object_id: str | None = None, *_: Any, **__: Any) -> HttpResponse:
        actors, data = self.actors(request), request.POST if request.method == "POST" else None
        page, actor = (
            self._page(request, object_id) if object_id else (None, actors.get(request.POST.get("project", "")))
        )
        actor = actor or next(iter(actors.values()))
        actor.project.require_whole()
        form = self.page_form(actor.project, page.name if page else "", data)
        choices = [(name, name) for name in actors]
        form.fields["project"] = forms.ChoiceField(
            choices=choices, initial=actor.project.name, disabled=bool(page) or len(actors) == 1
        )
        if name := form.submit(actor):
            messages.success(request, f"{form.schema.prefix}{name} is written in Fossil, and is active.")
            return self.saved(request, actor, name, is_new=not page) or redirect(self.url("changelist"))
        sections = {"": ("project", "name", "prose"), **{title: list(keys) for title, keys in form.sections.items()}}
        title = f"Change {page.key}" if page else f"Add {self.opts.verbose_name}"
        return self.form_page(request, title, form, sections, **(self.about(page) if page else {}))

    def about(self, page: ActivePage) -> dict[str, Any]:
        versions = pages.versions(page.project, page.key)
        current = versions.get(artifact__hash=page.version)
        later = versions.filter(artifact__position__gt=current.artifact.position).count()
        links = {"history_url": self.url("history", page.pk), "delete_url": self.url("delete", page.pk)}
        return {"original": page, "current": current, "later": later, **links}

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        page, _ = self._page(request, object_id)
        versions = list(pages.versions(page.project, page.key)[: _VERSIONS + 1])
        texts = [f"{message_finder.normalized(each.text).rstrip()}\n".lstrip().encode() for each in versions] + [b""]
        rows = [
            (version, diffs.as_rows(hunks.between(texts[index + 1], texts[index])))
            for index, version in enumerate(versions[:_VERSIONS])
        ]
        return self.page(
            request, "history", f"History of {page.key}", original=page, rows=rows, is_cut=len(versions) > _VERSIONS
        )

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        page, actor = self._page(request, object_id)
        form = self.page_form(actor.project, page.name, request.POST if request.method == "POST" else None)
        if request.method != "POST":
            return self.page(request, "remove", f"Remove {page.key}", original=page, form=form)
        try:
            form.remove(actor)
            messages.success(request, f"{page.key} is removed. Its earlier versions are still in Fossil.")
        except OcxError as error:
            messages.error(request, str(error))
        return redirect(self.url("changelist"))
