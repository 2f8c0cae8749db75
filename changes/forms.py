from typing import Any

from django import forms

from core.mirror import pages as wiki
from core.mirror.models import Project
from core.web import unknown_names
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

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fields["name"].label, self.fields["name"].help_text = "Branch", "Its name, or a glob such as release-*."

    def _is_defined(self, name: str) -> bool:
        return BranchRule.objects.filter(project=self.project, name=name).exists()

    def clean_prose(self) -> str:
        """The page of a new gate may be there already, as the branch's description in Fossil."""
        last = wiki.versions(self.project, self.schema.prefix + self.cleaned_data.get("name", "")).first()
        earlier = last.text if last and not self._name and not pages.Branch.is_meant_by(last.text) else ""
        return f"{earlier.strip()}\n\n{self.cleaned_data['prose'] or ''}".strip()

    def clean_checks(self) -> list[str] | None:
        typed: list[str] | None = self.cleaned_data["checks"]
        for name in (planner.pattern_named({"pattern": each}) for each in typed or ()):
            if not Pattern.active(self.project, name):
                raise forms.ValidationError(planner.no_such_pattern(name, Pattern.names(self.project)))
        return typed

    @classmethod
    def warnings(cls, project: Project, name: str, settings: pages.Branch) -> list[str]:
        empty = ["It needs no check and no approval, so even a change whose tests fail can be merged."]
        return [
            *unknown_names.branches(project, [name]),
            *empty * (not settings.checks and not settings.approvals),
            *super().warnings(project, name, settings),
        ]

    def losses(self) -> list[str]:
        return [f"Merges into {self._name} will no longer wait for this gate's checks and approvals."]
