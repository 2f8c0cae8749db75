from django.contrib import admin

from core.admin.pages import PageSection
from ocxlib.protocol import pages

from .forms import BranchForm
from .models import BranchRule


@admin.register(BranchRule)
class BranchSection(PageSection):
    page_form = BranchForm
    list_display = ("name", "project", "needs", "active")

    def needs(self, rule: BranchRule) -> str:
        settings = pages.Branch.read(rule.settings or {})
        return ", ".join([*settings.checks, f"approvals: {settings.approvals}"])
