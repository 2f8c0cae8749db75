"""A project's page about git, and the page of imports, which is for the home project's admins."""

from dataclasses import dataclass, field
from typing import Any

from django import forms
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from core.accounts import people
from core.accounts.forms import PasswordField
from core.accounts.people import Actor
from core.mirror import projects
from core.mirror.models import Project
from core.web.pages import live, project_page, public_url, show, warning_of_failure
from ocxlib import events
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.fossil import checkout_commands

from . import jobs, origin, sources, tasks
from .importer import Order


@require_safe
@project_page
def about(request: HttpRequest, actor: Actor) -> HttpResponse:
    context: dict[str, Any] = {"url": public_url(), "may_clone": actor.can("g")}
    with actor.project.open() as repository:
        context["fossil_commands"] = checkout_commands.commands(
            repository, actor.project.name, actor.project.url, actor.login
        )
        if actor.can("o"):
            context |= {"source": sources.Source(repository.setting(origin.SOURCE)), "notes": origin.notes(repository)}
    return show(request, actor, "gitbridge/about.html", context)


def _enqueue(order: Order) -> None:
    jobs.enqueue(order)
    tasks.send_due()


class _Form(forms.Form):
    source = forms.CharField(
        label="Address",
        max_length=2000,
        widget=forms.TextInput({"placeholder": "https://example.org/team/project.git", "autocomplete": "off"}),
    )
    name = forms.CharField(
        max_length=50, required=False, help_text="By default, the end of the address. An imported project is updated."
    )
    git_user = forms.CharField(
        max_length=200,
        required=False,
        widget=forms.TextInput({"autocomplete": "off"}),
        help_text="Only for a private repository.",
    )
    git_token = forms.CharField(
        max_length=4000,
        required=False,
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="Or a password. It is used for this one fetch, and not kept.",
    )
    password = PasswordField(
        label="New Fossil password",
        required=False,
        help_text="For your login in a new project's Fossil, where you will be the Setup user.",
    )

    def start(self, login: str) -> bool:
        given, blamed = self.cleaned_data, "source"
        try:
            source = sources.url(given["source"], given["git_user"], given["git_token"])
            order, blamed = Order(source, given["name"] or source.name, login, given["password"]), "name"
            if not projects.is_listed(order.name) and not order.password:
                blamed = "password"
            _enqueue(order)
        except OcxError as error:
            self.add_error(blamed, str(error))
        return not self.errors


@dataclass
class _Row:
    name: str
    source: sources.Source
    job: jobs.Job | None
    is_project: bool = False
    notes: dict[str, str] = field(default_factory=dict)


def _rows(actor: Actor) -> dict[str, _Row]:
    """The imported projects that this person is an admin of, and the imports that have made none yet."""
    if not actor.can("a"):
        raise NotAllowed("Importing is for the home project's admins. Ask one of them.")
    last = jobs.everything()
    rows = {
        name: _Row(name, sources.Source(job.address), job) for name, job in last.items() if not projects.is_listed(name)
    }
    for project in Project.attached():
        with project.open() as repository:
            address, notes = repository.setting(origin.SOURCE), origin.notes(repository)
        if address and people.actor(project, actor.login).can("a"):
            rows[project.name] = _Row(project.name, sources.Source(address), last.get(project.name), True, notes)
    return dict(sorted(rows.items()))


@sensitive_post_parameters()
@require_http_methods(["GET", "HEAD", "POST"])
@project_page
def imports(request: HttpRequest, actor: Actor) -> HttpResponse:
    events.depends_on(events.IMPORTS)
    rows = _rows(actor)
    again = rows.get(request.GET.get("again", ""))
    initial = {"source": again.source.address, "name": again.name} if again else {}
    form = _Form(request.POST if request.method == "POST" else None, initial=initial)
    if form.is_valid() and form.start(actor.login):
        return redirect("git-imports")
    context: dict[str, Any] = {"rows": rows.values(), "form": form}
    return live(request, actor, "gitbridge/imports.html", "gitbridge/_list.html", context)


@require_POST
@project_page
def update(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    row = _rows(actor).get(name)
    if not row or not row.is_project:
        raise Http404
    with warning_of_failure(request):
        if row.source.is_folder:
            raise OcxError(f"{name} came from a folder. Update it on the server, with `ocx project import`.")
        _enqueue(Order(sources.url(row.source.address), name, actor.login))
    return redirect("git-imports")


@require_POST
@project_page
def dismiss(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    if name in _rows(actor):
        jobs.dismiss(name)
    return redirect("git-imports")
