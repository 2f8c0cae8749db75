from django.apps import AppConfig


class ComparisonsConfig(AppConfig):
    name = "comparisons"

    def ready(self) -> None:
        from core.mirror import signals

        from . import receivers
        from .models import Task

        signals.page_changed.connect(Task.follow)
        signals.arrived.connect(receivers.arrived)
        signals.shunned.connect(receivers.shunned)
        signals.caught_up.connect(receivers.advance_due)
