from django.db import models


class Token(models.Model):
    """An API token. It has no rights of its own: its owner's are read from Fossil at each use."""

    digest = models.CharField(max_length=64, unique=True)
    login = models.TextField()
    created = models.DateTimeField(auto_now_add=True)
