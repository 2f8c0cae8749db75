from typing import Any

from django.core.paginator import Paginator
from django.db.models import QuerySet, TextField, Value
from django.db.models.fields.json import KT
from django.db.models.functions import Coalesce, Lower
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.mirror.models import Ticket
from core.web import page_views
from core.web.pages import live, project_page, show, warning_of_failure, whole_number
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from ocxlib.protocol import comparisons, output, pages
from ocxlib.protocol.constants import plain_name
from ocxlib.protocol.messages import Protect
from ocxlib.protocol.strict_json import storable
from patterns.models import Pattern
from runs import branches, human_runs, logs
from runs.models import Run

from . import attempts, check_scripts, history, plot, schemas, scores, services
from .attempts import Attempt
from .forms import TaskForm
from .models import Comparison, Task
from .verdicts import PASSED, UNJUDGED

_LATEST = 10
_TICKETS = 20
_DIFF_LINES = 300
_SETTLED = ("closed", "fixed", "tested", "deferred")


def _scores(theirs: list[Attempt]) -> dict[str, Any]:
    return {"scores": scores.of(theirs), "summary": scores.summary(theirs)}


def _results(request: HttpRequest, comparisons: QuerySet[Comparison], most: int = _LATEST) -> dict[str, Any]:
    found = _scores(attempts.of(comparisons))
    page = Paginator(comparisons.filter(denied=False), most).get_page(request.GET.get("page"))
    latest = [
        (each, schemas.status_of(each, theirs), schemas.note_of(each, theirs), _tally(theirs))
        for each, theirs in schemas.with_attempts(list(page))
    ]
    return found | {"plot": found["scores"] and plot.layout(found["scores"]), "latest": latest, "latest_page": page}


def _tally(theirs: list[Attempt]) -> str:
    counted = [each.verdict for each in theirs if each.verdict != UNJUDGED]
    return f"{counted.count(PASSED)} of {len(counted)}" if counted else ""


def _patterns(actor: Actor, *, agents: bool) -> list[Pattern]:
    usable = (each for each in Pattern.objects.filter(project=actor.project) if each.is_open_to(actor.sender))
    return [each for each in usable if bool(each.settings.get("user") or each.settings.get("person")) == agents]


@project_page
def tasks(request: HttpRequest, actor: Actor) -> HttpResponse:
    context = {"tasks": Task.visible_to(actor), **_results(request, Comparison.visible_to(actor))}
    context["agents"] = _patterns(actor, agents=True) if actor.sender.role.develops else []
    if actor.can("a"):
        context["offers"] = history.offers(
            actor.project, {(each.settings or {}).get("solution", "") for each in context["tasks"]}
        )
        status = Lower(Coalesce(KT("fields__status"), Value(""), output_field=TextField()))
        tickets = Ticket.objects.filter(project=actor.project).alias(status=status).exclude(status__in=_SETTLED)
        context["tickets"] = Paginator(tickets.order_by("-pk"), _TICKETS).get_page(request.GET.get("tickets"))
        context["checks"] = sorted((each.name for each in _patterns(actor, agents=False)), key="test".__ne__)
    return show(request, actor, "comparisons/tasks.html", context)


def _task(actor: Actor, name: str) -> Task:
    if not (found := Task.visible_to(actor).filter(name=plain_name(name)).first()):
        raise Http404
    return found


