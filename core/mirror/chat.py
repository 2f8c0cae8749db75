"""Mirror Fossil's chat, which is a table and no artifact."""

from datetime import UTC, datetime

from ocxlib.fossil.repository import Repository
from ocxlib.protocol.strict_json import storable

from . import transactions
from .models import ChatMessage, Project


def copy(project: Project, repository: Repository) -> None:
    with repository.snapshot():
        if repository.has_table("chat"):
            _copy(project, repository)


def _copy(project: Project, repository: Repository) -> None:
    new = repository.query(
        """SELECT msgid, (mtime - 2440587.5) * 86400, coalesce(xfrom, ''), coalesce(xmsg, ''), coalesce(fname, '')
           FROM chat WHERE msgid > ? AND mdel IS NULL""",
        project.chat_cursor,
    )
    count, last = repository.query("SELECT count(*) FILTER (WHERE mdel IS NULL), max(msgid) FROM chat")[0]
    mirrored = ChatMessage.objects.filter(project=project)
    if not new and count == mirrored.count():
        return
    with transactions.of(project, mirroring=True):
        ChatMessage.objects.bulk_create(
            ChatMessage(
                project=project,
                number=number,
                at=datetime.fromtimestamp(round(at), UTC),
                sender=storable(sender),
                text=storable(text),
                filename=storable(filename),
            )
            for number, at, sender, text, filename in new
        )
        # Both deleted and expired messages are simply gone.
        left = {number for (number,) in repository.query("SELECT msgid FROM chat")}
        mirrored.filter(number__in=set(mirrored.values_list("number", flat=True)) - left).delete()
        project.chat_cursor = max(project.chat_cursor, last or 0)
        project.save(update_fields=["chat_cursor"])
