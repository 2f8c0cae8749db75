from django.db import models
from django.utils import timezone


class Notification(models.Model):
    """An e-mail or a webhook's call, until it is delivered or given up. It lives in the database alone."""

    MAIL, WEBHOOK = "mail", "webhook"

    event = models.CharField(max_length=200, help_text="TYPE/PROJECT/HASH")
    channel = models.CharField(max_length=10)
    to = models.CharField(max_length=254, default="")
    content = models.JSONField()
    created = models.DateTimeField(default=timezone.now)
    due = models.DateTimeField(null=True, default=timezone.now, db_index=True, help_text="Empty once it is over.")
    tries = models.SmallIntegerField(default=0)
    fault = models.TextField(default="", help_text="Why the last try failed.")

    class Meta:
        db_table = "care_notice"
        constraints = [models.UniqueConstraint(fields=["event", "channel", "to"], name="one_notice")]

    def __str__(self) -> str:
        return self.event
