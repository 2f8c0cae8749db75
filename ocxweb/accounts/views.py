from django import forms
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView


class _SignInForm(AuthenticationForm):
    # Django's own field would normalise the login, and Fossil does not.
    username = forms.CharField()
    error_messages = {
        **AuthenticationForm.error_messages,
        "invalid_login": "That login and password do not match. Use the ones that you sign in to Fossil with.",
    }


sign_in = LoginView.as_view(template_name="accounts/sign_in.html", form_class=_SignInForm)
