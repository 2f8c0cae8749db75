from django.apps import AppConfig


class ComparisonsConfig(AppConfig):
    name = "comparisons"

    def ready(self) -> None:
        from runs import isolation

        from .models import of_same_task

        isolation.RELATED.append(of_same_task)
