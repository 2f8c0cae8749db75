from django.apps import AppConfig


class KnowledgeConfig(AppConfig):
    name = "knowledge"

    def ready(self) -> None:
        from runs.commits import CONTENT_CHECKS

        from .memory import copies

        CONTENT_CHECKS.append(copies.in_changes)
