"""What the controller asks again and again, also at rest. All others use the ORM as it is."""

from django.db.models import QuerySet

from core.compiled_queries import rows

from .models import App, Request


@rows
def any_unanswered() -> QuerySet[Request, int]:
    return Request.objects.filter(answer="").values_list("position", flat=True)[:1]


@rows
def ext_apps() -> QuerySet[App, tuple[str, str]]:
    return App.objects.filter(last_good__ext=True).values_list("project", "name")
