from django.apps import AppConfig


class ReleasesConfig(AppConfig):
    name = "releases"

    def ready(self) -> None:
        from ocxweb.mirror import signals

        from . import auditing, following
        from .models import App

        signals.page_changed.connect(App.follow)
        signals.arrived.connect(following.arrived)
        signals.checked_in.connect(following.checked_in)
        signals.shunned.connect(following.shunned)
        signals.auditing.connect(auditing.findings)
