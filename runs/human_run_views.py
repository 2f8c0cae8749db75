"""The page on which a person does a run: its files, an editor, a trial, and handing in."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web import diffs
from core.web.pages import live, project_page, show, wants_part
from ocxlib.errors import NotFound, OcxError, status_of
from ocxlib.fossil import checkins
from ocxlib.protocol.constants import State
from ocxlib.protocol.strict_json import storable
from ocxlib.tools.toolkit import inner_path
from patterns.models import Pattern

from . import human_runs, services, trials
from .models import Run, Trial

_EDITABLE_BYTES = 1 << 20
_LISTED = 300


def _url(run: Run, path: str = "") -> str:
    return reverse("run-work", args=[run.project_id, run.hash]) + (f"?{urlencode({'path': path})}" if path else "")


@project_page
@require_POST
def take(request: HttpRequest, actor: Actor, run: str) -> HttpResponse:
    found = services.find(actor, run)
    human_runs.take(actor, found)
    return redirect(_url(found))


@project_page
def work(request: HttpRequest, actor: Actor, run: str) -> HttpResponse:
    found, typed = services.find(actor, run), {name: storable(text) for name, text in request.POST.dict().items()}
    if request.method != "POST":
        if found.person == actor.login and found.state == State.ENDED and not wants_part(request):
            return redirect(found)
        human_runs.check_own(actor, found)
        return _page(request, actor, found, inner_path(storable(request.GET.get("path", ""))))
    path = inner_path(typed.get("path", ""))
    request.session["finish"] = {found.hash: {name: typed.get(name, "") for name in ("note", "checkin")}}
    try:
        return _act(request, actor, found, path, typed)
    except OcxError as error:
        if found.person != actor.login:
            raise
        context = {"error": error, "typed": typed, "run": found, "path": path}
        return show(request, actor, "runs/unsaved.html", context, status_of(error))


def _act(request: HttpRequest, actor: Actor, run: Run, path: str, typed: dict[str, str]) -> HttpResponse:
    """Every button saves the open file first, so that none loses what was typed."""
    human_runs.check_own(actor, run)
    if "remove" in typed:
        human_runs.save(actor, run, f"Remove {path}", {}, [path])
        return redirect(_url(run))
    if "text" in typed and _save(actor, run, path, typed["text"], typed.get("base", ""), even_empty="save" in typed):
        messages.success(request, f"{path} is saved on the run's branch.")
    if "give_up" in typed:
        human_runs.give_up(actor, run, typed.get("note", ""))
    elif "hand_in" in typed:
        human_runs.hand_in(actor, run, typed.get("note", ""), checkin=typed.get("checkin", ""))
    elif "trial" in typed:
        trials.ask(actor, run, typed.get("pattern", ""))
    path = inner_path(typed.get("open") or typed.get("other", "").strip() or path)
    return redirect(run if run.state == State.ENDED else _url(run, path) + "#trials" * ("trial" in typed))


def _file(run: Run, path: str) -> dict[str, Any]:
    """Its `base` is empty if it is new."""
    with run.project.open() as repository:
        file = next((each for each in checkins.files(repository, human_runs.latest(run)) if each.path == path), None)
        if not file:
            return {"base": "", "text": "", "mode": ""}
        size = checkins.sizes(repository, [file])[file.hash]
        content = repository.read(file.hash) if size <= _EDITABLE_BYTES and file.plain_mode != "l" else b"\0"
    text = content.decode(errors="replace")
    is_text = b"\0" not in content and text.encode() == content
    return {"base": file.hash, "text": text if is_text else None, "mode": file.plain_mode}


def _save(actor: Actor, run: Run, path: str, typed: str, base: str, *, even_empty: bool) -> bool:
    """Whether it changed. A browser sends CRLF whatever the file has."""
    if not path:
        raise NotFound("The file has no name. Give it one.")
    before, text = _file(run, path), typed.replace("\r\n", "\n")
    old = before["text"] or ""
    if text == old.replace("\r\n", "\n").replace("\r", "\n") and (before["base"] or not even_empty):
        return False
    if before["base"] != base or before["text"] is None:
        raise OcxError(f"{path} has changed since you opened it. Open it again, and carry your change over.")
    text = text.replace("\n", "\r\n") if old.count("\r\n") * 2 > old.count("\n") else text
    human_runs.save(actor, run, f"Edit {path}", {path: (text.encode(), before["mode"])})
    return True


def _page(request: HttpRequest, actor: Actor, run: Run, path: str) -> HttpResponse:
    trial = Trial.objects.filter(run=run.key).first()
    context: dict[str, Any] = {"run": run, "path": path, "trial": trial}
    context["finish"] = request.session.get("finish", {}).get(run.hash)
    if run.started.get("checkin"):
        context["latest"] = latest = human_runs.latest(run)
        if not wants_part(request):
            with run.project.open() as repository:
                names = [file.path for file in checkins.files(repository, latest)]
                diff = diffs.between(run.project, repository, run.started["checkin"], latest)
            settings = {each.name: each.settings or {} for each in Pattern.objects.filter(project=run.project)}
            programs = [name for name, each in settings.items() if each and not {"person", "user"} & each.keys()]
            context |= {"names": names[:_LISTED], "is_cut": len(names) > _LISTED, "diff": diff}
            context |= {"patterns": programs, "file": _file(run, path) if path else None}
    is_over = not trial or trial.status not in (State.WAITING, State.RUNNING)
    return live(request, actor, "runs/work.html", "runs/_trial.html", context, over=is_over)