@project_page
def task(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    found = _task(actor, name)
    context = {"task": found, "agents": _patterns(actor, agents=True)}
    context |= _results(request, Comparison.visible_to(actor).filter(task=found.name))
    if found.settings and actor.can("o"):
        context |= _protected(found)
        context["warnings"] = TaskForm.warnings(actor.project, found.name, pages.Task.read(found.settings))
    return show(request, actor, "comparisons/task.html", context)


def _protected(task: Task) -> dict[str, Any]:
    """A glob may cover more than was meant, or be mistyped and leave the tests open."""
    settings = pages.Task.read(task.settings)
    try:
        with task.project.open() as repository:
            checkin = checkins.resolve(repository, settings.checkout)
            paths = [file.path for file in checkins.files(repository, checkin)]
    except OcxError as error:
        return {"files_error": str(error)}
    protect = comparisons.protected(settings, checkin, check_scripts.of(task.project, settings.check, checkin))

    def matches(glob: str) -> bool:
        return any(map(Protect(checkin=checkin, globs=[glob.removeprefix("!")], anywhere=True).covers, paths))

    return {
        "globs": protect.globs,
        "covered": sorted(filter(protect.covers, paths)),
        "unmatched": [glob for glob in settings.protected or [] if not matches(glob)],
    }


@project_page
def define(request: HttpRequest, actor: Actor, name: str = "") -> HttpResponse:
    form = page_views.bound(request, TaskForm, Task, actor, name)
    if saved := form.submit(actor):
        return redirect("task", actor.project.name, saved)
    return page_views.show_form(request, actor, form, "comparisons/define.html")


@project_page
def remove(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    form = page_views.bound(request, TaskForm, Task, actor, name)
    return page_views.remove(request, actor, form, reverse("tasks", args=[actor.project.name]))


@project_page
@require_POST
def from_ticket(request: HttpRequest, actor: Actor) -> HttpResponse:
    name = services.task_from(actor, request.POST.get("ticket", ""), request.POST.get("check", ""))
    return redirect("task", actor.project.name, name)


@project_page
@require_POST
def from_history(request: HttpRequest, actor: Actor) -> HttpResponse:
    name = services.task_from_history(actor, request.POST.get("checkin", ""), request.POST.get("check", ""))
    return redirect("task", actor.project.name, name)


@project_page
@require_POST
def compare(request: HttpRequest, actor: Actor, name: str = "") -> HttpResponse:
    found, repeat = _task(actor, name) if name else None, request.POST.get("repeat", "").strip() or "1"
    with warning_of_failure(request):
        chosen = [found.name] if found else request.POST.getlist("tasks")
        first = services.compare(actor, chosen, request.POST.getlist("patterns"), whole_number(repeat))
        return redirect("comparison-set", actor.project.name, first.set) if first.set else redirect(first)
    return redirect(found) if found else redirect("tasks", actor.project.name)


@project_page
def comparison_set(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    chosen = Comparison.visible_to(actor).filter(fields__set=name).reverse()
    if not (count := chosen.count()):
        raise Http404
    context: dict[str, Any] = _results(request, chosen, count) | {"set": name}
    context["status"] = "running" if any(row[1] == "running" for row in context["latest"]) else "ended"
    return live(request, actor, "comparisons/set.html", "comparisons/_set.html", context, context["status"] == "ended")


@project_page
def comparison(request: HttpRequest, actor: Actor, id: str) -> HttpResponse:
    found = services.find(actor, id)
    theirs = attempts.of([found])
    status = schemas.status_of(found, theirs)
    context = {"comparison": found, "status": status, "columns": [_column(actor, each) for each in theirs]}
    context |= _scores(theirs)
    context["note"] = schemas.note_of(found, theirs)
    context["checkin"] = theirs[0].run.request["checkout"] if theirs else ""
    context["baseline"] = theirs[0].baseline if theirs else None
    return live(
        request, actor, "comparisons/detail.html", "comparisons/_detail.html", context, over=status != "running"
    )


@project_page
@require_POST
def stop(request: HttpRequest, actor: Actor, id: str) -> HttpResponse:
    found = services.find(actor, id)
    with warning_of_failure(request):
        services.stop(actor, [found])
    return redirect(found)


@project_page
@require_POST
def stop_set(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    with warning_of_failure(request):
        services.stop(actor, services.in_set(actor, name))
    return redirect("comparison-set", actor.project.name, name)


def _column(actor: Actor, attempt: Attempt) -> dict[str, Any]:
    column: dict[str, Any] = {
        "attempt": attempt,
        "run": attempt.run,
        "may_work": human_runs.may_work(actor, attempt.run),
    }
    if attempt.run.shows_output_to(actor):
        column |= branches.review(attempt.run, lines=_DIFF_LINES) if attempt.result else {}
        column |= {"shows_output": True, "log": _tail(actor, attempt.run), "check_log": _tail(actor, attempt.check)}
        try:
            column["unchecked"] = attempt.unchecked
        except OcxError as error:
            column["unchecked_error"] = str(error)
        column["doubtful"] = attempt.verdict != PASSED or column.get("unchecked") or column.get("has_later_work")
    return column


def _tail(actor: Actor, run: Run | None) -> str:
    if not run or not run.shows_output_to(actor):
        return ""
    try:
        with logs.open_log(run) as log:
            log.seek(max(log.seek(0, 2) - 4 * output.TAIL_BYTES, 0))
            return output.last_lines(log.read())
    except OcxError as error:
        return str(error)


@project_page
def export(request: HttpRequest, actor: Actor, kind: str, id: str = "") -> HttpResponse:
    """Of one comparison, of the task in `?task=`, of the set in `?set=`, or of all."""
    chosen, name = Comparison.visible_to(actor), plain_name(request.GET.get("task", ""))
    chosen = chosen.filter(fields__set=storable(request.GET["set"])) if request.GET.get("set") else chosen
    found = attempts.of([services.find(actor, id)] if id else chosen.filter(task=name) if name else chosen)
    rows = [schemas.ExportedAttempt.of(each, actor) for each in found]
    response: HttpResponse
    if kind == "csv":
        response = HttpResponse(schemas.as_csv(rows), content_type="text/csv; charset=utf-8")
    else:
        content = {"attempts": [row.model_dump() for row in rows], "patterns": list(map(vars, scores.of(found)))}
        response = JsonResponse(content, json_dumps_params={"indent": 2})
    response["Content-Disposition"] = f'attachment; filename="attempts.{kind}"'
    return response
