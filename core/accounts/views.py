"""Signing in and out. A password, an invitation or the provider proves who it is. A second factor may follow."""

import time
from typing import Any

from django import forms
from django.contrib import auth, messages
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.crypto import constant_time_compare
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from core.web.middleware import allow
from core.web.pages import public_url
from ocxlib.errors import Busy, NotAllowed, OcxError
from ocxlib.fossil import http_server

from . import backend, credentials, enrollment, fossil_sessions, invitations, links, oidc, passwords, people
from . import second_factor as factor
from .forms import CodeField, NewPasswordForm

SIGNED_IN_AT, PROVIDER_PURPOSE = "signed_in_at", "provider_purpose"
_PENDING = "awaits_code"
_PENDING_SECONDS = 600


def may_lead_away(response: HttpResponse) -> HttpResponse:
    """Browsers hold a form's redirects to form-action too, and these may pass Fossil, the provider or a private app."""
    return allow(response, {"form-action": "*"})


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None


def _next(request: HttpRequest) -> str:
    wanted = request.POST.get("next") or request.GET.get("next", "")
    return wanted if url_has_allowed_host_and_scheme(wanted, request.get_host(), request.is_secure()) else ""


def _proved(request: HttpRequest, login: str, to: str) -> HttpResponse:
    account = people.live(login)
    if not credentials.of(account).totp_secret:
        return _let_in(request, login, to)
    request.session.cycle_key()
    request.session[_PENDING] = [login, backend.stamp(account), to, time.time() + _PENDING_SECONDS]
    return redirect("sign-in-code")


def _let_in(request: HttpRequest, login: str, to: str) -> HttpResponse:
    if request.user.is_authenticated and request.user.get_username() != login:
        fossil_sessions.end(request.user.get_username())
    auth.login(request, backend.user_for(login), backend.PATH)
    request.session[SIGNED_IN_AT] = time.time()
    if to in ("", "/"):
        first = next(filter(enrollment.role_of, links.linked(login)), None)
        to = reverse("project", args=[first.project.name]) if first and not first.is_home else "/"
    return fossil_sessions.start(request, to)


class _SignInForm(AuthenticationForm):
    # Django's own field would normalise the login, and Fossil does not.
    username = forms.CharField()
    error_messages = {
        **AuthenticationForm.error_messages,
        "invalid_login": "That login and password do not match. If you have lost yours, ask an admin for a link.",
    }

    def clean(self) -> dict[str, Any]:
        try:
            return super().clean()
        except NotAllowed as error:
            raise forms.ValidationError(str(error)) from error


class SignIn(LoginView):
    template_name, form_class = "accounts/sign_in.html", _SignInForm

    def render_to_response(self, context: dict[str, Any], **options: Any) -> HttpResponse:
        return may_lead_away(super().render_to_response(context | {"provider": oidc.name()}, **options))

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        login = form.get_user().get_username()
        try:
            if passwords.spread(people.live(login), form.cleaned_data["password"]):
                text = "Your password no longer works in Fossil, which asks for no code. Make one for it in Settings."
                messages.warning(self.request, text)
        except Busy as error:  # a full disk, for one, which its admin must be able to look into
            messages.warning(self.request, str(error))
        return _proved(self.request, login, _next(self.request))


class _CodeForm(forms.Form):
    code = CodeField(help_text="The six digits from your authenticator app, or one of your recovery codes.")


def code(request: HttpRequest) -> HttpResponse:
    login, stamp, to, until = request.session.get(_PENDING, ("", "", "", 0))
    account = people.current(login) if until > time.time() else None
    if not account or backend.stamp(account) != stamp:
        messages.warning(request, "That sign-in has ended. Start again.")
        return redirect("sign-in")
    form = _CodeForm(posted(request))
    form.fields["code"].widget.attrs["autofocus"] = True
    if form.is_valid():
        before = len(credentials.of(account).recovery_digests)
        try:
            factor.spend(account, form.cleaned_data["code"])
        except OcxError as error:
            form.add_error("code", str(error))
        else:
            del request.session[_PENDING]
            if (left := len(credentials.of(account).recovery_digests)) < before:
                messages.warning(request, f"That recovery code is used up, and you have {left} more. See Settings.")
            return _let_in(request, login, to)
    return may_lead_away(render(request, "accounts/code.html", {"form": form}, status=400 if form.errors else 200))


def invitation(request: HttpRequest, key: str) -> HttpResponse:
    account = invitations.holder(key)
    if request.POST.get("provider"):
        request.session[PROVIDER_PURPOSE] = {"invitation": key}
        return oidc.send_to_provider(request)
    form = NewPasswordForm(account, posted(request))
    if form.is_valid():
        if passwords.change(account, form.cleaned_data["new_password"]):
            messages.info(request, "Your Fossil password has ended too. Make a new one in Settings.")
        if credentials.of(account).identity:  # whoever had taken the account over may have connected it
            oidc.connect(account, None)
            messages.info(request, "Your identity at the provider is disconnected. Connect it again in Settings.")
        return _proved(request, account.login, "")
    context = {"form": form, "account": account, "provider": oidc.name()}
    return may_lead_away(render(request, "accounts/invitation.html", context, status=400 if form.errors else 200))


@require_POST
def provider(request: HttpRequest) -> HttpResponse:
    request.session[PROVIDER_PURPOSE] = {"next": _next(request)}
    return oidc.send_to_provider(request)


def provider_done(request: HttpRequest) -> HttpResponse:
    if not (purpose := request.session.pop(PROVIDER_PURPOSE, None)):
        raise NotAllowed(
            "This browser has finished that sign-in, or began none under this host name. "
            f"Start again at {public_url()}, where the provider sends you back."
        )
    identity = oidc.identity_from(request)
    if "invitation" in purpose:
        invited = invitations.holder(purpose["invitation"])
        oidc.connect(invited, identity)
        passwords.change(invited, None)
    elif request.user.is_authenticated and purpose.get("connect") == request.user.get_username():
        oidc.connect(people.live(purpose["connect"]), identity)
        messages.success(request, f"You can now sign in with {oidc.name()}.")
        return redirect("settings")
    if not (account := oidc.owner(identity)):
        messages.warning(
            request,
            f"That account of {oidc.name()} is connected to no one here. Sign in with your password and connect it "
            "in Settings, or ask an admin for an invitation.",
        )
        return redirect("sign-in")
    return _proved(request, account.login, purpose.get("next", ""))


def to_fossil(request: HttpRequest) -> HttpResponse:
    if "from" in request.GET:
        return fossil_sessions.resume(request, request.GET["from"])
    return fossil_sessions.start(request, _next(request) or "/")


def _sign_out(request: HttpRequest) -> HttpResponse:
    login = request.user.get_username()
    auth.logout(request)
    try:
        fossil_sessions.end(login)
    except Busy as error:
        messages.warning(request, f"You are still signed in to Fossil. Press Logout there. {error}")
    response = redirect("sign-in")
    response.delete_cookie(http_server.SIGNED_IN)
    return response


sign_out = require_POST(_sign_out)


def sign_out_from_fossil(request: HttpRequest) -> HttpResponse:
    """Another site cannot know the proof."""
    proof = request.session.get(fossil_sessions.PROOF)
    is_theirs = proof and constant_time_compare(proof, request.GET.get("proof", ""))
    return _sign_out(request) if is_theirs else redirect("overview")
