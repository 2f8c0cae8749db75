"""Find a row by what a person has at hand: its hash, the start of it, or the address of its page."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import TypeVar
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from django.conf import settings
from django.db.models import Model, Q, QuerySet

from ocxlib.errors import NotFound, OcxError
from ocxlib.fossil import git_ids
from ocxlib.protocol.constants import plain_name
from ocxlib.protocol.strict_json import storable

from .conversation import Topic
from .models import Artifact, Attachment, Post, Project, Technote, Ticket, TicketChange, WikiVersion

Row = TypeVar("Row", bound=Model)

RIGHTS = {"post": "2", "ticket_change": "r", "wiki": "j", "technote": "j", "checkin": "o", "control": "o"}
"""The capability that reads each kind of artifact. An attachment goes by its target."""
_PREFIX = re.compile(r"[0-9a-f]{4,64}")


def as_url(typed: str) -> SplitResult | None:
    text = typed.strip().strip("<>")
    try:
        return urlsplit(text) if re.match(r"https?://", text, re.IGNORECASE) else None
    except ValueError:
        return None


def _named_in(url: SplitResult) -> list[str]:
    """What an address may name, the likeliest first."""
    query = [value for key, value in parse_qsl(url.query) if key in ("name", "fpid", "id", "ci", "r", "c", "to")]
    return [storable(each) for each in (*query, *map(unquote, reversed(url.path.split("/")))) if each]


def hash_in(typed: str) -> str:
    """Nothing if there is none."""
    url = as_url(typed) or as_url(f"http://host{typed.strip()}" if typed.strip().startswith("/") else "")
    candidates = _named_in(url) if url else [typed.strip().strip("[]<>`#")]
    return next((each.lower() for each in candidates if _PREFIX.fullmatch(each.lower())), "")


def checkout(typed: str) -> str:
    """A branch, a tag or a hash, from that or from the address of its page."""
    url = as_url(typed)
    return (next(iter(_named_in(url)), typed) if url else typed.strip())[:201]


def beginning(field: str, prefix: str) -> Q:
    return Q(**{f"{field}__gte": prefix, f"{field}__lt": prefix + "g"})


def _prefix(typed: str, what: str) -> str:
    if prefix := hash_in(typed):
        return prefix
    raise NotFound(
        f'"{typed.strip()[:80]}" names no {what}. Give its id, four or more of its first digits, or its URL.'
    )


def _only(found: list[Row], prefix: str, what: str) -> Row:
    if len(found) > 1:
        raise NotFound(f"More than one {what} begins with {prefix}. Give more digits.")
    if not found:
        raise NotFound(f"No {what} that you may see begins with {prefix}. Check the id and the project.")
    return found[0]


def by_prefix(
    rows: QuerySet[Row], field: str, typed: str, what: str, stored_after: str = "", *, or_field: str = ""
) -> Row:
    """`stored_after` is what the field holds before the hash. `or_field` holds another id of the same row."""
    prefix = _prefix(typed, what)
    matches = beginning(field, stored_after + prefix) | (beginning(or_field, prefix) if or_field else Q())
    return _only(list(rows.filter(matches)[:2]), prefix, what)


def readable_attachments(project: Project, capabilities: Collection[str]) -> QuerySet[Attachment]:
    rows = Attachment.objects.filter(project=project)
    targets = (("r", Ticket, "uuid"), ("j", Technote, "uuid"), ("j", WikiVersion, "name"))
    allowed = [
        Q(target__in=model.objects.filter(project=project).values(key))
        for capability, model, key in targets
        if capability in capabilities
    ]
    return rows.filter(Q(*allowed, _connector=Q.OR)) if allowed else rows.none()


def readable_artifacts(project: Project, capabilities: Collection[str], login: str) -> QuerySet[Artifact]:
    kinds = [kind for kind, capability in RIGHTS.items() if capability in capabilities]
    readable = Q(kind__in=kinds) | Q(sender=login) | Q(pk__in=readable_attachments(project, capabilities).values("pk"))
    return Artifact.objects.filter(readable, project=project, shunned=False).select_related("receipt")


def topic(project: Project, typed: str, capabilities: Collection[str]) -> tuple[Topic, str]:
    """The thread or ticket, and the post to reply to. Where the caller may not read, only a whole id finds it."""
    what = "thread, post or ticket"
    prefix = _prefix(typed, what)
    found: list[Post | TicketChange | Ticket] = []
    named = Artifact.objects.filter(beginning("hash", prefix), project=project)
    if "2" in capabilities or len(prefix) in (40, 64):
        found += Post.objects.filter(artifact__in=named).select_related("artifact")[:2]
    if "r" in capabilities or len(prefix) in (40, 64):
        found += TicketChange.objects.filter(artifact__in=named)[:2]
        found += Ticket.objects.filter(beginning("uuid", prefix), project=project)[:2]
    row = _only(found, prefix, what)
    if isinstance(row, Post):
        return Topic(row.thread, on_ticket=False), row.artifact.hash
    return Topic(row.uuid if isinstance(row, Ticket) else row.ticket, on_ticket=True), ""


def page_name(typed: str, after: str = "/wiki/") -> str:
    """A page's name, from that or from its address. `after` is what comes before the name in the address's path."""
    if not (url := as_url(typed)):
        return typed.strip()
    name = dict(parse_qsl(url.query)).get("name")
    in_path = (url.path.partition(each)[2] for each in (after, "/wiki/"))
    return storable(name or unquote(next(filter(None, in_path), "")).strip("/")) or typed.strip()


def lookalikes(name: str) -> list[str]:
    """A file from macOS has its accents apart from their letters, and a keyboard gives them joined."""
    return [unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]


def wiki_version(project: Project, typed: str) -> WikiVersion:
    """By a version's id, or the one of that name that Fossil shows."""
    versions = WikiVersion.objects.filter(project=project).select_related("artifact__receipt")
    name, newest = page_name(typed)[:200], versions.order_by("-artifact__claimed_date")
    found = (
        newest.filter(name=name).first()
        or newest.filter(name__in=lookalikes(name)).first()
        or newest.filter(name__iexact=name).first()
    )
    if not found and not hash_in(typed):
        raise NotFound(f'There is no wiki page "{name[:100]}". Call read_wiki with no page to list them.')
    return found or by_prefix(versions, "artifact__hash", typed, "wiki page or version")


