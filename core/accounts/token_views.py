"""A person's own tokens, and the lines that connect a client."""

import re

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from core.web.pages import project_page, public_url, show
from ocxlib.errors import OcxError
from ocxlib.tools import logins

from . import settings_views, tokens
from .callers import Caller
from .forms import CodeField
from .models import Token
from .people import Actor
from .views import posted


class _TokenForm(forms.Form):
    name = forms.CharField(max_length=80, help_text="What will use it.")
    days = forms.IntegerField(min_value=1, max_value=3650, initial=tokens.DAYS, help_text="Until it expires.")
    project = forms.ChoiceField(required=False)
    read_only = forms.BooleanField(required=False, label="read-only", help_text="It can start, stop and post nothing.")
    local = forms.BooleanField(required=False, help_text="Its model is your own, so it may read the internal memory.")
    memory_write = forms.BooleanField(required=False, help_text="It may add evidence to the memory.")

    def __init__(self, login: str, data: object) -> None:
        super().__init__(data)  # type: ignore[arg-type]
        names = [(actor.project.name,) * 2 for actor in Caller(login).actors()]
        self.fields["project"] = forms.ChoiceField(required=False, choices=[("", "All of yours"), *names])

    def clean_memory_write(self) -> bool:
        if (writes := bool(self.cleaned_data["memory_write"])) and self.cleaned_data["read_only"]:
            raise forms.ValidationError(tokens.EITHER)
        return writes


@project_page
def settings(request: HttpRequest, actor: Actor) -> HttpResponse:
    form, made = _TokenForm(actor.login, posted(request)), ""
    if form.is_valid():
        # Shown in this answer alone: a redirect would have to store it.
        made, form = tokens.issue(actor.login, **form.cleaned_data), _TokenForm(actor.login, None)
    rows = Token.objects.filter(login=actor.login).order_by("-created")
    context = {"form": form, "made": made, "token": made or "TOKEN", "tokens": rows, "url": public_url()}
    context |= settings_views.summary(actor.login)
    return show(request, actor, "accounts/settings.html", context, 400 if form.errors else 200)


@project_page
@require_POST
def revoke(request: HttpRequest, actor: Actor, token: int) -> HttpResponse:
    if Token.objects.filter(login=actor.login, pk=token).delete()[0]:
        messages.info(request, "The token is revoked.")
    return redirect("settings")


@project_page
def approve(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """The token that `ocx login` has made."""
    if Token.objects.filter(digest=digest).exists():
        raise OcxError("That terminal is signed in already. Go back to it.")
    form = _TokenForm(actor.login, posted(request))
    form.initial["name"] = request.GET.get("name", "")
    form.fields = {"code": CodeField(help_text="As your terminal shows it.")} | form.fields
    if form.is_valid():
        if re.sub(r"\W", "", form.cleaned_data.pop("code")).upper() == logins.code_for(digest).replace("-", ""):
            tokens.admit(digest, actor.login, **form.cleaned_data)
            messages.success(request, "Your terminal is signed in. Go back to it.")
            return redirect("settings")
        form.add_error("code", "That is not the code of this sign-in. Copy it from your terminal.")
    text = "It will act as you. Continue only if you have just typed ocx login yourself, and never for someone else."
    context = {"form": form, "title": "Sign in a terminal", "text": text, "button": "Sign it in"}
    return show(request, actor, "accounts/form.html", context, 400 if form.errors else 200)


@csrf_exempt
@require_POST
def revoke_presented(request: HttpRequest) -> HttpResponse:
    """For `ocx logout`. Whoever holds a token may end it."""
    return JsonResponse({"revoked": bool(Token.objects.filter(digest=tokens.presented(request)).delete()[0])})
