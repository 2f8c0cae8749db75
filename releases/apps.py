from django.apps import AppConfig


class ReleasesConfig(AppConfig):
    name = "releases"

    def ready(self) -> None:
        from .kinds import KINDS
        from .rollout import HostedApp

        KINDS.update(dict.fromkeys(("static", "cgi", "service"), HostedApp()))
