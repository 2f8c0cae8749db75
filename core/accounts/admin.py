from typing import Any

from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from core.admin.base import Section

from . import roster
from .enrollment import Operator
from .models import Person, Token
from .people_forms import ROLES_IN_WORDS, InvitationForm
from .views import posted

admin.site.unregister([User, Group])  # they only stand in for Fossil's accounts


@admin.register(Token)
class TokenSection(Section):
    """People make their own, under Settings. Deleting one here revokes it."""

    allows = ("delete",)
    list_display = fields = (
        "login",
        "name",
        "read_only",
        "local",
        "memory_write",
        "project",
        "created",
        "expires",
        "last_used",
    )
    search_fields = ("login", "name")
    list_filter = ("read_only",)
    ordering = ("-created",)


@admin.register(Person)
class PersonSection(Section):
    allows = ("add",)

    def get_urls(self) -> list[URLPattern]:
        return [each for each in super().get_urls() if str(each.name).endswith(("_changelist", "_add"))]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        query = request.GET.get("q", "")
        entries = roster.entries(Operator.named(request.user.get_username()), query)
        return self.page(request, "people", "People", entries=entries, query=query, add_url=self.url("add"))

    def add_view(self, request: HttpRequest, *_: Any, **__: Any) -> HttpResponse:
        form = InvitationForm(Operator.named(request.user.get_username()), posted(request), {})
        if delivery := form.save():
            secrets = {"Link": delivery.link} if delivery.link else {}
            return self.page(request, "shown_once", "Person invited", text=delivery.text, secrets=secrets)
        return self.form_page(request, "Invite a person", form, note=ROLES_IN_WORDS)
