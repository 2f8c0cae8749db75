from django.apps import AppConfig


class CareConfig(AppConfig):
    name = "care"

    def ready(self) -> None:
        from ocxweb.mirror import signals

        from . import clearing, notices, sending

        signals.arrived.connect(notices.arrived)
        signals.sweep.connect(sending.sweep)
        signals.sweep.connect(clearing.sweep)
