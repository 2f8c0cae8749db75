"""Find a pack, see which of its pages wait for approval, and approve them."""

from dataclasses import dataclass

from django.db.models import QuerySet

from core.accounts.people import Actor
from core.mirror import lookup, sync
from core.mirror import pages as mirrored
from core.mirror.models import WikiVersion
from ocxlib.errors import NotFound, OcxError
from ocxlib.fossil import artifacts
from ocxlib.protocol import pages, post_text
from ocxlib.protocol.constants import BLOCK_BYTES, plain_name
from ocxlib.protocol.schemas import Invalid

from . import markup, texts
from .models import Pack, latest_keys, latest_versions

_LEAST_BYTES_A_PAGE = 80


@dataclass(frozen=True)
class Entry:
    name: str
    approved: WikiVersion | None
    waiting: WikiVersion | None
    """A later version. An empty one would take the page out."""

    @property
    def title(self) -> str:
        if not self.approved:
            return self.name
        text = self.approved.text.replace("\r", "")
        return texts.title_of(text, self.name, markup.form_of_mimetype(self.approved.mimetype))

    @property
    def summary(self) -> str:
        return texts.summary_of(self.approved.text.replace("\r", "")) if self.approved else ""


def visible_to(actor: Actor) -> QuerySet[Pack]:
    return Pack.objects.filter(project=actor.project) if actor.can("j") else Pack.objects.none()


def find(actor: Actor, typed: str) -> Pack:
    name = plain_name(lookup.page_name(typed, after="/packs/")).removeprefix(pages.Pack.prefix)
    actor.note_read(actor.capabilities & {"j"})  # even the error names packs
    if not (found := visible_to(actor).filter(name=name).first()):
        names = ", ".join(visible_to(actor).values_list("name", flat=True)[:20]) or "none"
        raise NotFound(f'There is no pack "{name[:80]}" that you may read. There are: {names}.')
    return found


def entries(pack: Pack) -> list[Entry]:
    names = list(pack.pages)
    approved, latest = pack.approved(names), latest_versions(pack.project, names)
    return [
        Entry(name, approved.get(name), None if latest.get(name) == approved.get(name) else latest.get(name))
        for name in names
    ]


def count_waiting(pack: Pack) -> int:
    approved = pack.pages
    return sum(version != approved[name] for name, (_, version) in latest_keys(pack.project, approved).items())


def check_admin(actor: Actor) -> None:
    actor.require_admin("make a pack, or approve its pages")


def check_name(actor: Actor, name: str) -> None:
    if problem := pages.Pack.name_error(actor.project.name, name):
        raise OcxError(f"The pack cannot be saved: {problem}. Choose another name.")


def check_size(count: int) -> None:
    """Before the work of an import: the pack's page must hold a hash for each."""
    if count * _LEAST_BYTES_A_PAGE > BLOCK_BYTES:
        raise _too_many(count)


def _too_many(count: int) -> OcxError:
    return OcxError(f"{count:,} pages are too many for one pack. Split it into packs of 1,000.")


def version_for(actor: Actor, name: str, title: str, summary: str, versions: dict[str, str]) -> artifacts.WikiPage:
    """The pack's next page, which approves exactly these versions."""
    check_admin(actor)
    check_name(actor, name)
    try:
        settings = pages.Pack.read({"title": title.strip() or None, "pages": versions})
    except Invalid as error:
        raise OcxError(f"The pack cannot be saved: {error}. Correct it.") from error
    if len(post_text.block(settings.kind, settings.fields()).encode()) > BLOCK_BYTES:
        raise _too_many(len(versions))
    text = post_text.page(settings, post_text.as_prose(summary)[0])
    return mirrored.next_version(actor.project, pages.Pack.prefix + name, actor.login, text)


def approve(actor: Actor, pack: Pack, base: str, version: str) -> None:
    """The one version that the admin was shown, whatever has come since."""
    check_admin(actor)
    found = lookup.by_prefix(WikiVersion.objects.filter(project=actor.project), "artifact__hash", version, "version")
    if base != pack.version or found.name not in pack.pages:
        raise OcxError("The pack has changed since you opened it, so nothing was approved. Look at it again.")
    versions = pack.pages | {found.name: found.artifact.hash}
    if not found.text.strip():
        del versions[found.name]
    sync.write(actor.project, version_for(actor, pack.name, pack.title, pack.prose, versions))
