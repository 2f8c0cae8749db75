from core.admin.base import mirror
from ocxlib.protocol.constants import Outcome, State

from .models import Run

mirror(
    Run,
    "hash pattern state outcome asker node asked_at",
    "^hash pattern outcome asker node ^thread",
    choices={"state": State, "outcome": Outcome},
    ordering=["-project", "-position"],
)
