from typing import Any

from django import forms
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.http import HttpResponse

from core.web.middleware import allow


class _SignInForm(AuthenticationForm):
    # Django's own field would normalise the login, and Fossil does not.
    username = forms.CharField()
    error_messages = {
        **AuthenticationForm.error_messages,
        "invalid_login": "That login and password do not match. Use the ones that you sign in to Fossil with.",
    }


class SignIn(LoginView):
    template_name, form_class = "accounts/sign_in.html", _SignInForm

    def render_to_response(self, context: dict[str, Any], **options: Any) -> HttpResponse:
        # Browsers hold a form's redirects to form-action too, and this one may end at a private app.
        return allow(super().render_to_response(context, **options), {"form-action": "*"})
