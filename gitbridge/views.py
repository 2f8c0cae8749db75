"""A project's page about git, and the page of imports, which is for the home project's admins."""

from dataclasses import dataclass, field
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from core.accounts import people
from core.accounts.people import Actor
from core.mirror import projects
from core.mirror.models import Project
from core.web.pages import live, project_page, public_url, show, warning_of_failure
from ocxlib import events
from ocxlib.errors import NotAllowed
from ocxlib.fossil import checkout_commands, git_ids

from . import jobs, origin, remotes, sources, tasks
from .forms import ImportForm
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
            context |= {"source": sources.Source(repository.setting(git_ids.SOURCE)), "notes": origin.notes(repository)}
    return show(request, actor, "gitbridge/about.html", context)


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
    for project in Project.readable():
        with project.open() as repository:
            address, notes = repository.setting(git_ids.SOURCE), origin.notes(repository)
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
    form = ImportForm(request.POST if request.method == "POST" else None, initial=initial)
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
        jobs.enqueue(Order(remotes.source_of(name), name, actor.login))
        tasks.send_imports()
    return redirect("git-imports")


@require_POST
@project_page
def dismiss(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    if name in _rows(actor):
        jobs.dismiss(name)
    return redirect("git-imports")


@require_POST
@project_page
def cancel(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    if name in _rows(actor):
        jobs.cancel(name)
    return redirect("git-imports")
