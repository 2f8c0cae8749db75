from django.apps import AppConfig


class PatternsConfig(AppConfig):
    name = "patterns"

    def ready(self) -> None:
        from core.mirror import signals

        from .models import Pattern

        signals.page_changed.connect(Pattern.follow)
