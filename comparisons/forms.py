from typing import Any

from django import forms

from ocxweb.protocol import pages, planning
from ocxweb.web.page_forms import PageForm
from patterns.models import Pattern


class TaskForm(PageForm):
    shape = pages.Task
    sections = {
        "How it is judged": {
            "check": "The pattern that judges a result, such as test.",
            "protected": "Globs of the check's own files, such as tests/*. They are taken from the original check-in.",
            "checkout": "A branch, a tag or a hash. By default the main branch.",
        }
    }

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        prose = self.fields["prose"]
        prose.label, prose.required, prose.help_text = "Prompt", True, "What each agent is told, in Markdown."
        prose.widget.attrs["rows"] = 8

    def clean_check(self) -> str:
        name = planning.pattern_named({"pattern": self.cleaned_data["check"]})
        if not Pattern.in_force(self.project, name):
            raise forms.ValidationError(planning.no_such_pattern(name, Pattern.names(self.project)))
        return name
