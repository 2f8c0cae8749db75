"""Have the nodes follow the server's version, one at a time."""

from datetime import timedelta

from django.db import transaction
from django.http import FileResponse
from django.utils import timezone

from core.mirror import transactions
from ocxlib import archives, versions
from ocxlib.errors import NotAllowed
from runs import leases

from . import wire
from .models import NodeStatus

_PATIENCE = timedelta(minutes=10)
"""For a node that has the turn and is silent: it may be fetching and installing."""


def order_for(node: NodeStatus, is_idle: bool) -> wire.Follow | None:
    """A node that has the turn gets no new run. It gets the order once it has none."""
    if not node.follows and not node.following:
        return None
    state = versions.load()
    if state.order and state.order.is_under_way:
        return None
    wanted = wire.Follow(version=state.in_use, request=state.order.request if state.order else "none")
    own = NodeStatus.objects.filter(name=node.name)
    if not node.follows or node.archive == wanted.version.archive or node.gave_up == wanted.request:
        if node.following:
            own.update(following=False)
        return None
    if not node.following:
        with transaction.atomic():
            transactions.lock("following")
            if NodeStatus.objects.filter(following=True, seen__gt=timezone.now() - _PATIENCE).exists():
                return None
            NodeStatus.objects.update(following=False)  # one that was silent for too long must ask again
            own.update(following=True)
    return wanted if is_idle and not leases.holds_any(node.name) else None


def archive(digest: str) -> FileResponse:
    state = versions.load()
    if not state.order or digest != state.in_use.archive:
        raise NotAllowed("The server does not run this release.")
    try:
        return FileResponse(archives.path_of(state.order.project, digest).open("rb"))
    except FileNotFoundError as error:
        raise archives.BadArchive("The server has lost the release's archive. Stage its check-in again.") from error
