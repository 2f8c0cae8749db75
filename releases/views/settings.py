"""An app's settings and secrets, and its deletion. They are for admins."""

from itertools import zip_longest

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web import page_views
from core.web.pages import project_page, show
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol.constants import plain_name
from releases import runtime, services
from releases.forms import AT_ONCE, AppForm
from releases.host.spec import Secrets
from releases.models import App


def _check_admin(actor: Actor) -> None:
    actor.require_admin("define an app or set its secrets")


@project_page
def settings(request: HttpRequest, actor: Actor, app: str = "") -> HttpResponse:
    _check_admin(actor)
    found = services.find_app(actor, app) if app else None
    form = AppForm(actor.project, found.name if found else "", request.POST if request.method == "POST" else None)
    if name := form.submit(actor):
        saved = services.find_app(actor, name)
        if any(not is_set for _, _, is_set, _ in _secrets(saved)):
            messages.info(request, "Saved. Now give its secrets their values.")
            return redirect("app-settings", actor.project.name, saved.name)
        messages.info(request, _what_saving_did(form, found, saved))
        return redirect(saved)
    secrets = _secrets(found) if found else []
    return page_views.show_form(request, actor, form, "releases/settings.html", app=found, secrets=secrets)


@project_page
def delete(request: HttpRequest, actor: Actor, app: str) -> HttpResponse:
    actor.require_admin("delete an app")
    found, error = services.find_app(actor, app), ""
    if request.method == "POST":
        try:
            if plain_name(request.POST.get("name", "")) != found.name:
                raise OcxError(f"Nothing was deleted. To delete the app, type its name, {found.name}.")
            services.delete(actor, found, request.POST.get("base", ""))
        except NotAllowed:
            raise
        except OcxError as failure:
            error = str(failure)
        else:
            messages.success(request, f"{found.name} is deleted.")
            return redirect("apps", actor.project.name)
    context = {"app": found, "error": error, "form": AppForm(actor.project, found.name)}
    context["snapshots"] = len(runtime.snapshots(found))
    context["secrets"] = sorted({name for name, _, is_set, _ in _secrets(found) if is_set})
    return show(request, actor, "releases/delete.html", context, status=400 if error else 200)


def _what_saving_did(form: AppForm, before: App | None, saved: App) -> str:
    later = "The next release that is staged has"
    if before and (at_once := [key for key in AT_ONCE if getattr(before.rules, key) != getattr(saved.rules, key)]):
        rest = f" {later} the other changes." * (before.rules.fixed() != saved.rules.fixed())
        return f"Saved in Fossil. Active now: {', '.join(str(form[key].label) for key in at_once)}.{rest}"
    return f"Saved in Fossil. {later} these settings."


def _secrets(app: App) -> list[tuple[str, bool, bool, bool]]:
    """Each one's name, whether it is the previews', whether it is set, and whether it is needed."""
    releases = [each.spec(app, preview=False).settings for each in (app.current, app.next) if each]
    rows = []
    for preview in (False, True):
        needed = {
            name for each in (app.rules, *releases) for name in (each.preview_secrets if preview else each.secrets)
        }
        stored = set(Secrets(app.project_id, app.name, preview).names()) if app.last_good else set()
        rows += [(name, preview, name in stored, name in needed) for name in sorted(needed | stored)]
    return rows


@project_page
@require_POST
def secret(request: HttpRequest, actor: Actor, app: str) -> HttpResponse:
    _check_admin(actor)
    found, is_removal = services.find_app(actor, app), "remove" in request.POST
    rows = zip_longest(*map(request.POST.getlist, ("name", "preview", "value")), fillvalue="")
    typed = {(name, bool(preview)): value for name, preview, value in rows if value or is_removal}
    is_needed = {row[:2]: row[3] for row in _secrets(found)}
    if not typed:
        raise OcxError("No value was typed. Type one beside its name.")
    if any(key not in is_needed or (is_removal and is_needed[key]) for key in typed):
        raise OcxError("Only a secret that the app names can be set, and only another removed. Reload its settings.")
    try:
        for (name, preview), value in typed.items():
            store = Secrets(found.project_id, found.name, preview)
            store.remove(name) if is_removal else store.write(name, value)
            done = "removed." if is_removal else "set. Programs that were running start again with it."
            messages.info(request, f"For {'previews' if preview else 'the served app'}, {name} is {done}")
    finally:
        for preview in set() if is_removal else {preview for _, preview in typed}:
            runtime.restart(found, preview=preview)
    return redirect("app-settings", actor.project.name, found.name)
