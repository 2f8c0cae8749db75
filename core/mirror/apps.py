from django.apps import AppConfig
from django.db.models.signals import post_migrate


class MirrorConfig(AppConfig):
    name = "core.mirror"

    def ready(self) -> None:
        from . import planner

        post_migrate.connect(planner.advise, sender=self)
