"""Relay a Critic's sealed request to a stronger node, and its sealed answer back."""

from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from core import compiled_queries
from nodes import registry, wire
from nodes.models import Errand, Presence
from ocxlib.errors import OcxError
from runs.models import Run

_SEALED_BYTES = 4 << 20
_any = compiled_queries.rows(lambda: Errand.objects.values_list("pk")[:1])


def _lenders(borrower: str, run: Run) -> dict[str, str]:
    """Their keys by their names, the strongest first."""
    nodes, plan = sorted(registry.known(), key=lambda node: -node.page.parsed.strength), run.planned
    own = next((node.page.parsed.strength for node in nodes if node.name == borrower), 0)
    return {
        node.name: node.presence.key
        for node in nodes
        if plan.borrow_critic and node.presence and node.presence.lends and node.presence.online
        if (page := node.page.parsed).strength > own and not page.paused
        if page.patterns is None or plan.pattern in page.patterns
    }


def find_lender(borrower: str, run: Run) -> wire.Lender | None:
    return next((wire.Lender(node=name, key=key) for name, key in _lenders(borrower, run).items()), None)


def _open() -> QuerySet[Errand]:
    return Errand.objects.filter(at__gt=timezone.now() - timedelta(seconds=wire.ERRAND_SECONDS))


def borrow(borrower: str, run: Run, errand: wire.Errand) -> wire.Loan | None:
    """Safe to repeat. A run has one errand at a time."""
    mine = Errand.objects.filter(run=run.key, name=errand.id)
    if answer := mine.values_list("answer", flat=True).first():
        return wire.Loan(id=errand.id, sealed=bytes(answer))
    if errand.node not in _lenders(borrower, run):
        mine.delete()
        raise OcxError(f"Node {errand.node[:40]} fell silent, or no longer lends its model.")
    if not mine.exists():
        if not 0 < len(errand.sealed) <= _SEALED_BYTES:
            raise OcxError("The Critic's request is too large to relay, or was lost.")
        key = Presence.objects.get(name=borrower).key
        Errand(
            run=run.key, name=errand.id, lender=errand.node, key=key, request=errand.sealed, at=timezone.now()
        ).save()
    return None


def waiting_for(lender: str) -> QuerySet[Errand]:
    return _open().filter(lender=lender, answer=b"").order_by("at")


def lend(lender: str, answered: wire.Loan) -> wire.Loan | None:
    """Takes an answer, or else gives the oldest request."""
    if answered.id:
        waiting_for(lender).filter(name=answered.id).update(answer=answered.sealed[:_SEALED_BYTES], request=b"")
        return None
    errand = waiting_for(lender).first()
    return wire.Loan(id=errand.name, key=errand.key, sealed=bytes(errand.request)) if errand else None


def expire(**_: object) -> None:
    if _any() and (over := Errand.objects.exclude(pk__in=_open())).exists():
        over.delete()
