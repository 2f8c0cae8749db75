from django.db import models
from django.utils import timezone


class Notification(models.Model):
    """An e-mail or a webhook's call, until it is delivered or given up. It lives in the database alone."""

    MAIL, WEBHOOK = "mail", "webhook"

    event = models.CharField(max_length=200, help_text="TYPE/PROJECT/HASH")
    channel = models.CharField(max_length=10)
    to = models.CharField(max_length=254, default="", help_text="An address, or the id of a project's webhook.")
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


class Preference(models.Model):
    """What a person has chosen to be mailed about. It lives in the database and in backups."""

    login = models.TextField(primary_key=True)
    topics = models.JSONField(help_text="Whether they want it, by topic.")

    def __str__(self) -> str:
        return self.login


class Dismissal(models.Model):
    """An item that a person has taken off their Needs you. It lives in the database alone."""

    project = models.CharField(max_length=50)
    login = models.TextField()
    key = models.CharField(max_length=32)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "login", "key"], name="one_dismissal")]

    def __str__(self) -> str:
        return self.key
