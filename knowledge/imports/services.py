"""Import documents into a pack, and remove a pack."""

import hashlib
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from core.accounts.people import Actor
from core.mirror import pages as mirrored
from core.mirror import sync
from core.mirror.models import Outgoing
from knowledge import front_matter, packs
from knowledge.models import Pack
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import artifacts
from ocxlib.protocol.constants import plain_name
from ocxlib.protocol.strict_json import storable

from . import conversion, files, pages, updates
from .files import FORMATS, Files

_OCC_OWN_PAGES = ("wiki/index.md", "wiki/log.md", "wiki/schema.md")


@dataclass
class Imported:
    name: str
    pages: int
    written: int = 0
    left_out: dict[str, str] = field(default_factory=dict)
    """The reasons by path."""
    notes: dict[str, str] = field(default_factory=dict)
    """On files that were imported, but perhaps not as they are."""
    kept: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)


class NothingToImport(OcxError):
    def __init__(self, left_out: dict[str, str]) -> None:
        super().__init__(f"No document could be read, so nothing was imported. A pack takes {FORMATS}.")
        self.left_out = dict(sorted(left_out.items()))


@dataclass(frozen=True)
class _Pages:
    texts: dict[str, str]
    """By page."""
    unread: set[str]
    """The pages of files that could not be read this time."""
    notes: dict[str, str]
    paths: dict[str, str]
    """By page."""


def import_folder(actor: Actor, folder: Path, name: str = "", replace: bool = False, encoding: str = "") -> Imported:
    """It writes what has changed, and overwrites others' work only with `replace`."""
    packs.check_admin(actor)
    conversion.check_encoding(encoding := encoding.strip())
    found, manifest, usual = files.of_folder(folder), dict[str, str](), ""
    if (folder / "manifest.yaml").is_file() and (folder / "wiki").is_dir():
        manifest, usual = front_matter.values(_text(folder / "manifest.yaml")), "concepts/"
        found = _listed(found, folder)
    named = manifest.get("name") or storable(folder.name)
    name = plain_name(name) or _name_for(named)
    made = _pages(actor, name, found, encoding, usual)
    earlier = packs.visible_to(actor).filter(name=name).first()
    title = manifest.get("title") or (earlier.title if earlier else named)
    update = updates.for_folder(actor, name, earlier, folder, made.texts, made.unread, replace)
    update.paths = made.paths
    _save(actor, name, earlier, title, manifest.get("summary") or (earlier.prose if earlier else ""), update)
    return _report(name, found, made, update)


def import_upload(
    actor: Actor, name: str, title: str, uploads: Iterable[tuple[str, int, IO[bytes]]], replace: bool, encoding: str
) -> Imported:
    """Adds the documents to the pack, or makes it. A file of an earlier upload's name replaces that one's page."""
    packs.check_admin(actor)
    conversion.check_encoding(encoding := encoding.strip())
    made = _pages(actor, name, found := files.of_upload(uploads, encoding), encoding, is_upload=True)
    earlier = packs.visible_to(actor).filter(name=name).first()
    update = updates.for_upload(actor, name, earlier, made.texts, replace)
    update.paths = made.paths
    _save(actor, name, earlier, earlier.title if earlier else title, earlier.prose if earlier else "", update)
    return _report(name, found, made, update)


def remove(actor: Actor, pack: Pack) -> updates.Update:
    """The pages that an import wrote are emptied with it, unless someone has edited them since."""
    actor.require_admin("remove a pack")
    sync.catch_up(actor.project)
    update = updates.for_removal(actor, pack)
    _write(actor, mirrored.next_version(actor.project, pack.key, actor.login, ""), update.new)
    updates.forget(actor.project, pack.name)
    return update


def _name_for(title: str) -> str:
    """A pack's name has only some of ASCII, and a folder's may have none of it."""
    name = "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:40].strip("-")
    return name or f"pack-{hashlib.sha256(title.encode()).hexdigest()[:6]}"


def _text(path: Path) -> str:
    try:
        return conversion.decoded(files.read(path)).text
    except OcxError as error:
        raise OcxError(f"Nothing was imported, because of {path}. {error}") from error


def _listed(found: Files, folder: Path) -> Files:
    """Of a folder in OCC's layout: the pages that its index lists, by their paths in wiki/."""
    table = _text(index) if (index := folder / "wiki/index.md").is_file() else ""
    listed = {posixpath.basename(each).lower() for each in re.findall(r"(?i)[^\s|\[\]()`]+\.md", table)}
    own = Files(left_out=found.left_out, unread={each.removeprefix("wiki/") for each in found.unread})
    own.left_out.pop("manifest.yaml", None)
    for path, read in found.readers.items():
        if not path.startswith("wiki/"):
            own.left_out[path] = "It is not in wiki/, which holds the pages of a folder with manifest.yaml."
        elif path in _OCC_OWN_PAGES:
            own.left_out[path] = "It describes the pack, and is no page of it."
        elif listed and posixpath.basename(path).lower() not in listed:
            own.left_out[path] = "wiki/index.md does not list it."
        else:
            own.readers[path.removeprefix("wiki/")] = read
    return own


def _pages(actor: Actor, name: str, found: Files, encoding: str, usual: str = "", *, is_upload: bool = False) -> _Pages:
    packs.check_name(actor, name)
    packs.check_size(len(found.readers))
    documents, texts = conversion.documents(found, encoding), {}
    paths, earlier = {*documents, *found.unread}, updates.last_paths(actor.project, name, is_upload=is_upload)
    # An upload adds to the earlier ones, while a file that has left its folder frees its name.
    given = {page: path for page, path in earlier.items() if is_upload or path in paths}
    names = pages.names_of(name, paths, usual, given)
    links = pages.Links(names, usual)
    for path, document in documents.items():
        try:
            texts[names[path]] = pages.text_of(path, document.text, links)
        except pages.Empty as error:  # it was read, so its earlier page goes
            found.left_out[path] = str(error)
        except OcxError as error:
            found.fail(path, str(error))
    if not texts:
        raise NothingToImport(found.left_out)
    sync.catch_up(actor.project)
    notes = {path: " ".join(each.notes) for path, each in documents.items() if each.notes and names[path] in texts}
    return _Pages(texts, {names[path] for path in found.unread}, notes, {page: path for path, page in names.items()})


def _save(actor: Actor, name: str, earlier: Pack | None, title: str, summary: str, update: updates.Update) -> None:
    page = packs.version_for(actor, name, title, summary, update.versions)
    before = earlier and (earlier.pages, earlier.title, earlier.prose)
    if update.new or before != (update.versions, title, summary.strip()):
        _write(actor, page, update.new)
    update.record(actor.project)


def _report(name: str, found: Files, made: _Pages, update: updates.Update) -> Imported:
    written, left_out = len(update.new) - len(update.removed), dict(sorted(found.left_out.items()))
    return Imported(
        name, len(update.versions), written, left_out, made.notes, update.kept, update.removed, update.replaced
    )


def _write(actor: Actor, pack: artifacts.WikiPage, new: list[bytes]) -> None:
    """A large pack takes more pushes than one write waits for."""
    try:
        sync.write(actor.project, pack, files=new)
    except Busy:
        unsent = Outgoing.objects.filter(project=actor.project, sender=actor.login)
        while left := unsent.count():
            sync.catch_up(actor.project)
            if unsent.count() >= left:
                raise
