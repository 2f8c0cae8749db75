from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from core.admin.base import Section, administered

from .models import Notice


@admin.register(Notice)
class NoticeSection(Section):
    list_display = fields = ("created", "state", "fault", "channel", "to", "about", "tries")
    search_fields = ("event", "to")
    list_filter = ("channel",)
    ordering = ("-pk",)
    actions = ("again",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Notice]:
        theirs = [Q(event__contains=f"/{name}/") for name in administered(request)]
        return super().get_queryset(request).filter(Q(*theirs, _connector=Q.OR))

    def about(self, notice: Notice) -> str:
        return notice.event[:-54]

    def state(self, notice: Notice) -> str:
        return "waiting" if notice.due else "given up" if notice.fault else "delivered"

    @admin.action(description="Send again")
    def again(self, request: HttpRequest, notices: QuerySet[Notice]) -> None:
        messages.success(request, f"{notices.update(due=timezone.now(), tries=0)} will be sent again.")
