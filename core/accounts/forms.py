from typing import Any

from django import forms
from django.contrib.auth import password_validation
from django.contrib.auth.models import User

from ocxlib.fossil import users

_VALIDATORS = [
    password_validation.CommonPasswordValidator,
    password_validation.UserAttributeSimilarityValidator,
]


class PasswordField(forms.CharField):
    def __init__(self, **options: Any) -> None:
        widget = forms.PasswordInput({"autocomplete": "new-password"})
        super().__init__(min_length=8, max_length=200, strip=False, widget=widget, **options)

    def validate(self, value: str) -> None:
        super().validate(value)
        if len(value.encode()) == 40:
            raise forms.ValidationError("Fossil's client takes 40 characters for a hash. Add one, or remove one.")


class CodeField(forms.CharField):
    def __init__(self, **options: Any) -> None:
        widget = forms.TextInput({"autocomplete": "one-time-code", "autocapitalize": "none", "spellcheck": "false"})
        super().__init__(max_length=40, widget=widget, **options)


class NewPasswordForm(forms.Form):
    new_password = PasswordField(help_text="Eight characters or more.")
    again = forms.CharField(
        label="New password again", strip=False, widget=forms.PasswordInput({"autocomplete": "new-password"})
    )

    def __init__(self, account: users.User, data: Any) -> None:
        super().__init__(data)
        self.account = account

    def clean_new_password(self) -> str:
        password: str = self.cleaned_data["new_password"]
        validators: Any = [validator() for validator in _VALIDATORS]
        password_validation.validate_password(password, User(username=self.account.login), validators)
        return password

    def clean_again(self) -> None:
        if self.cleaned_data.get("new_password") not in (None, self.cleaned_data["again"]):
            raise forms.ValidationError("The two differ. Type the same password in both.")
