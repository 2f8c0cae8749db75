"""Decide what an import does to each page of a pack, so that it overwrites no one's work."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from core.accounts.people import Actor
from core.mirror import pages as mirrored
from core.mirror.models import Project, WikiVersion
from ocxlib.errors import OcxError
from ocxlib.fossil import administration, artifacts, cards

from .models import Pack, latest_versions

_SETTING = "ocx-pack-import/"


@dataclass
class Update:
    versions: dict[str, str] = field(default_factory=dict)
    """What the pack is to approve."""
    imported: dict[str, str] = field(default_factory=dict)
    """The version of each page that has its file's text."""
    new: list[bytes] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Edited in the wiki, while their files are as they were."""
    removed: list[str] = field(default_factory=list)


def record(project: Project, pack: str, folder: Path, update: Update) -> None:
    """As a setting of the repository, which a backup holds and a rebuild leaves alone."""
    with project.open() as repository:
        value = json.dumps({"folder": str(folder), "pages": update.imported})
        administration.set_setting(repository, _SETTING + pack, value)


def _last_import(project: Project, pack: str) -> tuple[str, dict[str, WikiVersion]]:
    """Its folder and its pages. With no record, the pages are those that came in one push with the pack's own."""
    with project.open() as repository:
        recorded = json.loads(repository.setting(_SETTING + pack) or "{}")
    versions = WikiVersion.objects.filter(project=project, name__startswith=f"kb/{pack}/").select_related("artifact")
    if recorded:
        versions = versions.filter(artifact__hash__in=recorded["pages"].values())
    else:
        receipts = (
            mirrored.versions(project, Pack.schema.prefix + pack).filter(trusted=True).values("artifact__receipt")
        )
        versions = versions.filter(artifact__receipt__in=receipts)
    return recorded.get("folder", ""), {each.name: each for each in versions.order_by("artifact__position")}


def _check_folder(pack: Pack, folder: Path, texts: dict[str, str], before: str, base: dict[str, WikiVersion]) -> None:
    advice = "Choose another name with --name, or replace its pages with --replace."
    if before and before != str(folder):
        raise OcxError(f"The pack {pack.name} was imported from {before}, so nothing was imported. {advice}")
    is_alike = 2 * len(pack.pages.keys() & texts.keys()) > len(pack.pages)
    if not before and not (is_alike and any(texts.get(name) == version.text for name, version in base.items())):
        raise OcxError(f"The pack {pack.name} exists, and was not imported from this folder. {advice}")


def plan(actor: Actor, name: str, pack: Pack | None, folder: Path, texts: dict[str, str], replace: bool) -> Update:
    """`texts` are the folder's, by page. With `replace` the pack becomes exactly those."""
    before, base = _last_import(actor.project, name)
    if pack and not replace:
        _check_folder(pack, folder, texts, before, base)
    approved, latest = pack.pages if pack else {}, latest_versions(actor.project, texts.keys() | base.keys())
    update, conflicts = Update(), []
    if not replace:  # pages that an admin has added
        update.versions = {page: each for page, each in approved.items() if page not in texts and page not in base}
    for page in [*texts, *sorted(base.keys() - texts.keys())]:
        text, old, now = texts.get(page, ""), base.get(page), latest.get(page)
        if text and pack and old and old.text == text and not replace:
            update.imported[page] = old.artifact.hash
            update.versions |= {page: approved[page]} if page in approved else {}
            update.kept += [page] * (now != old or approved.get(page) != old.artifact.hash)
            continue
        if (now.text if now else "") == text:
            version = now.artifact.hash if now else ""
        else:
            conflicts += [page] * bool(now and now != old and now.text.strip())
            date, previous = (now.next_date(), now.artifact.hash) if now else (artifacts.next_date(), "")
            made = artifacts.WikiPage(date=date, user=actor.login, name=page, text=text, previous=previous).encode()
            update.new.append(made)
            update.removed += [page] * (not text)
            version = cards.name_of(made)
        if text:
            update.versions[page] = update.imported[page] = version
    if conflicts and not replace:
        raise OcxError(
            f"Nothing was imported, since that would overwrite what was written in the wiki: {', '.join(conflicts)}. "
            "Carry what you want to keep into the files, then import with --replace."
        )
    return update
