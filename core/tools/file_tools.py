"""The tools that read the wiki and the code."""

import re
from datetime import datetime
from typing import Annotated
from urllib.parse import SplitResult, parse_qsl, unquote

from django.db.models import Exists, OuterRef, QuerySet

from core.accounts.people import Actor
from core.mirror import lookup, pages
from core.mirror.handlers import handlers
from core.mirror.models import Project, WikiVersion
from ocxlib.diffs import files as diffs
from ocxlib.errors import NotFound, OcxError
from ocxlib.fossil import checkins
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import default_branch
from ocxlib.protocol.strict_json import storable
from ocxlib.tools import toolkit
from ocxlib.tools.toolkit import CHARACTERS, Characters, More, Offset, Record, about

from .registry import tool

Checkout = Annotated[str, about("A branch, a tag, a check-in or a run. By default the main branch.")]
_LARGEST_FILE = 20 << 20
_ENTRIES = 200


class WikiPage(Record):
    name: str | None = None
    version: str | None = None
    sender: str | None = None
    at: datetime | None = None
    in_force: bool | None = about("For a page that configures OCX: whether this version is the one used.", default=None)
    text: str | None = None
    pages: list[str] = about("If none was named: their names.", default=[])
    more: More = None


class FileOrFolder(Record):
    checkin: str
    path: str
    size: int | None = about("A file's, in bytes.", default=None)
    text: str | None = about("A file's content, unless it is binary.", default=None)
    entries: list[str] = about("A folder's. Those that are folders end with a slash.", default=[])
    more: More = None


class Diff(Record):
    old: str | None
    new: str
    files: int = about("How many differ.")
    text: str = about("A unified diff.")
    more: More


@tool(positional=("page",))
def read_wiki(
    actor: Actor,
    page: Annotated[str, about("Its name, or one version's id. Leave it out for a list of pages.")] = "",
    offset: Offset = 0,
    characters: Characters = CHARACTERS,
) -> WikiPage:
    """Read a wiki page as Fossil shows it."""
    actor.require("j")
    if not page.strip():
        shown = _page_names(actor.project)
        names, more = toolkit.rows_of(shown, shown.count(), offset, "pages", _ENTRIES)
        return WikiPage(pages=names, more=more)
    version = lookup.wiki_version(actor.project, page)
    text, more = toolkit.part_of(version.text, offset, characters)
    artifact, trusted = version.artifact, version == pages.active(actor.project, version.key) if version.key else None
    about_it = {"version": artifact.hash, "sender": artifact.sender, "at": artifact.receipt.at, "in_force": trusted}
    return WikiPage.model_validate({"name": version.name, "text": text, "more": more, **about_it})


def _page_names(project: Project) -> QuerySet[WikiVersion, str]:
    """A page whose latest version is empty is deleted."""
    versions = WikiVersion.objects.filter(project=project)
    later = versions.filter(name=OuterRef("name"), artifact__claimed_date__gt=OuterRef("artifact__claimed_date"))
    deleted = versions.filter(~Exists(later), text="").values_list("name", flat=True)
    return versions.exclude(name__in=list(deleted)).order_by("name").values_list("name", flat=True).distinct()


@tool(positional=("path",))
def read_file(
    actor: Actor,
    path: Annotated[str, about("A file or a folder. By default the top folder.")] = "",
    checkout: Checkout = "",
    offset: Offset = 0,
    characters: Characters = CHARACTERS,
) -> FileOrFolder:
    """Read a file, or list a folder, at a check-in."""
    actor.require("o")
    if url := lookup.as_url(path):
        path, at = _file_in(url)
        checkout = checkout or at
    path = toolkit.inner_path(path)
    with actor.project.open() as repository:
        checkin = _resolved(actor, repository, checkout)
        files = {file.path: file for file in checkins.files(repository, checkin)}
        if file := next(filter(None, map(files.get, (path, *lookup.lookalikes(path)))), None):
            path = file.path
            size = checkins.sizes(repository, [file])[file.hash]
            content = repository.read(file.hash) if size <= _LARGEST_FILE else b"\0"
            if b"\0" in content:
                return FileOrFolder(
                    checkin=checkin, path=path, size=size, more="It is binary or huge. Fetch it from Fossil."
                )
            whole = content.decode(errors="replace")
            text, more = toolkit.part_of(whole, offset, characters)
            if whole.encode() != content:
                more = f"It is not UTF-8, so U+FFFD stands for some of its bytes. {more or ''}".strip()
            return FileOrFolder(checkin=checkin, path=path, size=size, text=text, more=more)
    prefix = path and f"{path}/"
    inside = sorted(
        {"".join(name.removeprefix(prefix).partition("/")[:2]) for name in files if name.startswith(prefix)}
    )
    if path and not inside:
        alike = [name for name in files if name.lower().rpartition("/")[2] == path.lower().rpartition("/")[2]]
        hint = f"Did you mean {alike[0]}?" if alike else "Call read_file with no path to list the top folder."
        raise NotFound(f"Check-in {checkin[:10]} has no file or folder {path[:200]}. {hint}")
    entries, more = toolkit.rows_of(inside, len(inside), offset, "entries", _ENTRIES)
    return FileOrFolder(checkin=checkin, path=path, entries=entries, more=more)


