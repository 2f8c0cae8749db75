from django.apps import AppConfig


class NodesConfig(AppConfig):
    name = "nodes"

    def ready(self) -> None:
        from core.mirror import signals
        from runs import transitions

        from . import placement, registry
        from .models import Node
        from .node_api import critic_relay

        signals.page_changed.connect(Node.follow)
        signals.sweep.connect(registry.copy_pages)
        signals.sweep.connect(registry.revoke_removed)
        signals.sweep.connect(critic_relay.expire)
        transitions.offered.connect(placement.wake)
