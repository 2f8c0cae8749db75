from typing import TYPE_CHECKING

from django.apps import AppConfig

if TYPE_CHECKING:
    from core.mirror.models import Project

_TURN_SECONDS = 5


class KnowledgeConfig(AppConfig):
    name = "knowledge"

    def ready(self) -> None:
        from core.mirror import signals

        from .models import Pack

        signals.page_changed.connect(Pack.follow)
        signals.settled.connect(_keep_current)


def _keep_current(sender: "Project", **_: object) -> bool:
    from . import index, indexer
    from .memory import ledger

    with index.opened(sender.name) as db:
        return ledger.PART.catch_up(db, sender, _TURN_SECONDS) & indexer.PART.catch_up(db, sender, _TURN_SECONDS)
