import io
from collections.abc import Callable
from pathlib import PurePosixPath

from django.contrib import messages
from django.http import FileResponse, Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.mirror import sealed_files
from core.tools import restricted_text
from core.web.pages import live, project_page, show, wants_part, warning_of_failure
from ocxlib import events
from ocxlib.errors import OcxError, status_of
from ocxlib.protocol.constants import State
from patterns.models import Pattern

from . import branches, human_runs, page_posts, replies, services, step_list, viewers
from .forms import STATUSES, FilterForm
from .log_views import log_context
from .models import Run

_PAGE = 30
_PANEL = 8


@project_page
def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    runs = Run.objects.visible_to(actor).without_jobs()
    active = runs.filter(state__in=[State.WAITING, State.RUNNING], held=False)
    first = list(active.order_by("state", "position")[:_PANEL])
    recent = list(runs.filter(state=State.ENDED, denied=False).order_by("-position")[:_PANEL])
    Run.load_messages(first + recent)
    context = {"active": first, "active_count": active.count(), "recent": recent}
    context["reads_runs"] = bool(actor.readable_topic_kinds)
    return live(request, actor, "runs/overview.html", "runs/_overview.html", context)


@project_page
def runs(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = FilterForm(request.GET)
    matching = form.runs_for(actor)
    before, after = form.cleaned_data.get("before"), form.cleaned_data.get("after")
    if after:
        rows = list(matching.filter(position__gt=after).order_by("position")[:_PAGE])[::-1]
    else:
        rows = list((matching.filter(position__lt=before) if before else matching).order_by("-position")[:_PAGE])
    Run.load_messages(rows)
    context = {
        "form": form,
        "filtered": form.has_changed(),
        "statuses": STATUSES,
        "patterns": Pattern.names(actor.project) if actor.can("j") else [],
        "rows": rows,
        "newer": rows[0].position if rows and matching.filter(position__gt=rows[0].position).exists() else None,
        "older": rows[-1].position if rows and matching.filter(position__lt=rows[-1].position).exists() else None,
    }
    return live(request, actor, "runs/list.html", "runs/_list.html", context)


@project_page
def run(request: HttpRequest, actor: Actor, run: str) -> HttpResponse:
    found = services.find(actor, run)
    readable = actor.can(found.topic.right)
    if readable and not found.job:
        viewers.admit(request, actor, found, {events.thread_topic(found.thread)})
    context = {
        "run": found,
        "verbs": services.open_to(actor, found),
        "may_post": any(map(actor.can, "c" if found.on_ticket else "34")),
        "may_answer": replies.may_answer(actor, found),
        "may_work": human_runs.may_work(actor, found),
        "shows_output": found.shows_output_to(actor),
        "shows_command": actor.can("j") if found.pattern else readable,
        "thread_title": found.topic.title(actor.project) if readable else "",
        "has_steps": bool(found.plan and found.planned.answer and found.planned.answer.steps),
        **page_posts.context(found, readable),
    }
    if context["shows_output"]:
        context |= {"ended": found.whole_ended, "packages": found.packages, "agent_steps": step_list.html(found)}
    else:
        context["why_no_output"] = services.why_no_output(actor, found)
    if found.author and context["shows_output"]:
        context |= branches.review(found)
    if context["shows_output"] and not wants_part(request):
        context |= log_context(found)
    return live(request, actor, "runs/detail.html", "runs/_detail.html", context)


@project_page
def text(request: HttpRequest, actor: Actor, run: str, name: str) -> HttpResponse:
    found = services.find_with_output(actor, run)
    context = {"run": found, "text": restricted_text.load(actor.project, found.hash, name)}
    return show(request, actor, "runs/text.html", context)


@project_page
def kept_file(request: HttpRequest, actor: Actor, run: str, number: int) -> HttpResponseBase:
    found = services.find_with_output(actor, run)
    files = found.whole_ended.get("files", [])
    if number >= len(files):
        raise Http404
    content = sealed_files.read(actor.project, files[number]["hash"])
    name = PurePosixPath(files[number]["name"]).name
    return FileResponse(io.BytesIO(content), as_attachment=True, filename=name, content_type="application/octet-stream")


@project_page
@require_POST
def create(request: HttpRequest, actor: Actor) -> HttpResponse:
    typed = {name: request.POST.get(name, "") for name in ("pattern", "prompt", "checkout")}
    try:
        return redirect(services.create(actor, typed["pattern"], typed["prompt"], typed["checkout"]))
    except OcxError as error:
        return show(request, actor, "runs/new.html", {"typed": typed, "error": error}, status=status_of(error))


@project_page
@require_POST
def act(request: HttpRequest, actor: Actor, run: str, verb: Callable[[Actor, Run], Run | None]) -> HttpResponse:
    found = services.find(actor, run)
    with warning_of_failure(request):
        return redirect(verb(actor, found) or found)
    return redirect(found)


@project_page
@require_POST
def reply(request: HttpRequest, actor: Actor, run: str) -> HttpResponse:
    found, text = services.find(actor, run), request.POST.get("text", "")
    try:
        asked = replies.reply(actor, found, text, go_on="go_on" in request.POST, to_agent="to_agent" in request.POST)
        if isinstance(asked, Run):
            return redirect(asked)
        if asked.quoted:
            messages.warning(request, "It was posted as a quotation, and starts nothing: it names no agent of yours.")
    except OcxError as error:
        context = {"run": found, "typed": text, "error": error, "may_answer": replies.may_answer(actor, found)}
        return show(request, actor, "runs/reply.html", context, status_of(error))
    return redirect(found)
