from datetime import timedelta
from functools import cached_property

from django.db import models
from django.utils import timezone

from core.mirror.pages import ActivePage
from ocxlib.protocol import pages
from ocxlib.protocol.planner import Plan

from . import wire

_SILENCE = timedelta(seconds=10)


class Node(ActivePage):
    """Only the home project's rows decide anything. The others' are copies."""

    schema, outlasts_rebuild = pages.Node, True

    @cached_property
    def parsed(self) -> pages.Node:
        """A broken page pauses its node."""
        return pages.Node(paused=True) if self.settings is None else pages.Node.read_stored(self.settings)


class NodeStatus(models.Model):
    """A node's token, and what it last said of itself. It lives in the database alone."""

    name = models.TextField(primary_key=True)
    digest = models.CharField(max_length=64, unique=True)
    seen = models.DateTimeField(null=True)
    problem = models.TextField(default="", help_text="Why it cannot start a container.")
    enforced_by = models.TextField(default="")
    engines = models.JSONField(null=True, help_text="Those that run images. Null until it has tried them.")
    hears_redis = models.BooleanField(default=True, help_text="Wake-ups for one that does not would pile up.")
    draining = models.BooleanField(default=False)
    key = models.CharField(
        max_length=64, default="", help_text="The public one, to which Critics' requests are sealed."
    )
    lends = models.BooleanField(default=False, help_text="It has a model for other nodes' Critics.")
    revision = models.CharField(max_length=20, default="", help_text="That of the node API, as the node speaks it.")
    version = models.CharField(max_length=40, default="")
    release = models.CharField(max_length=64, default="")
    archive = models.CharField(max_length=64, default="", help_text="Empty if it runs what its operator installed.")
    follows = models.BooleanField(default=False, help_text="Its operator lets it follow the server's version.")
    following = models.BooleanField(default=False, help_text="It is its turn to, so it gets no new run.")
    gave_up = models.CharField(max_length=64, default="", help_text="The request that it could not follow.")
    why = models.TextField(default="")

    class Meta:
        db_table = "nodes_presence"

    @property
    def outdated(self) -> bool:
        return self.revision not in ("", wire.REVISION)

    def can_start(self, plan: Plan) -> bool:
        return self.engines != [] if plan.image else not self.problem

    @property
    def online(self) -> bool:
        return bool(self.seen and timezone.now() - self.seen < _SILENCE)


class SealedSecret(models.Model):
    """A pattern's secret that only one node can open. It is in the database and in backups, and not in Fossil."""

    node = models.ForeignKey(NodeStatus, models.CASCADE)
    project = models.TextField()
    pattern = models.TextField()
    name = models.TextField()
    key = models.CharField(max_length=64, help_text="The node's public one, when this was sealed.")
    sealed = models.BinaryField()
    by = models.TextField()
    at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "pattern", "name", "node"], name="one_sealed_secret")]


class CriticRequest(models.Model):
    """A Critic's sealed request, on its way between two nodes. It lives in the database alone, for minutes."""

    run = models.CharField(max_length=120, primary_key=True, help_text="Its key.")
    name = models.CharField(max_length=32)
    lender = models.TextField()
    key = models.CharField(max_length=64, help_text="The borrower's.")
    request = models.BinaryField()
    answer = models.BinaryField(default=b"")
    at = models.DateTimeField()

    class Meta:
        db_table = "nodes_errand"
