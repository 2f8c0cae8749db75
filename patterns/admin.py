from django.contrib import admin

from core.admin.pages import PageSection
from core.web.tags import shell

from .forms import PatternForm
from .models import Pattern


@admin.register(Pattern)
class PatternSection(PageSection):
    page_form = PatternForm
    list_display = ("name", "project", "command", "who_may_ask", "active")

    def command(self, pattern: Pattern) -> str:
        settings = pattern.settings or {}
        return str(settings.get("pipeline") or shell(settings.get("command", [])))[:100]

    def who_may_ask(self, pattern: Pattern) -> str:
        settings = pattern.rules.settings
        return ", ".join(settings.ask) if settings else ""
