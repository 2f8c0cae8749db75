"""A form with a field for each setting of a configuring page. Saving it writes the page to Fossil."""

import hashlib
import re
import threading
from typing import Any, ClassVar, NamedTuple

from django import forms

from core.accounts.people import Actor
from core.mirror import authority, pages, sync
from core.mirror.models import Project
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol import message_finder, post_text
from ocxlib.protocol.constants import plain_name
from ocxlib.protocol.pages import Page
from ocxlib.protocol.schemas import Invalid, Limits

from .setting_fields import Typed, field_for

saving = threading.Lock()
"""Held from reading a page to writing its next version."""


class Question(NamedTuple):
    sentences: list[str]
    answer: str
    """The value of the button that says yes."""


class Unconfirmed(Exception):
    """Nothing was saved. Show the form again, with its `question`."""


class PageForm(forms.Form):
    schema: ClassVar[type[Page]]
    sections: ClassVar[dict[str, dict[str, str]]]
    """The help of each setting that has a field, such as `command` and `limits.seconds`. Others are left alone."""
    settings: Page
    question: Question | None = None

    name = forms.CharField(max_length=80)
    base = forms.CharField(required=False, widget=forms.HiddenInput)
    prose = Typed(required=False, label="Description", widget=forms.Textarea({"rows": 2}))

    def __init__(self, project: Project, name: str = "", data: Any = None) -> None:
        """With no name, it makes a new page."""
        self.project, self._name = project, name
        self.helps = {key: text for section in self.sections.values() for key, text in section.items()}
        version = pages.active(project, self.schema.prefix + name) if name else None
        self._text = version.text if version else ""
        found = message_finder.find(self._text)
        given = found.fields if isinstance(found, message_finder.Message) else {}
        limits = given.get("limits")
        self._given = {key: given[key] for key in self.schema.model_fields if key in given and key != "limits"}
        self._given |= {
            f"limits.{key}": limits[key] for key in Limits.model_fields if isinstance(limits, dict) and key in limits
        }
        initial = {"name": name, "base": self._latest(name), "prose": message_finder.prose(self._text)}
        super().__init__(data, initial=initial, label_suffix="")
        self.fields["name"].disabled = bool(name)
        for key, text in self.helps.items():
            self._add(key, text)

    def _add(self, key: str, text: str) -> None:
        name = key.removeprefix("limits.")
        info = (self.schema if name == key else Limits).model_fields[name]
        field = self.fields[key] = field_for(name, info)
        field.label, field.help_text, field.required = name, text, info.is_required()
        value = self._given.get(
            key, info.default if isinstance(field, forms.BooleanField | forms.ChoiceField) else None
        )
        # A broken page may hold anything.
        shown = field.show(value) if isinstance(field, Typed) and isinstance(value, field.holds) else value
        self.initial[key] = None if info.is_required() and key not in self._given else shown

    def _latest(self, name: str) -> str:
        version = pages.versions(self.project, self.schema.prefix + name).first()
        return version.artifact.hash if version else ""

    def clean_name(self) -> str:
        name = " ".join(plain_name(self.cleaned_data["name"]).removeprefix(self.schema.prefix).split())
        if not name or not name.isprintable() or len(f"{self.schema.prefix}{name}".encode()) > 100:
            raise forms.ValidationError("Fossil cannot name a page so. Use a few plain words.")
        if error := self.schema.name_error(self.project.name, name):
            raise forms.ValidationError(f"This name will not do: {error}.")
        if not self._name and pages.active(self.project, self.schema.prefix + name):
            raise forms.ValidationError(f"{name} is defined already. Change its settings, or choose another name.")
        return name

    def clean(self) -> None:
        if self.errors:
            return
        try:
            self.settings = self._settings(self._given | {key: self.cleaned_data[key] for key in self._changed()})
        except Invalid:
            try:  # a broken value is shown as text, and may be right as text
                self.settings = self._settings(self._given | {key: self.cleaned_data[key] for key in self.helps})
            except Invalid as error:
                key = next((each for each in self.helps if f"{error.path}.".startswith(f"{each}.")), None)
                text = re.sub("^the block", f"This {self.schema.kind}", str(error))
                self.add_error(key, f"{text}.")
                return
        if isinstance(message_finder.find(self.cleaned_data["prose"] or ""), message_finder.Message):
            self.add_error("prose", "It holds an OCX block, which would be read in place of these settings. Remove it.")

    def _changed(self) -> list[str]:
        """What is left as it was shown keeps its exact value, even one that its field could not express."""
        return [key for key in self.helps if key in self.changed_data or self.fields[key].required]

    def _settings(self, flat: dict[str, Any]) -> Page:
        limits = {key.removeprefix("limits."): value for key, value in flat.items() if "." in key and value is not None}
        own = {key: value for key, value in flat.items() if "." not in key}
        unticked = [
            key for key, value in own.items() if value is False and self.schema.model_fields[key].default is False
        ]
        return self.schema.read(
            {key: own[key] for key in own if key not in unticked} | ({"limits": limits} if limits else {})
        )

    def consequences(self) -> list[str]:
        """Of a valid form: what saving changes at once, and so must be confirmed first."""
        return []

    def _require_confirmation(self) -> None:
        """An answer holds only for the very sentences that were shown."""
        sentences = self.consequences()
        digest = hashlib.sha256(repr(sentences).encode()).hexdigest()[:16]
        if sentences and self.data.get("confirmed") != digest:
            self.question = Question(sentences, digest)
            raise Unconfirmed

    def save(self, actor: Actor) -> str:
        """Returns the page's name."""
        name, found = self.cleaned_data["name"], message_finder.find(self._text)
        text = post_text.page(self.settings, self.cleaned_data["prose"] or "")
        if "prose" not in self.changed_data and isinstance(found, message_finder.Message):
            text = post_text.with_block(self._text, found, self.settings.kind, self.settings.fields())
        try:
            self.schema.from_text(text)
        except Invalid as error:
            raise OcxError(
                f"The page would be broken: {error}. Shorten it, or close the description's fence."
            ) from error
        self._write(actor, name, text)
        return str(name)

    def remove(self, actor: Actor) -> None:
        self._write(actor, self._name, "")

    def _write(self, actor: Actor, name: str, text: str) -> None:
        key = self.schema.prefix + name
        actor.require_admin(f"write {key}")
        if pages.is_for_operators(self.project, key, text) and not authority.is_operator(actor.login):
            raise NotAllowed("Only an admin of the home project may define OCX itself as an app. Ask one of them.")
        with saving:
            sync.catch_up(self.project)
            if self._latest(name) != self.data.get("base", "") and (self._name or pages.active(self.project, key)):
                raise OcxError(
                    f"Another version of {key} arrived while you were editing, so yours was not saved. "
                    "Open these settings in a new tab, and carry your change over."
                )
            if text != self._text:
                if text:  # a removal has its own page that asks
                    self._require_confirmation()
                sync.write(self.project, pages.next_version(self.project, key, actor.login, text))
