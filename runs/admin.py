from ocxweb.admin_site.base import mirror
from ocxweb.protocol.words import Outcome, State

from .models import Run

mirror(
    Run,
    "hash pattern state outcome asker node asked_at",
    "^hash pattern outcome asker node ^thread",
    choices={"state": State, "outcome": Outcome},
    ordering=["-project", "-position"],
)
