from django.apps import AppConfig


class ChangesConfig(AppConfig):
    name = "changes"

    def ready(self) -> None:
        from knowledge import records

        from .search import Changes

        records.REQUESTS["change"] = Changes()
