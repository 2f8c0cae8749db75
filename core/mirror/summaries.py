"""Rows that follow from several artifacts: threads, tickets, and check-ins' branches and tags."""

from collections.abc import Iterable
from itertools import groupby, islice

from ocxlib.fossil import checkins
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.strict_json import storable

from . import bulk, hot_queries
from .handlers import handlers
from .models import Checkin, Mirrored, Post, Project, Tag, Thread, Ticket, TicketChange


def refresh(project: Project, repository: Repository, changed: Iterable[Mirrored]) -> None:
    """`changed` are rows that have just been added or deleted."""
    roots, tickets, retagged = set(), set(), set()
    for row in changed:
        if isinstance(row, Post) and not row.parent:
            roots.add(row.thread)
        elif isinstance(row, TicketChange) and row.fields:
            tickets.add(row.ticket)
        elif isinstance(row, Checkin):
            retagged.add(row.artifact.hash)
        elif isinstance(row, Tag):
            retagged.add(row.target)
    if roots:
        _threads(project, roots)
    if tickets:
        _tickets(project, tickets)
    if retagged:
        # Tags propagate. In a first sync they have already, and each descendant's turn will come.
        _checkins(project, repository, checkins.with_descendants(repository, retagged) if project.ready else retagged)


def _threads(project: Project, roots: set[str]) -> None:
    titles = dict(hot_queries.root_titles(project, list(roots)))
    hot_queries.delete_threads(project, list(roots))
    bulk.insert(Thread(project_id=project.name, root=root, title=title) for root, title in titles.items())


def _tickets(project: Project, uuids: set[str]) -> None:
    # By date, as Fossil does, so that both show the same ticket.
    changes = TicketChange.objects.filter(project=project, ticket__in=uuids).order_by(
        "ticket", "artifact__claimed_date", "artifact__position"
    )
    tickets = []
    for uuid, of_one in groupby(changes.values_list("ticket", "fields"), key=lambda change: change[0]):
        fields: dict[str, str] = {}
        for _, change in of_one:
            for name, value in change.items():
                field = name.removeprefix("+")
                fields[field] = value if field == name else fields.get(field, "") + value
        tickets.append(Ticket(project=project, uuid=uuid, title=fields.get("title", ""), fields=fields))
    Ticket.objects.filter(project=project, uuid__in=uuids).delete()
    bulk.insert(tickets)


def _checkins(project: Project, repository: Repository, names: Iterable[str]) -> None:
    rest = iter(names)
    while some := list(islice(rest, 500)):
        known = Checkin.objects.filter(artifact__project=project, artifact__hash__in=some)
        changed = []
        for pk, name in known.values_list("pk", "artifact__hash"):
            tags = checkins.tags(repository, name)
            if "branch" in tags:
                symbolic = sorted(storable(tag[4:]) for tag in tags if tag.startswith("sym-"))
                changed.append(Checkin(artifact_id=pk, branch=storable(tags["branch"]), tags=symbolic))
        bulk.update(changed, ("branch", "tags"))
        if project.ready:  # in a first sync, no message has been read yet
            handlers().retagged(project, some)
