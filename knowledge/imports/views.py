from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web.pages import project_page, show, warning_of_failure
from knowledge import packs
from knowledge.forms import UploadForm
from ocxlib.errors import OcxError

from . import services


@project_page
def upload(request: HttpRequest, actor: Actor, name: str = "") -> HttpResponse:
    packs.check_admin(actor)
    pack = packs.find(actor, name) if name else None
    form = UploadForm(actor, pack, *((request.POST, request.FILES) if request.method == "POST" else ()))
    context: dict[str, object] = {"form": form, "pack": pack}
    if form.is_valid():
        given = form.cleaned_data
        uploads = [(each.name, each.size, each) for each in given["documents"]]
        try:
            name, title = (pack.name, "") if pack else (given["name"], given["title"])
            done = services.import_upload(actor, name, title, uploads, given["replace"], given["encoding"])
        except OcxError as error:
            form.add_error(None, str(error))
            context["left_out"] = error.left_out if isinstance(error, services.NothingToImport) else {}
        else:
            return show(request, actor, "knowledge/uploaded.html", {"done": done})
    return show(request, actor, "knowledge/upload.html", context, 400 if form.errors else 200)


@project_page
@require_POST
def remove(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    pack = packs.find(actor, name)
    with warning_of_failure(request):
        done = services.remove(actor, pack)
        count, kept = len(done.removed), f" These were edited, and stay in the wiki: {', '.join(done.kept)}."
        pages = f", with {count:,} imported page{pluralize(count)}" * bool(count)
        said = f"The pack {pack.name} is removed{pages}. Its earlier versions are still in Fossil."
        messages.success(request, said + kept * bool(done.kept))
    return redirect("catalogue", actor.project.name)
