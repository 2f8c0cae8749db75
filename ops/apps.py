from django.apps import AppConfig


class OpsConfig(AppConfig):
    name = "ops"
    label = "care"  # its tables and migrations are stored under this name
    verbose_name = "Operations"

    def ready(self) -> None:
        from releases.alerts import outage_began
        from releases.kinds import KINDS

        from .notifications import app_fails
        from .self_upgrade.app_kind import OcxApp

        KINDS["ocx"] = OcxApp()
        outage_began.connect(app_fails)
