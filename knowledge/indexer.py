"""Which of the mirror's rows are searched, and as what."""

from contextlib import suppress

from django.db.models import QuerySet

from core.mirror import pages as mirrored
from core.mirror.conversation import Topic
from core.mirror.models import Artifact, Post, Project, Thread, Ticket, TicketChange, WikiVersion
from ocxlib.protocol import message_finder, pages
from ocxlib.protocol.constants import AGENT_PREFIX, POST_BYTES
from ocxlib.protocol.schemas import Invalid

from . import documents, file_index, markup, texts
from .documents import CUT, Document
from .index import Db
from .index_sync import Progress, Section
from .models import Pack, latest_versions

_WORDS_OF_A_REQUEST = 12


def text_of(row: WikiVersion | Post | TicketChange) -> str:
    """What is searched and quoted: no message, and no page's settings."""
    description = row.fields.get("comment") if isinstance(row, TicketChange) else None
    return "\n\n".join(_prose(each) for each in dict.fromkeys([row.text, description or row.text]))


def _prose(whole: str) -> str:
    text = whole[:POST_BYTES]
    prose = message_finder.prose(text) if message_finder.worth_searching(text) else message_finder.normalized(text)
    return prose + CUT * (len(whole) > POST_BYTES)


def _add_batch(db: Db, project: Project, artifacts: QuerySet[Artifact]) -> None:
    _pages(db, project, list(WikiVersion.objects.filter(artifact__in=artifacts)))
    _posts(db, project, list(Post.objects.filter(artifact__in=artifacts).select_related("artifact")))
    changes = TicketChange.objects.filter(artifact__in=artifacts).select_related("artifact")
    for uuid in {change.ticket for change in changes if change.fields or _is_searchable(change)}:
        documents.replace(db, f"ticket/{uuid}", _ticket(project, uuid))
    if artifacts.filter(kind__in=("checkin", "control")).exists():
        file_index.mark_due(db)


def _page(version: WikiVersion, pack: str = "") -> Document:
    text, name, form = text_of(version), version.artifact.hash, markup.form_of_mimetype(version.mimetype)
    title = texts.title_of(text, version.name, form)
    return Document("wiki", version.name, title, name, f"/info/{name}", text, pack, form=form)


def _pages(db: Db, project: Project, arrived: list[WikiVersion]) -> None:
    """A page in a pack is found as it was approved, and any other as Fossil shows it."""
    if not arrived:
        return
    packs, names = {pack.key: pack for pack in Pack.objects.filter(project=project)}, {each.name for each in arrived}
    for version in (each for each in arrived if each.trusted and each.key.startswith(pages.Pack.prefix)):
        trusted = mirrored.versions(project, version.key).filter(trusted=True)
        for each in trusted.filter(artifact__position__lte=version.artifact.position)[:2]:  # and the one before it
            with suppress(Invalid):
                names |= pages.Pack.from_text(each.text).pages.keys()
        names |= documents.versions(db, f"{version.key}\n").keys()
    changed = {each.key for each in arrived} | {key for key, pack in packs.items() if names & pack.pages.keys()}
    for key in (key for key in changed if key.startswith(pages.Pack.prefix)):
        wanted, indexed = packs[key].pages if key in packs else {}, documents.versions(db, f"{key}\n")
        due = [name for name in wanted.keys() | indexed.keys() if wanted.get(name) != indexed.get(name)]
        approved = packs[key].approved(due) if key in packs else {}
        for name in due:
            documents.replace(
                db, f"{key}\n{name}", [_page(approved[name], packs[key].name)] if name in approved else []
            )
    latest = latest_versions(project, names - {name for pack in packs.values() for name in pack.pages})
    for name in names:
        is_shown = name in latest and latest[name].text.strip()
        documents.replace(db, f"wiki/{name}", [_page(latest[name])] if is_shown else [])


def _is_searchable(row: Post | TicketChange) -> bool:
    """By a person or an agent, and more than the sentence before a request."""
    if not row.text.strip() or (row.artifact.own and not row.artifact.sender.startswith(AGENT_PREFIX)):
        return False
    is_message = message_finder.worth_searching(row.text) and isinstance(
        message_finder.find(row.text), message_finder.Message
    )
    return not is_message or len(text_of(row).split()) > _WORDS_OF_A_REQUEST


def _posts(db: Db, project: Project, arrived: list[Post]) -> None:
    threads = {post.thread for post in arrived}
    titles = dict(Thread.objects.filter(project=project, root__in=threads).values_list("root", "title"))
    posts = Post.objects.filter(project=project).select_related("artifact")
    retitled = posts.filter(thread__in={post.thread for post in arrived if post.previous and post.title})
    latest = {post.artifact.hash: post for post in (*arrived, *retitled) if not post.previous}
    # An edit can arrive before the post that it replaces.
    for thread in set(posts.filter(thread__in=threads).exclude(previous="").values_list("thread", flat=True)):
        latest |= Topic(thread, on_ticket=False).last_edits(project)
    for first, post in latest.items():
        version, title = post.artifact.hash, titles.get(post.thread, "")[:200]
        facts = "post", first, title, version, f"/forumpost/{version}"
        form = markup.form_of_mimetype(post.mimetype)
        shown = Document(*facts, text_of(post), is_titled=first == post.thread, thread=post.thread, form=form)
        documents.replace(db, f"post/{first}", [shown] * _is_searchable(post))


def _ticket(project: Project, uuid: str) -> list[Document]:
    ticket = Ticket.objects.filter(project=project, uuid=uuid).first()
    changes = TicketChange.objects.filter(project=project, ticket=uuid).select_related("artifact")
    rows = list(changes.order_by("artifact__position"))
    for row in [row for row in rows if "comment" in row.fields][:-1]:  # its description was replaced
        row.text = "" if row.fields.pop("comment") == row.text else row.text
    said = [row for row in rows if _is_searchable(row)]
    title, path = ticket.title[:200] if ticket else "", f"/tktview/{uuid}"
    return [
        Document(
            "ticket",
            uuid,
            title,
            row.artifact.hash,
            path,
            text_of(row) if said else "",
            is_titled=not number,
            thread=uuid,
            form=markup.form_of_mimetype(row.mimetype),
        )
        for number, row in enumerate(said or rows[:1])
    ]


def _finish(db: Db, project: Project) -> Progress:
    if (progress := file_index.update(db, project)) != Progress.BEHIND:
        documents.compact(db)
    return progress


SECTION = Section("documents", documents.TABLES, _add_batch, _finish, setting="main-branch")
