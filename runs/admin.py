from ocxweb.admin_site.base import mirror

from .models import Run

mirror(
    Run,
    "hash pattern state outcome asker node asked_at",
    "^hash pattern outcome asker node ^thread",
    "state outcome",
    ordering=["-asked_at"],
)
