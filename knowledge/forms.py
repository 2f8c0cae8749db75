from typing import Any

from django import forms

from core.accounts.people import Actor
from core.mirror import lookup, sync
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import plain_name

from . import packs
from .models import Pack


class PackForm(forms.Form):
    name = forms.CharField(max_length=40, help_text="Letters, digits and dashes.")
    title = forms.CharField(max_length=200, required=False)
    summary = forms.CharField(required=False, max_length=5000, widget=forms.Textarea({"rows": 3}))
    pages = forms.CharField(
        widget=forms.Textarea({"rows": 10}),
        help_text="Wiki pages' names, one a line. Only those that you add now are approved as they are.",
    )
    base = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, actor: Actor, pack: Pack | None, data: Any) -> None:
        self.actor, self.pack = actor, pack
        shown = pack and {"name": pack.name, "title": pack.title, "summary": pack.prose, "base": pack.version}
        super().__init__(data, initial=shown | {"pages": "\n".join(pack.pages)} if shown and pack else None)
        self.fields["name"].disabled = bool(pack)

    def clean_name(self) -> str:
        name = plain_name(self.cleaned_data["name"])
        if not self.pack and packs.visible_to(self.actor).filter(name=name).exists():
            raise forms.ValidationError("There is a pack of this name. Edit that one, or choose another name.")
        return name

    def clean_pages(self) -> dict[str, str]:
        approved, versions = self.pack.pages if self.pack else {}, {}
        for line in filter(None, map(str.strip, self.cleaned_data["pages"].splitlines())):
            if line in approved:
                versions[line] = approved[line]
                continue
            try:
                version = lookup.wiki_version(self.actor.project, line)
            except OcxError:
                raise forms.ValidationError(f'There is no wiki page "{line[:100]}". Write it first.') from None
            versions[version.name] = approved.get(version.name, version.artifact.hash)
        return versions

    def save(self) -> str:
        given = self.cleaned_data
        if self.pack and given["base"] != self.pack.version:
            raise OcxError("Someone has changed the pack meanwhile. Open it again, and carry your change over.")
        page = packs.version_for(self.actor, given["name"], given["title"], given["summary"], given["pages"])
        sync.write(self.actor.project, page)
        return str(given["name"])
