from django.contrib import admin

from core.admin.base import mirror
from core.admin.pages import PageSection

from .forms import AppForm
from .models import App, Release, Request, Serving


@admin.register(App)
class AppSection(PageSection):
    page_form = AppForm
    list_display = ("name", "project", "serve", "domain", "served", "active")

    def serve(self, app: App) -> str:
        return app.rules.serve if app.last_good else ""

    def served(self, app: App) -> str:
        return current.hash[:10] if (current := app.current) else "nothing"


mirror(Release, "hash app checkin asker at", "^hash app ^checkin asker")
mirror(Request, "hash kind app asker answer note asked_at", "^hash app asker note", "kind answer")
mirror(Serving, "hash app release kind person at", "^hash app ^release person")
