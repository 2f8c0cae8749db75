from django.apps import AppConfig

from core import lookups


class MirrorConfig(AppConfig):
    name = "core.mirror"

    def ready(self) -> None:
        lookups.register()
