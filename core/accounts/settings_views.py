"""A person changes how they sign in. Each change first asks for their password again."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any

import pyotp
from django import forms
from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.safestring import mark_safe

from core.web.pages import View, project_page, public_url, show
from ocxlib.errors import OcxError
from ocxlib.fossil import users

from . import backend, credentials, fossil_sessions, links, oidc, passwords, people, second_factor
from .forms import CodeField, NewPasswordForm
from .people import Actor
from .views import PROVIDER_PURPOSE, SIGNED_IN_AT, may_lead_away, posted

_RECENT_SECONDS = 600
_NEW_SECRET = "new_totp_secret"


def summary(login: str) -> dict[str, object]:
    account = people.live(login)
    theirs = credentials.of(account)
    return {
        "has_password": passwords.has_one(account),
        "is_separate": passwords.is_separate(account),
        "has_factor": bool(theirs.totp_secret),
        "recovery_codes": len(theirs.recovery_digests),
        "provider": oidc.name(),
        "is_connected": bool(theirs.identity),
        "unlinked": [each.project.name for each in links.named(login) if not each.is_linked and each.user.enabled],
    }


def _typed_password(label: str) -> forms.CharField:
    return forms.CharField(label=label, strip=False, widget=forms.PasswordInput({"autocomplete": "current-password"}))


class _Page:
    def __init__(self, request: HttpRequest, actor: Actor, account: users.User) -> None:
        self.request, self.actor, self.account = request, actor, account
        self.form = forms.Form(posted(request))

    def is_confirmed(self) -> bool:
        """Wrong passwords count as they do at sign-in. Someone who has none must have signed in just now."""
        if not passwords.has_one(self.account):
            if self.request.session.get(SIGNED_IN_AT, 0) < time.time() - _RECENT_SECONDS:
                raise OcxError("This needs a sign-in of the last ten minutes. Sign out, sign in and come back.")
            return self.form.is_valid()
        self.form.fields = {"password": _typed_password("Your password")} | self.form.fields
        if self.form.is_valid():
            typed = self.form.cleaned_data["password"]
            if not auth.authenticate(self.request, username=self.account.login, password=typed):
                self.form.add_error("password", "That is not your password. Type it again.")
        return self.form.is_valid()

    def ask(self, title: str, text: str, button: str, **more: object) -> HttpResponse:
        context = {"form": self.form, "title": title, "text": text, "button": button, **more}
        status = 400 if self.form.errors else 200
        return may_lead_away(show(self.request, self.actor, "accounts/form.html", context, status))

    def done(self, text: str, fossil_password: str = "", codes: list[str] | None = None) -> HttpResponse:
        """This sign-in alone outlasts a new password."""
        auth.update_session_auth_hash(self.request, backend.user_for(self.account.login))
        if not (fossil_password or codes):
            messages.success(self.request, text)
            return fossil_sessions.start(self.request, reverse("settings"))
        context = {"text": text, "fossil_password": fossil_password, "codes": codes}
        return show(self.request, self.actor, "accounts/shown_once.html", context)


def _page(view: Callable[[_Page], HttpResponse]) -> View:
    @wraps(view)
    def with_page(request: HttpRequest, actor: Actor) -> HttpResponse:
        return view(_Page(request, actor, people.live(actor.login)))

    return project_page(with_page)


@_page
def password(page: _Page) -> HttpResponse:
    page.form = NewPasswordForm(page.account, posted(page.request))
    if page.is_confirmed():
        made = passwords.change(page.account, page.form.cleaned_data["new_password"])
        return page.done("Your password is changed in every project, and your other sign-ins have ended.", made)
    text = "It changes in every project, and ends your other sign-ins. Your Fossil clones will ask for it again."
    return page.ask("Change your password", text, "Change the password")


def _qr_code(login: str, secret: str) -> str:
    import segno  # few people ever open this page

    issuer = f"OCX at {public_url().partition('//')[2].partition(':')[0]}"
    code = segno.make(pyotp.TOTP(secret).provisioning_uri(name=login, issuer_name=issuer), micro=False)
    return mark_safe(code.svg_inline(scale=4, light="#fff", title="The key as a QR code"))


@_page
def factor_on(page: _Page) -> HttpResponse:
    if credentials.of(page.account).totp_secret:
        return redirect("settings")
    secret = page.request.session.setdefault(_NEW_SECRET, pyotp.random_base32())
    page.form.fields["code"] = CodeField(help_text="The six digits that the app then shows.")
    if page.is_confirmed():
        if step := second_factor.step_of(secret, page.form.cleaned_data["code"]):
            made = passwords.separate(page.account, page.form.cleaned_data.get("password"))
            codes = second_factor.turn_on(page.account, page.request.session.pop(_NEW_SECRET), step)
            return page.done("Your second factor is on, and your other sign-ins have ended.", made, codes)
        page.form.add_error("code", "That code is wrong. Check your phone's clock, and type the next one.")
    text = (
        "Scan this with an authenticator app, or type the key into it. Fossil cannot ask for a code, so your password "
        "will stop working there, and you get another one for your clones."
    )
    shown: dict[str, Any] = {"qr_code": _qr_code(page.account.login, secret), "key": secret}
    return page.ask("Turn on a second factor", text, "Turn it on", **shown)


@_page
def factor_off(page: _Page) -> HttpResponse:
    if page.is_confirmed():
        second_factor.turn_off(page.account)
        return page.done("Your second factor is off.")
    text = "Signing in will no longer ask for a code, and your recovery codes end."
    return page.ask("Turn off your second factor?", text, "Turn it off")


@_page
def recovery_codes(page: _Page) -> HttpResponse:
    if not credentials.of(page.account).totp_secret:
        return redirect("settings")
    if page.is_confirmed():
        return page.done("Your old codes have ended.", codes=second_factor.renew_recovery_codes(page.account))
    return page.ask("Make new recovery codes?", "The ones that you have will stop working.", "Make new codes")


@_page
def fossil_password(page: _Page) -> HttpResponse:
    if not passwords.is_separate(page.account):
        return redirect("settings")
    if page.is_confirmed():
        return page.done("Your old Fossil password has ended.", passwords.renew_for_fossil(page.account))
    text = "The one that your clones have will stop working, and your other sign-ins end."
    return page.ask("Make a new Fossil password?", text, "Make a password")


@_page
def connect(page: _Page) -> HttpResponse:
    if not (name := oidc.name()):
        return redirect("settings")
    if page.is_confirmed():
        page.request.session[PROVIDER_PURPOSE] = {"connect": page.account.login}
        return oidc.send_to_provider(page.request)
    return page.ask(f"Connect {name}", "The account that you sign in with there can then sign in as you.", "Continue")


@_page
def disconnect(page: _Page) -> HttpResponse:
    if not passwords.has_one(page.account):
        raise OcxError("You could then not sign in at all. Set a password first, in Settings.")
    if page.is_confirmed():
        oidc.connect(page.account, None)
        return page.done("The provider can no longer sign in as you.")
    return page.ask("Disconnect the provider?", "You will sign in with your password alone.", "Disconnect")


@_page
def link(page: _Page) -> HttpResponse:
    """Its password is the proof here."""
    page.form.fields["password"] = _typed_password("Your password in that project's Fossil")
    if page.form.is_valid():
        typed = page.form.cleaned_data["password"]
        if auth.authenticate(page.request, username=page.account.login, password_elsewhere=typed):
            return page.done("That account now signs in with this one.")
        page.form.add_error("password", "No other account with your login has that password. Type it again.")
    text = "Show that it is yours. It then signs in with this one, and gets your next password."
    return page.ask("Link an account in another project", text, "Link it")
