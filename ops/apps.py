from django.apps import AppConfig


class OpsConfig(AppConfig):
    name = "ops"
    label = "care"  # its tables and migrations are stored under this name
    verbose_name = "Operations"
