"""A node, as the tools and the REST API give it."""

from collections import Counter
from datetime import datetime

from ocxlib.tools.toolkit import Record, about
from runs.models import Lease

from .models import Node, NodeStatus
from .registry import KnownNode


class NodeRecord(Record):
    name: str
    status: str = about("ready, paused, draining, offline, outdated or broken.")
    slots: int
    busy: int
    labels: list[str]
    engines: list[str] = about("Those with which it runs images.")
    version: str | None = about("That of its OCX.")
    problem: str | None
    last_seen: datetime | None

    @classmethod
    def of_all(cls, pages: list[Node]) -> list["NodeRecord"]:
        busy, node_statuses = Counter(Lease.objects.values_list("node", flat=True)), NodeStatus.objects.in_bulk()
        return [
            cls(
                name=node.name,
                status=node.status,
                slots=node.page.parsed.slots,
                busy=busy[node.name],
                labels=node.page.parsed.labels,
                engines=(node.node_status and node.node_status.engines) or [],
                version=node.version or None,
                problem=node.problem or None,
                last_seen=node.node_status.seen if node.node_status else None,
            )
            for node in (KnownNode(page, node_statuses.get(page.name)) for page in pages)
        ]
