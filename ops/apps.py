from django.apps import AppConfig


class OpsConfig(AppConfig):
    name = "ops"
    label = "care"  # its tables and migrations are stored under this name
    verbose_name = "Operations"

    def ready(self) -> None:
        from releases.host.pool import INSTANCE_TYPES
        from releases.kinds import KINDS

        from .self_upgrade.app_kind import OcxApp
        from .self_upgrade.preview import OcxPreview

        KINDS["ocx"] = OcxApp()
        INSTANCE_TYPES["ocx"] = OcxPreview
