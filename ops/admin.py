from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from core.admin.base import Section, administered

from .models import Notification


@admin.register(Notification)
class NotificationSection(Section):
    list_display = fields = ("created", "state", "fault", "channel", "to", "about", "tries")
    search_fields = ("event", "to")
    list_filter = ("channel",)
    ordering = ("-pk",)
    actions = ("again",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Notification]:
        theirs = [Q(event__contains=f"/{name}/") for name in administered(request)]
        return super().get_queryset(request).filter(Q(*theirs, _connector=Q.OR))

    def about(self, notification: Notification) -> str:
        return notification.event[:-54]

    def state(self, notification: Notification) -> str:
        return "waiting" if notification.due else "given up" if notification.fault else "delivered"

    @admin.action(description="Send again")
    def again(self, request: HttpRequest, pending: QuerySet[Notification]) -> None:
        messages.success(request, f"{pending.update(due=timezone.now(), tries=0)} will be sent again.")