@tool(positional=("checkout",))
def read_diff(
    actor: Actor,
    checkout: Checkout = "",
    against: Annotated[
        str, about("What to compare it with. By default a branch's merge base, or else the parent.")
    ] = "",
    for_merge: Annotated[bool, about("Show what merging this branch would bring, in place of `against`.")] = False,
    path: Annotated[str, about("Only this file or folder.")] = "",
    offset: Offset = 0,
    characters: Characters = CHARACTERS,
) -> Diff:
    """Read what a branch or a check-in changed, or how two differ."""
    actor.require("o")
    if url := lookup.as_url(checkout):
        against = against or storable(dict(parse_qsl(url.query)).get("from", ""))
    with actor.project.open() as repository:
        new = _resolved(actor, repository, checkout)
        old = _resolved(actor, repository, against) if against.strip() else checkins.parent(repository, new)
        if for_merge and against.strip():
            raise OcxError('Give "against" or "for_merge", and not both.')
        if not against.strip() and (base := _merge_base(actor, repository, checkout, new, always=for_merge)):
            old, for_merge = base, True
        old = old and _resolved(actor, repository, old)  # a parent may be private, or shunned
        changes = diffs.between(repository, old, new, under=toolkit.inner_path(path))
        texts, length = [], 0
        for change in changes:
            if 0 <= offset < length - characters:  # the part that was asked for is whole
                break
            change.load(repository)
            texts.append(change.unified(with_binary=change.path == toolkit.inner_path(path)))
            length += len(texts[-1])
    text, more = toolkit.part_of("".join(texts), offset, characters)
    if len(texts) < len(changes):
        more = f"There is more: call again with offset {offset + len(text)}."
    if for_merge:
        more = f"This is what check-in {new[:10]} would bring. {more or ''}".strip()
    return Diff(old=old, new=new, files=len(changes), text=text, more=more)


def _merge_base(actor: Actor, repository: Repository, checkout: str, tip: str, *, always: bool) -> str | None:
    """For a branch that is named as such, what its change's page compares it with."""
    branch = checkins.branch_of(repository, tip)
    is_named = branch.casefold() in (lookup.checkout(checkout).casefold(), default_branch(lookup.hash_in(checkout)))
    if not (always or is_named):
        return None
    if proposed := handlers().base_of_change(actor.project, branch, tip):
        return str(proposed)
    base = checkins.common_ancestor(repository, checkins.merge_target(repository, tip)[1], tip)
    return base if always or base != tip else None


def _file_in(url: SplitResult) -> tuple[str, str]:
    """The path and the checkout in one of Fossil's addresses."""
    query = {key: storable(value) for key, value in parse_qsl(url.query)}
    if found := re.search(r"/doc/([^/]+)/(.*)", storable(unquote(url.path))):
        return found[2], "" if found[1] in ("tip", "ckout") else found[1]
    if found := re.search(r"/(?:file|finfo|dir|tree)(?:/(.*))?$", storable(unquote(url.path))):
        checkout = query.get("ci", "")
        return query.get("name") or query.get("fn") or found[1] or "", "" if checkout == "tip" else checkout
    raise NotFound("That address names no path. Give the file's path, and its check-in as the checkout.")


def _resolved(actor: Actor, repository: Repository, checkout: str) -> str:
    """A run's id stands for its branch."""
    try:
        checkin = checkins.resolve(repository, lookup.checkout(checkout))
    except OcxError as error:
        if not (checkin := checkins.tip(repository, default_branch(lookup.hash_in(checkout)))):
            raise NotFound(str(error)) from error
    actor.check_not_hidden(checkin)
    return checkin
