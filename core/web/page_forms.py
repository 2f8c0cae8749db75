"""A form with a field for each setting of a configuring page. Saving it writes the page to Fossil."""

import hashlib
import re
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

from django import forms
from django.forms.utils import pretty_name
from pydantic.fields import FieldInfo

from core.accounts.people import Actor
from core.mirror import authority, pages, sync
from core.mirror.models import Project
from ocxlib import paths
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol import message_finder, post_text
from ocxlib.protocol.constants import plain_name
from ocxlib.protocol.pages import Page
from ocxlib.protocol.schemas import Invalid

from . import unknown_names
from .setting_fields import Typed, field_for, type_of


def saving(project: Project) -> paths.Lock:
    """Held from reading a page to writing its next version."""
    return paths.turn(f"{project.name}.pages")


_LABELS = {
    "env": "Environment variables",
    "image": "Container image",
    "limits.seconds": "Time limit, in seconds",
    "limits.memory_mb": "Memory, in MiB",
    "limits.cpus": "CPUs",
    "limits.disk_mb": "Disk, in MiB",
    "limits.network": "Hosts that it may reach",
}


class Question(NamedTuple):
    heading: str
    sentences: list[str]
    button: str
    answer: str
    """The value of the button that says yes."""


class _Unconfirmed(OcxError):
    """Nothing was saved. Show the form again, with its `question`."""


class Section(NamedTuple):
    title: str
    fields: list[forms.BoundField]
    is_open: bool


