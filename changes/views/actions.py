"""What the buttons on a change's page do."""

from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from textwrap import indent
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from changes import services
from changes.models import Change
from core.accounts import audience
from core.accounts.people import Actor
from core.web.pages import View, project_page, show, wants_part
from ocxlib.errors import NotAllowed, OcxError, status_of
from ocxlib.protocol import message_finder, post_text, strict_json

from . import pages

Form = dict[str, str]


def _form(request: HttpRequest) -> Form:
    """A field that was not sent is empty."""
    return defaultdict(str, {name: message_finder.normalized(str(text)) for name, text in request.POST.items()})


def _action(verb: Callable[[HttpRequest, Actor, Change, Form], object]) -> View:
    """The page's script sends some forms itself, and gets no content or the refusal. No refusal loses typed text."""

    @wraps(verb)
    def view(request: HttpRequest, actor: Actor, id: str) -> HttpResponse:
        change, form = pages.find(actor, id), _form(request)
        try:
            verb(request, actor, change, form)
        except OcxError as error:
            if wants_part(request):
                return HttpResponse(str(error), "text/plain; charset=utf-8", status_of(error))
            if form["text"].strip():
                context = {"error": error, "typed": form["text"], "back": change.get_absolute_url()}
                return show(request, actor, "changes/refused.html", context, status_of(error))
            if isinstance(error, NotAllowed):
                raise
            messages.warning(request, str(error))
        return HttpResponse(status=204) if wants_part(request) else redirect(change)

    return project_page(require_POST(view))


@project_page
@require_POST
def propose(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = _form(request)
    typed = {name: form[name] for name in ("branch", "title", "text", "target", "ticket")}
    try:
        return redirect(services.propose(actor, **typed))
    except NotAllowed:
        raise
    except OcxError as error:
        return pages.proposal_form(request, actor, typed, error)


@_action
def review(request: HttpRequest, actor: Actor, change: Change, form: Form) -> None:
    try:
        drafts = [dict(each) for each in strict_json.loads(form["comments"] or "[]")]
    except (strict_json.BadJson, TypeError, ValueError) as error:
        raise OcxError("The draft comments could not be read. Reload the page, and send them again.") from error
    shows_code = audience.may_copy(actor.project, needs="o", to=change.topic.right)
    text = "\n\n".join(
        [form["text"], *(_as_text(each, shows_code=shows_code) for each in drafts if "outdated" in each)]
    ).strip()
    comments = [each for each in drafts if "outdated" not in each]
    services.review(actor, change, form["checkin"], form["verdict"], text, comments)
    messages.success(request, "Your review is sent.")


def _as_text(draft: dict[str, Any], *, shows_code: bool) -> str:
    """A draft whose line has changed since it was written has no place, and must not be lost."""
    place = post_text.as_text(f"{draft.get('file')}:{draft.get('line')}")
    parts = [
        f"On {place}, which has changed since:",
        *[indent(str(draft["outdated"]), "    ")] * shows_code,
        str(draft.get("text", "")),
    ]
    if suggestion := draft.get("suggestion"):
        parts += ["Suggested:", indent(str(suggestion), "    ")]
    return "\n\n".join(parts)


@_action
def reply(request: HttpRequest, actor: Actor, change: Change, form: Form) -> None:
    services.reply(actor, change, form["comment"], form["text"])


@_action
def resolve(request: HttpRequest, actor: Actor, change: Change, form: Form) -> None:
    has_text, resolved = bool(form["text"].strip()), bool(form["resolved"])
    if has_text:
        services.reply(actor, change, form["comment"], form["text"], resolve=resolved)
    if not (has_text and resolved):
        services.resolve(actor, change, form["comment"], resolved)


@_action
def apply(request: HttpRequest, actor: Actor, change: Change, form: Form) -> None:
    made = services.apply_suggestion(actor, change, form["comment"])
    messages.success(request, f"The suggestion is applied, as check-in {made[:10]}.")


@_action
def checks(request: HttpRequest, actor: Actor, change: Change, form: Form) -> None:
    if not form["checkin"].strip():
        raise OcxError("The form does not say which check-in was shown. Reload the page, and press it again.")
    services.run_checks(actor, change, form["checkin"])


@_action
def fix(request: HttpRequest, actor: Actor, change: Change, form: Form) -> None:
    services.ask_agent(actor, change, "conflicts" if form["what"] == "conflicts" else "checks")


@_action
def merge(request: HttpRequest, actor: Actor, change: Change, form: Form) -> None:
    override = [strict_json.storable(name) for name in request.POST.getlist("override")]
    services.merge(actor, change, form["checkin"], override=override, close_ticket=form["ticket"], into=form["target"])


@_action
def close(request: HttpRequest, actor: Actor, change: Change, form: Form) -> None:
    services.close(actor, change)


@_action
def reopen(request: HttpRequest, actor: Actor, change: Change, form: Form) -> None:
    services.reopen(actor, change)
