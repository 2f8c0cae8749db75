"""A project's git settings, which are for its admins: what it follows, where it is mirrored, and its SSH key."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web.pages import live, project_page, public_url, wants_part, warning_of_failure
from ocxlib import events
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins, git_ids

from . import following, jobs, mirroring, origin, remotes, ssh_keys, tasks
from .forms import FollowForm, MirrorForm
from .importer import Order
from .sources import Source


@sensitive_post_parameters()
@project_page
def page(request: HttpRequest, actor: Actor) -> HttpResponse:
    actor.require_admin("change its git settings")
    events.depends_on(events.IMPORTS)
    name, saved = actor.project.name, request.POST.get("save")
    with actor.project.open() as repository:
        address, main = repository.setting(git_ids.SOURCE), checkins.main_branch(repository)
        is_exact = bool(repository.setting(origin.EXACT_SINCE))
    forms: dict[str, FollowForm | MirrorForm] = {
        "mirror": MirrorForm(name, main, request.POST if saved == "mirror" else None)
    }
    if address:
        forms["follow"] = FollowForm(name, address, request.POST if saved == "follow" else None)
    if (form := forms.get(saved or "")) and form.is_valid():
        try:
            form.save(actor.login)
        except OcxError as error:
            form.add_error(None, str(error))
        else:
            following.want_update(name) if saved == "follow" else mirroring.try_again(name)
            messages.success(request, "Saved. OCX tries it now, and this page shows how that goes.")
            return redirect("git-settings", name)
    found = remotes.of(name)
    context = {
        "forms": forms,
        "source": Source(address),
        "remotes": found,
        "job": jobs.last(name),
        "is_exact": is_exact,
    }
    if found.mirroring:
        context["mirror"] = mirroring.state_of(name, found.mirroring)
    if found.following:
        context["hook"] = public_url() + reverse("git-hook", args=[name, found.following.hook])
    if not wants_part(request):
        try:
            context["key"] = ssh_keys.public(name)
        except OcxError as error:
            context["no_key"] = str(error)
    return live(request, actor, "gitbridge/settings.html", "gitbridge/_remotes.html", context)


@project_page
@require_POST
def act(request: HttpRequest, actor: Actor, verb: str) -> HttpResponse:
    actor.require_admin("change its git settings")
    name = actor.project.name
    with warning_of_failure(request):
        if verb in ("update", "afresh"):
            jobs.enqueue(Order(remotes.source_of(name), name, actor.login, afresh=verb == "afresh"))
            tasks.send_imports()
        elif verb == "cancel":
            jobs.cancel(name)
        elif verb == "push":
            mirroring.start_afresh(name)
        elif verb == "forget-hosts":
            ssh_keys.forget_hosts(name)
            messages.success(request, "OCX will trust the key that each host shows next.")
        elif verb in ("following", "mirroring"):
            with remotes.editing(name) as found:
                setattr(found, verb, None)
            if verb == "mirroring":
                mirroring.start_afresh(name)
            messages.success(request, f"OCX has stopped {verb}, and has forgotten the token for that.")
        else:
            raise Http404
    return redirect("git-settings", name)
