from typing import Any

from django.contrib import admin
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, URLResolver

from ocxlib.errors import NotAllowed

_RUNNING = ("node", "pattern", "task", "branchrule", "app", "project", "person", "token", "notification")


class Site(admin.AdminSite):
    site_header = site_title = "OCX admin"
    index_title = "Saving here writes to Fossil, in your name"

    def has_permission(self, request: HttpRequest) -> bool:
        from core.mirror import authority  # this module is loaded before the models

        return request.user.is_authenticated and authority.is_operator(request.user.get_username())

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """There is one sign-in, the dashboard's."""
        if request.user.is_authenticated and not self.has_permission(request):
            raise NotAllowed("The admin site is for the home project's admins. Ask one of them.")
        return redirect_to_login(request.GET.get("next") or "/admin/")

    def get_urls(self) -> list[URLPattern | URLResolver]:
        """Passwords are Fossil's."""
        return [each for each in super().get_urls() if not str(getattr(each, "name", "")).startswith("password_")]

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        """By what an operator can do with them, not by package."""
        apps = super().get_app_list(request, app_label)
        if app_label:
            return apps
        models = [model for app in apps for model in app["models"]]
        running = sorted(
            (each for each in models if each["object_name"].lower() in _RUNNING),
            key=lambda each: _RUNNING.index(each["object_name"].lower()),
        )
        mirrored = sorted((each for each in models if each not in running), key=lambda each: each["name"])
        groups = (("Manage", "manage", running), ("Mirrored from Fossil", "mirrored", mirrored))
        return [
            {"name": name, "app_label": label, "app_url": "/admin/#", "models": rows} for name, label, rows in groups
        ]
