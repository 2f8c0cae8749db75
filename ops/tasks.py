"""A task for each channel, so that a silent receiver does not hold up the other."""

from django.utils import timezone

from core.celery import app, hand_on, one_at_a_time

from . import notification_delivery
from .models import Notification


@app.task(name="ops.send_mail")
@one_at_a_time
def send_mail() -> None:
    notification_delivery.deliver_due(Notification.MAIL)


@app.task(name="ops.call_webhook")
@one_at_a_time
def call_webhook() -> None:
    notification_delivery.deliver_due(Notification.WEBHOOK)


def send_due() -> None:
    due = Notification.objects.filter(due__lte=timezone.now())
    for channel in due.values_list("channel", flat=True).distinct():
        hand_on(send_mail.name if channel == Notification.MAIL else call_webhook.name)
