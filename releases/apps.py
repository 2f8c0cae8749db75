from django.apps import AppConfig
from django.contrib.auth.signals import user_logged_out


class ReleasesConfig(AppConfig):
    name = "releases"

    def ready(self) -> None:
        from . import runtime
        from .kinds import KINDS
        from .rollout import HostedApp

        KINDS.update(dict.fromkeys(("static", "cgi", "service"), HostedApp()))
        user_logged_out.connect(runtime.signed_out)
