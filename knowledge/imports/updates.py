"""Decide what an import does to each page of a pack, so that it overwrites no one's work."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from core.accounts.people import Actor
from core.mirror import pages as mirrored
from core.mirror.models import Project, WikiVersion
from knowledge.models import Pack, latest_versions
from ocxlib.errors import OcxError
from ocxlib.fossil import administration, artifacts, cards

_FOLDER, _UPLOADS = "ocx-pack-import/", "ocx-pack-upload/"
"""Before a pack's name: the settings that record what was imported."""


@dataclass
class Update:
    setting: str
    folder: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    """What the pack is to approve."""
    imported: dict[str, str] = field(default_factory=dict)
    """The version of each page that has its file's text."""
    paths: dict[str, str] = field(default_factory=dict)
    """The file of each page."""
    new: list[bytes] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Edited in the wiki, while their files are as they were."""
    removed: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)

    def record(self, project: Project) -> None:
        """As a setting of the repository, which a backup holds and a rebuild leaves alone."""
        with project.open() as repository:
            known = json.loads(repository.setting(self.setting) or "{}").get("paths", {}) | self.paths
            paths = {page: path for page, path in known.items() if page in self.imported}
            value = json.dumps({"folder": self.folder, "pages": self.imported, "paths": paths})
            administration.set_setting(repository, self.setting, value)


def forget(project: Project, pack: str) -> None:
    for prefix in (_FOLDER, _UPLOADS):
        Update(prefix + pack).record(project)


def last_paths(project: Project, pack: str, *, is_upload: bool) -> dict[str, str]:
    """The file of each page that was imported."""
    with project.open() as repository:
        record = json.loads(repository.setting((_UPLOADS if is_upload else _FOLDER) + pack) or "{}")
    return dict(record.get("paths", {}))


def _last_import(project: Project, prefix: str, pack: str) -> tuple[str, dict[str, WikiVersion]]:
    """Its folder and its pages. With no record at all, they are those that came in one push with the pack's own."""
    with project.open() as repository:
        records = {each: json.loads(repository.setting(each + pack) or "{}") for each in (_FOLDER, _UPLOADS)}
    versions = WikiVersion.objects.filter(project=project, name__startswith=f"kb/{pack}/").select_related("artifact")
    if any(records.values()) or prefix == _UPLOADS:
        versions = versions.filter(artifact__hash__in=records[prefix].get("pages", {}).values())
    else:
        receipts = (
            mirrored.versions(project, Pack.schema.prefix + pack).filter(trusted=True).values("artifact__receipt")
        )
        versions = versions.filter(artifact__receipt__in=receipts)
    return records[prefix].get("folder", ""), {each.name: each for each in versions.order_by("artifact__position")}


def _check_folder(pack: Pack, folder: Path, texts: dict[str, str], before: str, base: dict[str, WikiVersion]) -> None:
    advice = "Choose another name with --name, or replace its pages with --replace."
    if before and before != str(folder):
        raise OcxError(f"The pack {pack.name} was imported from {before}, so nothing was imported. {advice}")
    is_alike = 2 * len(pack.pages.keys() & texts.keys()) > len(pack.pages)
    if not before and not (is_alike and any(texts.get(name) == version.text for name, version in base.items())):
        raise OcxError(f"The pack {pack.name} exists, and was not imported from this folder. {advice}")


def for_folder(
    actor: Actor, name: str, pack: Pack | None, folder: Path, texts: dict[str, str], unread: set[str], replace: bool
) -> Update:
    """`texts` are the folder's, by page. With `replace` the pack becomes exactly those, and the `unread` ones."""
    before, base = _last_import(actor.project, _FOLDER, name)
    if pack and not replace:
        _check_folder(pack, folder, texts, before, base)
    folders = tuple(each for each in unread if each.endswith("/"))
    staying = {page for page in base.keys() - texts.keys() if page in unread or page.startswith(folders)}
    update = Update(_FOLDER + name, str(folder), imported={page: base.pop(page).artifact.hash for page in staying})
    approved = pack.pages if pack else {}
    added = set() if replace else approved.keys() - texts.keys() - base.keys()  # by an admin
    update.versions = {page: each for page, each in approved.items() if page in added or page in staying}
    advice = "Carry what you want to keep into the files, then import with --replace."
    return _with_pages(update, actor, pack, texts, base, "" if replace else advice)


def for_upload(actor: Actor, name: str, pack: Pack | None, texts: dict[str, str], replace: bool) -> Update:
    """The pack's other pages stay, also with `replace`."""
    _, base = _last_import(actor.project, _UPLOADS, name)
    others = {page: base.pop(page).artifact.hash for page in base.keys() - texts.keys()}
    update = Update(_UPLOADS + name, imported=others, versions=pack.pages if pack else {})
    advice = 'Rename those files, or tick "Overwrite pages" and upload them again.'
    return _with_pages(update, actor, pack, texts, base, "" if replace else advice)


def for_removal(actor: Actor, pack: Pack) -> Update:
    """It empties the pages that are as they were imported, so that none is searched as a page of the wiki."""
    imported = [
        each for prefix in (_FOLDER, _UPLOADS) for each in _last_import(actor.project, prefix, pack.name)[1].values()
    ]
    shared = {page for other in Pack.objects.filter(project=actor.project).exclude(pk=pack.pk) for page in other.pages}
    latest = latest_versions(actor.project, ({each.name for each in imported} & pack.pages.keys()) - shared)
    texts, update = {(each.name, each.text) for each in imported}, Update(_FOLDER + pack.name)
    for page, now in sorted(latest.items()):
        if (page, now.text) in texts:
            update.new.append(_next_version(actor, page, "", now))
            update.removed.append(page)
        elif now.text:
            update.kept.append(page)
    return update


def _next_version(actor: Actor, page: str, text: str, now: WikiVersion | None) -> bytes:
    date, previous = (now.next_date(), now.artifact.hash) if now else (artifacts.next_date(), "")
    return artifacts.WikiPage(date=date, user=actor.login, name=page, text=text, previous=previous).encode()


def _with_pages(
    update: Update, actor: Actor, pack: Pack | None, texts: dict[str, str], base: dict[str, WikiVersion], advice: str
) -> Update:
    """`base` is what was last imported, and goes if it is not in `texts`. With no `advice`, it overwrites edits."""
    approved, latest = pack.pages if pack else {}, latest_versions(actor.project, texts.keys() | base.keys())
    conflicts = []
    for page in [*texts, *sorted(base.keys() - texts.keys())]:
        text, old, now = texts.get(page, ""), base.get(page), latest.get(page)
        if text and pack and old and old.text == text and advice:
            update.imported[page] = old.artifact.hash
            update.versions |= {page: approved[page]} if page in approved else {}
            update.kept += [page] * (now != old or approved.get(page) != old.artifact.hash)
            continue
        if (now.text if now else "") == text:
            version = now.artifact.hash if now else ""
        else:
            conflicts += [page] * bool(now and now != old and now.text.strip())
            update.new.append(_next_version(actor, page, text, now))
            update.removed += [page] * (not text)
            update.replaced += [page] * bool(text and now and now.text)
            version = cards.name_of(update.new[-1])
        if text:
            update.versions[page] = update.imported[page] = version
    if conflicts and advice:
        raise OcxError(
            f"Nothing was imported, since that would overwrite what was written in the wiki: {', '.join(conflicts)}. "
            + advice
        )
    return update
