from django.db import models
from django.utils import timezone


class Token(models.Model):
    """An API token. It has no rights of its own: its owner's are read from Fossil at each use."""

    digest = models.CharField(max_length=64, unique=True)
    login = models.TextField()
    uid = models.BigIntegerField(
        null=True, help_text="Its owner's in Fossil, since a login can pass to another person."
    )
    name = models.CharField(max_length=80, default="")
    read_only = models.BooleanField(default=False)
    local = models.BooleanField(default=False, help_text="Its model is no one else's service.")
    memory_write = models.BooleanField(default=False)
    project = models.CharField(max_length=50, default="", help_text="The only one that it is for, if any.")
    created = models.DateTimeField(auto_now_add=True)
    expires = models.DateTimeField(null=True)
    last_used = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"{self.name or 'A token'} of {self.login}"

    @property
    def has_expired(self) -> bool:
        return bool(self.expires and self.expires <= timezone.now())


class Person(models.Model):
    """It has no table, since Fossil holds the accounts. It gives them a place in the admin site."""

    class Meta:
        managed = False
        verbose_name_plural = "people"
