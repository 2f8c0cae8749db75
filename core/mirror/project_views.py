"""The form that makes an empty project."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.debug import sensitive_post_parameters

from core.accounts.forms import PasswordField
from core.accounts.people import Actor
from core.web.pages import project_page, show
from ocxlib.errors import OcxError

from . import projects
from .models import Project


class ProjectForm(forms.Form):
    name = forms.CharField(max_length=50, help_text="An empty repository is made under this name.")
    password = PasswordField(help_text="For fossil clone. It may be the one that you have. You will be its Setup user.")

    def submit(self, login: str) -> Project | None:
        """Makes the project, or else leaves the form with its errors."""
        try:
            return projects.create(login=login, **self.cleaned_data) if self.is_valid() else None
        except OcxError as error:
            self.add_error("name", str(error))
            return None


@sensitive_post_parameters()
@project_page
def new(request: HttpRequest, actor: Actor) -> HttpResponse:
    actor.require_admin("make a project")
    form = ProjectForm(request.POST if request.method == "POST" else None)
    if project := form.submit(actor.login):
        messages.success(
            request, f"{project.name} is made, and is empty. Clone it with git or Fossil to add its files."
        )
        return redirect("git-project", project.name)
    return show(request, actor, "project_form.html", {"form": form}, 400 if form.errors else 200)
