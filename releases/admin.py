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
        return f"{current.title} ({current.hash[:10]})" if (current := app.current) else "nothing"


mirror(Release, "app branch message author hash checkin asker at", "^hash app branch message ^checkin asker")
mirror(Request, "hash kind app asker answer note asked_at", "^hash app asker note", "kind answer")
mirror(Serving, "hash app release kind person at", "^hash app ^release person")
