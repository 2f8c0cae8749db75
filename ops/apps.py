from django.apps import AppConfig


class OpsConfig(AppConfig):
    name = "ops"
    label = "care"  # its tables and migrations are stored under this name
    verbose_name = "Operations"

    def ready(self) -> None:
        from releases.kinds import KINDS

        from .self_upgrade.app_kind import OcxApp

        KINDS["ocx"] = OcxApp()