def app_in(typed: str) -> tuple[str, str]:
    """The app and its project, if this is the address at which an app is served."""
    url = as_url(typed)
    found = url and re.fullmatch(rf"([\w-]+?)--([\w-]+)\.{re.escape(settings.APPS_DOMAIN)}", url.hostname or "")
    return (found[1], found[2]) if found else ("", "")


def project_in(typed: str) -> str:
    """The project that an address in Fossil or in the dashboard belongs to, or nothing."""
    if not (url := as_url(typed)):
        return ""
    if found := re.match(r"/projects/([\w-]+)/", url.path):
        return found[1]
    if project := app_in(typed)[1]:
        return project
    tops = {urlsplit(project.url): project.name for project in Project.attached()}
    fitting = [top for top in tops if top.path and url.path.startswith(f"{top.path}/")]
    exact = [top for top in tops if top.netloc == url.netloc and url.path.startswith(f"{top.path}/")]
    return next((tops[top] for top in sorted(exact or fitting, key=lambda top: -len(top.path))), "")


def one_project(names: Iterable[str], ids: Iterable[str]) -> str:
    """An id that is an address names its project too. What has the same name in another must not take its place."""
    found = sorted({*map(plain_name, names), *map(project_in, ids)} - {""})
    if len(found) > 1:
        raise OcxError(f"The arguments name the projects {' and '.join(each[:80] for each in found)}. Keep to one.")
    return next(iter(found), "")


def checkin_in(project: Project, typed: str) -> str:
    """Fossil's hash, or its start, from that, an address or git's id."""
    prefix = hash_in(typed)
    with project.open() as repository:
        found = git_ids.checkins_beginning(repository, prefix)
    return found.pop() if len(found) == 1 else prefix
