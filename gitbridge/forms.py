"""The forms about a git repository elsewhere."""

import re
import string
from dataclasses import replace
from typing import Any

from django import forms

from core.accounts.forms import PasswordField
from core.mirror import projects
from ocxlib.errors import OcxError
from ocxlib.protocol import globs

from . import jobs, remotes, sources, tasks
from .importer import Order
from .sources import Source


def _address() -> forms.CharField:
    widget = forms.TextInput({"placeholder": "https://example.org/team/project.git", "autocomplete": "off"})
    return forms.CharField(
        label="Address", max_length=2000, widget=widget, help_text="Or one for SSH, as in git@example.org:team/project."
    )


class _Credentials(forms.Form):
    git_user = forms.CharField(
        max_length=200,
        required=False,
        widget=forms.TextInput({"autocomplete": "off"}),
        help_text="Only for a private repository, over HTTPS.",
    )
    git_token = forms.CharField(
        max_length=4000,
        required=False,
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="Or a password. It is kept as a secret, and never shown again.",
    )

    def _keeps(self, source: Source | None) -> None:
        self._kept = source
        if source and (source.user or source.password):
            self.fields["git_token"].help_text = "One is kept. Leave this empty to go on using it."

    def _source(self, address: str) -> Source:
        typed = sources.url(address, self.cleaned_data["git_user"], self.cleaned_data["git_token"])
        return typed.completed_from(self._kept)


class ImportForm(_Credentials):
    source = _address()
    name = forms.CharField(
        max_length=50, required=False, help_text="By default, the end of the address. An imported project is updated."
    )
    password = PasswordField(
        label="New Fossil password",
        required=False,
        help_text="For your login in a new project's Fossil, where you will be the Setup user. It may be your own.",
    )
    follow = forms.BooleanField(
        label="Keep following it", required=False, help_text=f"OCX then updates it every {remotes.MINUTES} minutes."
    )
    replace_source = forms.BooleanField(
        label="Replace the project's source", required=False, help_text="If an imported project has moved."
    )
    field_order = ["source", "name", "git_user", "git_token"]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._keeps(None)
        self.fields["git_token"].help_text = "Or a password. It is kept only if OCX keeps following."

    def start(self, login: str) -> bool:
        given, blamed = self.cleaned_data, "source"
        try:
            source = self._source(given["source"])
            order, blamed = Order(source, given["name"] or source.name, login, given["password"]), "name"
            if not projects.is_listed(order.name) and not order.password:
                blamed = "password"
            jobs.enqueue(replace(order, follow=given["follow"], replace_source=given["replace_source"]))
            tasks.send_imports()
        except OcxError as error:
            self.add_error(blamed, str(error))
        return not self.errors


class FollowForm(_Credentials):
    minutes = forms.IntegerField(
        label="Minutes between updates",
        min_value=0,
        max_value=10080,
        initial=remotes.MINUTES,
        help_text="With 0, only the webhook starts one.",
    )
    starts_runs = forms.BooleanField(
        label="New commits and tags start runs and stages",
        required=False,
        help_text="Whoever can push to the source can then run code with those patterns' secrets.",
    )
    field_order = ["minutes", "starts_runs"]

    def __init__(self, project: str, address: str, data: Any) -> None:
        self._project, before = project, remotes.of(project).following
        super().__init__(data, prefix="follow", initial=dict(before or {}))
        self._keeps(before.source if before else None)
        if Source(address).is_folder or Source(address).is_ssh:
            del self.fields["git_user"], self.fields["git_token"]

    def save(self, login: str) -> None:
        source = remotes.source_of(self._project)
        source = self._source(source.address) if "git_token" in self.fields else source
        given = {"source": source, "login": login} | {key: self.cleaned_data[key] for key in ("minutes", "starts_runs")}
        with remotes.editing(self._project) as found:
            found.following = remotes.Following(**{**dict(found.following or {}), **given})


class MirrorForm(_Credentials):
    target = _address()
    branches = forms.CharField(max_length=2000, required=False, help_text="Globs, such as main, release-*.")
    tags = forms.CharField(max_length=2000, required=False, help_text="Globs, such as v*.")
    field_order = ["target", "branches", "tags"]

    def __init__(self, project: str, main: str, data: Any) -> None:
        self._project, initial = project, {"branches": main, "tags": "*"}
        if before := remotes.of(project).mirroring:
            initial = {
                "target": before.target.address,
                "branches": ", ".join(before.branches),
                "tags": ", ".join(before.tags),
            }
        super().__init__(data, prefix="mirror", initial=initial)
        self._keeps(before.target if before else None)

    def save(self, login: str) -> None:
        typed = (re.sub(r",\s+", ",", self.cleaned_data[key]) for key in ("branches", "tags"))
        branches, tags = (globs.split(each, string.whitespace) for each in typed)
        if not (branches or tags):
            raise OcxError("Nothing would be pushed. Name a branch or a tag, or write *.")
        target = self._source(self.cleaned_data["target"])
        with remotes.editing(self._project) as found:
            found.mirroring = remotes.Mirroring(target=target, branches=branches, tags=tags)
