from typing import Any

from django import forms

from core.mirror.models import Project
from core.web import unknown_names
from core.web.page_forms import PageForm
from ocxlib.protocol import pages, planner, protected_files
from patterns.models import Pattern

from . import check_scripts, receivers


class TaskForm(PageForm):
    schema = pages.Task
    sections = {
        "How it is judged": {
            "check": "The pattern that judges a result, such as test.",
            "guard": "The check only guards against breaking something, and may pass before any change. "
            "Otherwise it judges the attempts only if it fails on the original check-in.",
            "protected": "Globs of the check's own files, which it takes from the original check-in. "
            "Left as it is, a new task's list also covers the script that the check runs. "
            "Add !GLOB to leave a file open, or empty the list to protect nothing.",
            "checkout": "A branch, a tag or a hash. By default the main branch.",
            "solution": "The whole hash of a check-in that solves it. No attempt can read that one, or any after it.",
        }
    }
    labels = {"guard": "The check is only a guard", "protected": "Protected files"}

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        prose = self.fields["prose"]
        prose.label, prose.required, prose.help_text = "Prompt", True, "What each agent is told, in Markdown."
        prose.widget.attrs["rows"] = 8
        self.fields["protected"].widget = forms.Textarea({"rows": 8, "spellcheck": "false"})
        if self._given.get("protected") is None:
            check = planner.pattern_named({"pattern": self._given.get("check")})
            self.initial["protected"] = ", ".join(protected_files.by_default(check_scripts.of(self.project, check)))

    @classmethod
    def warnings(cls, project: Project, name: str, settings: pages.Task) -> list[str]:
        unknown = unknown_names.checkouts(project, settings.checkout, settings.solution)
        return unknown + super().warnings(project, name, settings)

    def losses(self) -> list[str]:
        return ["It can no longer be given to agents. Its comparisons and their results stay."]

    def clean_prose(self) -> str:
        if not receivers.fits(prose := self.cleaned_data["prose"] or ""):
            raise forms.ValidationError("A prompt needs some text, and may have about 250 KiB. Correct its length.")
        return prose

    def clean_protected(self) -> list[str] | None:
        """An emptied field protects nothing. One that was not sent at all keeps its value."""
        return (self.cleaned_data["protected"] or []) if "protected" in self.data else self._given.get("protected")

    def clean_check(self) -> str:
        name = planner.pattern_named({"pattern": self.cleaned_data["check"]})
        if not Pattern.active(self.project, name):
            raise forms.ValidationError(planner.no_such_pattern(name, Pattern.names(self.project)))
        return name
