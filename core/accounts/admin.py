import secrets
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from core.admin.base import Section, administered
from core.mirror import authority
from ocxlib.errors import OcxError
from ocxlib.fossil import users

from . import enrollment
from .forms import PasswordField
from .models import Person, Token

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


class _PersonForm(forms.Form):
    login = forms.CharField(max_length=100)
    role = forms.ChoiceField(
        choices=[(each, each) for each in enrollment.ROLES],
        initial="developer",
        help_text="A reader reads everything. A developer also posts, checks in, asks for runs and stages.",
    )
    project = forms.ChoiceField(
        help_text="People sign in through the home project, so they get a bare account there too."
    )
    password = PasswordField(required=False, help_text="Leave it empty to have one made.")


@admin.register(Person)
class PersonSection(Section):
    allows = ("add",)

    def get_urls(self) -> list[URLPattern]:
        return [each for each in super().get_urls() if str(each.name).endswith(("_changelist", "_add"))]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        query, rows = request.GET.get("q", "").strip(), []
        for actor in administered(request).values():
            with actor.project.open() as repository:
                for user in users.everyone(repository):
                    if (
                        not user.own
                        and user.login not in users.CATEGORIES
                        and query.casefold() in user.login.casefold()
                    ):
                        role = (
                            authority.role_today(repository, user.login) if user.enabled else f"none: it {user.barred}"
                        )
                        rows.append((user, role, actor.project))
        return self.page(request, "people", "People", rows=rows, query=query, add_url=self.url("add"))

    def add_view(self, request: HttpRequest, *_: Any, **__: Any) -> HttpResponse:
        actors, form = administered(request), _PersonForm(request.POST if request.method == "POST" else None)
        form.fields["project"].choices = [(name, name) for name in actors]  # type: ignore[attr-defined]
        if form.is_valid():
            given = form.cleaned_data
            password = given["password"] or secrets.token_hex(8)
            try:
                is_new = enrollment.enrol(actors[given["project"]].project, given["login"], given["role"], password)
            except OcxError as error:
                form.add_error("login", str(error))
            else:
                text = f"{given['login']} now has the role {given['role']} in {given['project']}."
                if not is_new:
                    text += " They already sign in to the dashboard. This password is only for that project's Fossil."
                return self.page(
                    request,
                    "shown_once",
                    "Person added",
                    text=text,
                    secrets={} if given["password"] else {"Password": password},
                )
        return self.form_page(request, "Add person", form)
