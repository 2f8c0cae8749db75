"""Relay a Critic's sealed request to a stronger node, and its sealed answer back."""

from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from nodes import registry, wire
from nodes.models import CriticRequest, NodeStatus
from ocxlib.errors import OcxError
from runs.models import Run

_SEALED_BYTES = 4 << 20


def _lenders(borrower: str, run: Run) -> dict[str, str]:
    """Their keys by their names, the strongest first."""
    nodes, plan = sorted(registry.known(), key=lambda node: -node.page.parsed.strength), run.planned
    own = next((node.page.parsed.strength for node in nodes if node.name == borrower), 0)
    return {
        node.name: node.node_status.key
        for node in nodes
        if plan.borrow_critic and node.node_status and node.node_status.lends and node.node_status.online
        if (page := node.page.parsed).strength > own and not page.paused
        if page.patterns is None or plan.pattern in page.patterns
    }


def find_lender(borrower: str, run: Run) -> wire.Lender | None:
    return next((wire.Lender(node=name, key=key) for name, key in _lenders(borrower, run).items()), None)


def _open() -> QuerySet[CriticRequest]:
    return CriticRequest.objects.filter(at__gt=timezone.now() - timedelta(seconds=wire.CRITIC_SECONDS))


def borrow(borrower: str, run: Run, critic_request: wire.CriticRequest) -> wire.CriticMessage | None:
    """Safe to repeat. A run has one request at a time."""
    mine = CriticRequest.objects.filter(run=run.key, name=critic_request.id)
    if answer := mine.values_list("answer", flat=True).first():
        return wire.CriticMessage(id=critic_request.id, sealed=bytes(answer))
    if critic_request.node not in _lenders(borrower, run):
        mine.delete()
        raise OcxError(f"Node {critic_request.node[:40]} fell silent, or no longer lends its model.")
    if not mine.exists():
        if not 0 < len(critic_request.sealed) <= _SEALED_BYTES:
            raise OcxError("The Critic's request is too large to relay, or was lost.")
        key = NodeStatus.objects.get(name=borrower).key
        CriticRequest(
            run=run.key,
            name=critic_request.id,
            lender=critic_request.node,
            key=key,
            request=critic_request.sealed,
            at=timezone.now(),
        ).save()
    return None


def waiting_for(lender: str) -> QuerySet[CriticRequest]:
    return _open().filter(lender=lender, answer=b"").order_by("at")


def lend(lender: str, answered: wire.CriticMessage) -> wire.CriticMessage | None:
    """Takes an answer, or else gives the oldest request."""
    if answered.id:
        waiting_for(lender).filter(name=answered.id).update(answer=answered.sealed[:_SEALED_BYTES], request=b"")
        return None
    critic_request = waiting_for(lender).first()
    return (
        wire.CriticMessage(id=critic_request.name, key=critic_request.key, sealed=bytes(critic_request.request))
        if critic_request
        else None
    )


def expire() -> None:
    if CriticRequest.objects.exists():  # a delete would take the write lock
        CriticRequest.objects.exclude(pk__in=_open()).delete()
