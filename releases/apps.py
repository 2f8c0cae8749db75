from django.apps import AppConfig


class ReleasesConfig(AppConfig):
    name = "releases"

    def ready(self) -> None:
        from core.mirror import signals

        from . import audit, receivers
        from .models import App

        signals.page_changed.connect(App.follow)
        signals.arrived.connect(receivers.arrived)
        signals.checked_in.connect(receivers.checked_in)
        signals.shunned.connect(receivers.shunned)
        signals.auditing.connect(audit.findings)
