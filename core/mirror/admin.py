from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.html import format_html

from core.admin.base import Section, administered, mirror
from ocxlib import site

from . import contents, models
from .project_views import ProjectForm


@admin.register(models.Project)
class ProjectSection(Section):
    allows = ("add",)
    list_display = ("name", "file", "fossil", "ready", "cursor")
    fields = ("name", "file", "fossil", "ready", "cursor", "attached_at")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).filter(name__in=administered(request))

    def file(self, project: models.Project) -> str:
        return str(site.load().project(project.name).path)

    def fossil(self, project: models.Project) -> str:
        return format_html('<a href="{0}/">{0}/</a>', project.url)

    def add_view(self, request: HttpRequest, *_: Any, **__: Any) -> HttpResponse:
        form = ProjectForm(request.POST if request.method == "POST" else None)
        if project := form.submit(request.user.get_username()):
            messages.success(request, f"{project.name} is made. Its Fossil is at {project.url}/")
            return redirect(self.url("changelist"))
        note = format_html(
            'Or <a href="{}">import one from git</a>. To attach a repository that exists, start OCX with: {}',
            reverse("git-imports"),
            "ocx up REPO.fossil",
        )
        return self.form_page(request, "Add project", form, note=note)


_SENT = "artifact__sender artifact__receipt__at"
_BY = "^artifact__hash artifact__sender"

mirror(models.Receipt, "number sender at address", "=number sender address")
mirror(
    models.Artifact,
    "hash kind sender claimed_user receipt__at",
    "^hash sender claimed_user",
    choices={"kind": contents.KINDS.values()},
)
mirror(models.Thread, "root title", "^root title")
mirror(models.Post, f"artifact__hash text {_SENT}", f"{_BY} ^thread title text")
mirror(models.Ticket, "uuid title", "^uuid title fields")
mirror(models.TicketChange, f"artifact__hash ticket text {_SENT}", f"{_BY} ^ticket text")
mirror(models.WikiVersion, f"artifact__hash name trusted {_SENT}", f"{_BY} name text")
mirror(models.Checkin, f"artifact__hash comment branch {_SENT}", f"{_BY} comment branch")
mirror(models.Tag, f"name target value {_SENT}", f"{_BY} ^target name value")
mirror(models.Technote, f"artifact__hash comment shown_at {_SENT}", f"{_BY} comment text")
mirror(models.Attachment, f"artifact__hash filename target {_SENT}", f"{_BY} filename target comment")
mirror(models.ChatMessage, "number sender text at", "sender text")
mirror(models.Finding, "artifact kind sender note", "^artifact sender note", "kind")