class PageForm(forms.Form):
    schema: ClassVar[type[Page]]
    sections: ClassVar[dict[str, dict[str, str]]]
    """The help of each setting that has a field, such as `command` and `limits.seconds`. Others are left alone."""
    labels: ClassVar[dict[str, str]] = {}
    """For the settings whose own name is not the words for them."""
    open_sections: ClassVar[int] = 1
    """Those after so many are folded, unless something in them is set or wrong."""
    settings: Page
    question: Question | None = None

    name = forms.CharField(max_length=80)
    base = forms.CharField(required=False, widget=forms.HiddenInput)
    prose = Typed(required=False, label="Description", widget=forms.Textarea({"rows": 2}))

    def __init__(self, project: Project, name: str = "", data: Any = None) -> None:
        """With no name, it makes a new page."""
        self.project, self._name = project, name
        self.helps = {key: text for section in self.sections.values() for key, text in section.items()}
        base = self._latest(name)  # first, so that a version which arrives meanwhile is never written over
        self.version = pages.active(project, self.schema.prefix + name) if name else None
        self._text = self.version.text if self.version else ""
        found = message_finder.find(self._text)
        self._stored = found.fields if isinstance(found, message_finder.Message) else {}
        self._given = self._flat(self._stored)
        initial = {"name": name, "base": base, "prose": message_finder.prose(self._text)}
        super().__init__(data, initial=initial, label_suffix="")
        self.fields["name"].disabled = bool(name)
        for key, text in self.helps.items():
            self._add(key, text)

    def _parts(self, group: str) -> dict[str, FieldInfo]:
        """The settings inside one such as `limits`, or with no group the page's own."""
        return dict((type_of(self.schema.model_fields[group]) if group else self.schema).model_fields)

    def _flat(self, given: dict[str, Any]) -> dict[str, Any]:
        groups = {key.partition(".")[0] for key in self.helps if "." in key}
        flat = {key: given[key] for key in self.schema.model_fields if key in given and key not in groups}
        for group in sorted(each for each in groups if isinstance(given.get(each), dict)):
            flat |= {f"{group}.{key}": given[group][key] for key in self._parts(group) if key in given[group]}
        return flat

    def _add(self, key: str, text: str) -> None:
        group, _, name = key.rpartition(".")
        info = self._parts(group)[name]
        field = self.fields[key] = field_for(name, info)
        field.label = (_LABELS | self.labels).get(key) or pretty_name(name)
        field.help_text, field.required = text, info.is_required() and not group
        value = self._given.get(
            key, info.default if isinstance(field, forms.BooleanField | forms.ChoiceField) else None
        )
        # A broken page may hold anything.
        shown = field.show(value) if isinstance(field, Typed) and isinstance(value, field.holds) else value
        self.initial[key] = None if info.is_required() and key not in self._given else shown

    @property
    def fault(self) -> str:
        try:
            self.schema.from_text(self._text)
        except Invalid as error:
            return str(error) if self._text else ""
        return ""

    def laid_out(self) -> list[Section]:
        in_use = {*self._given, *self.errors, *(self.changed_data if self.is_bound else ())}
        return [
            Section(title, [self[key] for key in keys], index < self.open_sections or not in_use.isdisjoint(keys))
            for index, (title, keys) in enumerate(self.sections.items())
        ]

    def _is_defined(self, name: str) -> bool:
        return bool(pages.active(self.project, self.schema.prefix + name))

    def _latest(self, name: str) -> str:
        """One that is not read yet is not in force, and so is not what the form shows."""
        version = pages.versions(self.project, self.schema.prefix + name).filter(artifact__unread=False).first()
        return version.artifact.hash if version else ""

    def clean_name(self) -> str:
        name = " ".join(plain_name(self.cleaned_data["name"]).removeprefix(self.schema.prefix).split())
        if not name or not name.isprintable() or len(f"{self.schema.prefix}{name}".encode()) > 100:
            raise forms.ValidationError("Fossil cannot name a page so. Use a few plain words.")
        if error := self.schema.name_error(self.project.name, name):
            raise forms.ValidationError(f"This name will not do: {error}.")
        if not self._name and self._is_defined(name):
            raise forms.ValidationError(f"{name} is defined already. Change its settings, or choose another name.")
        return name

    def clean(self) -> None:
        if self.errors:
            return
        try:
            self.settings = self._settings(self._given | {key: self.cleaned_data[key] for key in self._changed()})
        except Invalid:
            try:  # a broken value is shown as text, and may be right as text
                retyped = [key for key in self.helps if key in self._given] + self._changed()
                self.settings = self._settings(self._given | {key: self.cleaned_data[key] for key in retyped})
            except Invalid as error:
                key = next((each for each in self.helps if f"{error.path}.".startswith(f"{each}.")), None)
                self.add_error(key, f"{self._in_words(str(error))}.")
                return
        if isinstance(message_finder.find(self.cleaned_data["prose"] or ""), message_finder.Message):
            self.add_error("prose", "It holds an OCX block, which would be read in place of these settings. Remove it.")

    def _in_words(self, error: str) -> str:
        """The schema's errors name settings as the page's block has them."""

        def label(found: re.Match[str]) -> str:
            if found[1] not in self.helps:
                return found[0]
            return (f"Entry {int(found[2]) + 1} of " if found[2] else "") + f'"{self.fields[found[1]].label}"'

        return re.sub(r'"([a-z_.]+)(?:\.(\d{1,9}))?"', label, re.sub("^the block", f"This {self.schema.kind}", error))

    def _changed(self) -> list[str]:
        """What is left as it was shown keeps its exact value, even one that its field could not express."""
        return [key for key in self.helps if key in self.changed_data or self.fields[key].required]

    def _settings(self, flat: dict[str, Any]) -> Page:
        fields: dict[str, Any] = {}
        for key, value in flat.items():
            group, _, name = key.rpartition(".")
            if value is not None and not (value is False and self._parts(group)[name].default is False):
                (fields.setdefault(group, {}) if group else fields)[name] = value
        return self.schema.read(fields)

    @classmethod
    def warnings(cls, project: Project, name: str, settings: Any) -> list[str]:
        """What looks like a mistake in valid settings, but may be meant: a branch or a login can be made later."""
        return unknown_names.patterns(project, [each for each in settings.patterns_named() if each != name])

    def _new_warnings(self) -> list[str]:
        name, known = self.cleaned_data["name"], []
        with suppress(Invalid):
            known = self.warnings(self.project, name, self.schema.from_text(self._text))
        new = [each for each in self.warnings(self.project, name, self.settings) if each not in known]
        return new + [f'The page has "{key}", which is no setting, and is dropped.' for key in self._unknown_keys()]

    def _unknown_keys(self) -> list[str]:
        """A mistyped one may have been meant to restrict something."""
        groups = {key.partition(".")[0] for key in self.helps if "." in key}
        keys = [key for key in self._stored if key not in (*groups, "ocx", "kind")]
        for group in sorted(each for each in groups if isinstance(self._stored.get(each), dict)):
            keys += [f"{group}.{key}" for key in self._stored[group]]
        return [key[:80] for key in keys if key not in self._given][:20] if self.fault else []

    def consequences(self) -> list[str]:
        """Of a valid form: what saving changes at once, and so must be confirmed first."""
        return []

    def _require_confirmation(self) -> None:
        """An answer holds only for the very sentences that were shown."""
        consequences = self.consequences()
        sentences = consequences + self._new_warnings()
        digest = hashlib.sha256(repr(sentences).encode()).hexdigest()[:16]
        if sentences and self.data.get("confirmed") != digest:
            if consequences:
                heading, button = "Saving changes this at once:", "Save and change it now"
            else:
                heading, button = "This may be a mistake:", "Save it anyway"
            self.question = Question(f"Nothing is saved yet. {heading}", sentences, button, digest)
            raise _Unconfirmed(" ".join(sentences))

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

    def submit(self, actor: Actor) -> str:
        """Saves it and returns the page's name, or else leaves it with its errors or its question."""
        try:
            return self.save(actor) if self.is_valid() else ""
        except _Unconfirmed:
            return ""
        except OcxError as error:
            self.add_error(None, str(error))
            return ""

    def losses(self) -> list[str]:
        """What removing the page would bring about."""
        return []

    def remove(self, actor: Actor) -> None:
        self._write(actor, self._name, "")

    def _write(self, actor: Actor, name: str, text: str) -> None:
        key = self.schema.prefix + name
        actor.require_admin(f"write {key}")
        if pages.is_for_operators(self.project, key, text) and not authority.is_operator(actor.login):
            raise NotAllowed("Only an admin of the home project may define OCX itself as an app. Ask one of them.")
        with saving(self.project):
            sync.catch_up(self.project)
            if self._latest(name) != self.data.get("base", "") and (self._name or self._is_defined(name)):
                raise OcxError(
                    f"Another version of {key} arrived while you were editing, so yours was not saved. "
                    "Open these settings in a new tab, and carry your change over."
                )
            if text != self._text:
                if text:  # a removal has its own page that asks
                    self._require_confirmation()
                sync.write(self.project, pages.next_version(self.project, key, actor.login, text))
