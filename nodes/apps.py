from django.apps import AppConfig


class NodesConfig(AppConfig):
    name = "nodes"

    def ready(self) -> None:
        from ocxweb.mirror import signals
        from runs import acts

        from . import errands, placement, registry
        from .models import Node

        signals.page_changed.connect(Node.follow)
        signals.sweep.connect(registry.copy_pages)
        signals.sweep.connect(registry.shut_out_removed)
        signals.sweep.connect(errands.expire)
        acts.offered.connect(placement.wake)
