"""The People page, for the home project's admins."""

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from core.web.pages import project_page, show

from . import credentials, enrollment, links, roster
from .enrollment import Operator
from .invitations import Delivery
from .people import Actor
from .people_forms import ROLES_IN_WORDS, InvitationForm, PersonForm
from .views import posted

_PER_PAGE = 100


@project_page
def everyone(request: HttpRequest, actor: Actor) -> HttpResponse:
    query = request.GET.get("q", "")
    entries = Paginator(roster.entries(Operator.named(actor.login), query), _PER_PAGE).get_page(request.GET.get("page"))
    return show(request, actor, "accounts/people.html", {"entries": entries, "query": query})


def _delivered(request: HttpRequest, actor: Actor, delivery: Delivery) -> HttpResponse:
    if delivery.link:  # shown in this answer alone: a redirect would have to store it
        return show(request, actor, "accounts/link.html", {"delivery": delivery})
    messages.success(request, delivery.text)
    return redirect("people")


@project_page
def invite(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = InvitationForm(Operator.named(actor.login), posted(request), {"login": request.GET.get("login", "")})
    if delivery := form.save():
        return _delivered(request, actor, delivery)
    text = f"They get a link, with which they choose their own password. {ROLES_IN_WORDS}"
    context = {"form": form, "title": "Invite a person", "text": text, "button": "Invite", "back": "people"}
    return show(request, actor, "accounts/form.html", context, 400 if form.errors else 200)


def _ask(
    request: HttpRequest, actor: Actor, title: str, text: str, button: str, form: forms.Form | None = None
) -> HttpResponse:
    context = {"title": title, "text": text, "button": button, "carried": form, "back": "people", "asks": True}
    return show(request, actor, "accounts/form.html", context)


@project_page
def person(request: HttpRequest, actor: Actor, uid: int) -> HttpResponse:
    operator, account = Operator.named(actor.login), enrollment.person(uid)
    form = PersonForm(operator, account, posted(request))
    if form.is_valid():
        if form.losses() and "confirmed" not in request.POST:
            text = " ".join([*form.losses(), "Runs that they may no longer ask for are stopped."])
            return _ask(request, actor, f"Take rights from {account.login}?", text, "Change their roles", form)
        if form.save():
            messages.success(request, f"{account.login} is saved.")
            return redirect("people")
    accounts = [each for each in links.named(account.login) if each.project in operator.projects]
    context = {"form": form, "account": account, "words": ROLES_IN_WORDS, "accounts": accounts}
    context |= {"has_factor": bool(credentials.of(account).totp_secret), "objection": operator.objection_to(account)}
    return show(request, actor, "accounts/person.html", context, 400 if form.errors else 200)


@project_page
def send_link(request: HttpRequest, actor: Actor, uid: int) -> HttpResponse:
    operator, account = Operator.named(actor.login), enrollment.person(uid)
    if "confirmed" in request.POST:
        return _delivered(request, actor, operator.send_link(account))
    text = "Whoever opens it can choose their password. An earlier link stops working."
    return _ask(request, actor, f"Make a link for {account.login}?", text, "Make a link")


@project_page
def factor_off(request: HttpRequest, actor: Actor, uid: int) -> HttpResponse:
    operator, account = Operator.named(actor.login), enrollment.person(uid)
    if "confirmed" in request.POST:
        operator.turn_off_second_factor(account)
        messages.success(request, f"{account.login} now signs in without a code.")
        return redirect("people")
    text = "Their password alone will then sign them in. Make sure that it is really they who ask."
    return _ask(request, actor, f"Turn off the second factor of {account.login}?", text, "Turn it off")


@project_page
def remove(request: HttpRequest, actor: Actor, uid: int) -> HttpResponse:
    operator, account = Operator.named(actor.login), enrollment.person(uid)
    if "confirmed" in request.POST:
        if unread := ", ".join(each.name for each in operator.remove(account)):
            later = "Once it is back, their access there ends too, if you may change their account there."
            messages.warning(request, f"{account.login} is removed, but {unread} cannot be read. {later}")
        else:
            messages.success(request, f"{account.login} no longer has access.")
        return redirect("people")
    text = (
        "They lose their role in every project, their sign-ins and tokens end, and their runs are stopped. "
        "What they wrote stays, under their login."
    )
    if others := [each.project.name for each in links.named(account.login) if each.user.enabled and not each.is_linked]:
        text += f" The account with this login in {', '.join(others)} is not linked, and keeps its access to Fossil."
    return _ask(request, actor, f"Remove {account.login}?", text, "Remove")
