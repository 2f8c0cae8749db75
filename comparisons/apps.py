from django.apps import AppConfig


class ComparisonsConfig(AppConfig):
    name = "comparisons"

    def ready(self) -> None:
        from ocxweb.mirror import signals

        from . import following
        from .models import Task

        signals.page_changed.connect(Task.follow)
        signals.arrived.connect(following.arrived)
        signals.shunned.connect(following.shunned)
        signals.caught_up.connect(following.advance_due)
