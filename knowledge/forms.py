from typing import Any

from django import forms
from django.conf import settings

from core.accounts.people import Actor
from core.mirror import lookup, sync
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import plain_name

from . import packs
from .imports.files import FILE_BYTES, FORMATS
from .models import Pack


def _unused(actor: Actor, typed: str) -> str:
    if packs.visible_to(actor).filter(name=plain_name(typed)).exists():
        raise forms.ValidationError("There is a pack of this name. Edit that one, or choose another name.")
    return plain_name(typed)


class _FilesInput(forms.FileInput):
    allow_multiple_selected = True


class _FilesField(forms.FileField):
    def clean(self, data: Any, initial: Any = None) -> list[Any]:
        return [super(_FilesField, self).clean(each) for each in data or [None]]


class UploadForm(forms.Form):
    name = forms.CharField(max_length=40, help_text="The new pack's. Letters, digits and dashes.")
    title = forms.CharField(max_length=200, required=False)
    documents = _FilesField(
        allow_empty_file=True,
        widget=_FilesInput({"data-most": settings.DATA_UPLOAD_MAX_NUMBER_FILES}),
        help_text=f"{FORMATS}, of up to {FILE_BYTES >> 20} MiB each. For a folder, or over "
        f"{settings.DATA_UPLOAD_MAX_NUMBER_FILES} files, upload a ZIP archive.",
    )
    encoding = forms.CharField(
        max_length=40, required=False, help_text="Only for old text files that are not Unicode, such as windows-1251."
    )
    replace = forms.BooleanField(
        label="Overwrite pages", required=False, help_text="Also those of the same name that were edited in the wiki."
    )

    def __init__(self, actor: Actor, pack: Pack | None, *data: Any) -> None:
        super().__init__(*data)
        self.actor = actor
        if pack:
            del self.fields["name"], self.fields["title"]

    def clean_name(self) -> str:
        return _unused(self.actor, self.cleaned_data["name"])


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
        return self.pack.name if self.pack else _unused(self.actor, self.cleaned_data["name"])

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
