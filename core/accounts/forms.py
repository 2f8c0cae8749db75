from typing import Any

from django import forms


class PasswordField(forms.CharField):
    def __init__(self, **options: Any) -> None:
        widget = forms.PasswordInput({"autocomplete": "new-password"})
        super().__init__(min_length=8, max_length=200, strip=False, widget=widget, **options)

    def validate(self, value: str) -> None:
        super().validate(value)
        if len(value) == 40:
            raise forms.ValidationError("Fossil's client takes 40 characters for a hash. Add one, or remove one.")
