from django.apps import AppConfig


class OpsConfig(AppConfig):
    name = "ops"
    label = "care"  # its tables and migrations are stored under this name
    verbose_name = "Operations"

    def ready(self) -> None:
        from core.mirror import signals

        from . import cleanup, delivery, notifications

        signals.arrived.connect(notifications.arrived)
        signals.sweep.connect(delivery.sweep)
        signals.sweep.connect(cleanup.sweep)
