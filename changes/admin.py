from django import forms
from django.contrib import admin

from core.admin.pages import PageSection
from core.web.page_forms import PageForm
from ocxlib.protocol import pages, planner
from patterns.models import Pattern

from .models import BranchRule


class BranchForm(PageForm):
    schema = pages.Branch
    sections = {
        "What a merge into it needs": {
            "checks": "Patterns that must pass on the proposed branch, and on the merged result, such as test.",
            "approvals": "How many developers, other than its authors, must approve the tip.",
        }
    }

    def clean_checks(self) -> list[str] | None:
        typed: list[str] | None = self.cleaned_data["checks"]
        for name in (planner.pattern_named({"pattern": each}) for each in typed or ()):
            if not Pattern.active(self.project, name):
                raise forms.ValidationError(planner.no_such_pattern(name, Pattern.names(self.project)))
        return typed


@admin.register(BranchRule)
class BranchSection(PageSection):
    page_form = BranchForm
    list_display = ("name", "project", "needs", "active")

    def needs(self, rule: BranchRule) -> str:
        settings = pages.Branch.read(rule.settings or {})
        return ", ".join([*settings.checks, f"approvals: {settings.approvals}"])
