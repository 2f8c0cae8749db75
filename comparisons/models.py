from django.db import models
from django.urls import reverse

from core.accounts.people import Actor
from core.mirror.conversation import Topic
from core.mirror.models import Mirrored
from core.mirror.pages import ActivePage
from ocxlib.protocol import pages
from ocxlib.protocol.constants import SERVER
from runs.models import Run


class Task(ActivePage):
    schema = pages.Task

    def get_absolute_url(self) -> str:
        return reverse("task", args=[self.project_id, self.name])

    @classmethod
    def visible_to(cls, actor: Actor) -> models.QuerySet["Task"]:
        """A task is a wiki page, so this raises for those who may not read the wiki."""
        actor.require("j")
        return cls.objects.filter(project=actor.project)


class Comparison(Mirrored):
    """A `compare`, with its task as it then was. Its answer is its attempts' requests, or a `declined`."""

    hash = models.CharField(max_length=64)
    position = models.BigIntegerField()
    thread = models.CharField(max_length=64)
    on_ticket = models.BooleanField()
    asker = models.TextField()
    asked_at = models.DateTimeField()
    fields = models.JSONField()
    task = models.TextField()
    task_version = models.CharField(max_length=64)
    prompt = models.TextField()
    settings = models.JSONField(null=True, help_text="The task's.")
    denied = models.BooleanField(default=False, help_text="The sender may not compare.")
    refusal = models.TextField(default="")
    declined = models.BooleanField(default=False)
    due = models.BooleanField(default=True, help_text="Something of it has arrived since its next act was decided.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "hash"], name="one_comparison")]
        indexes = [models.Index(fields=["project"], condition=models.Q(due=True), name="comparisons_due")]

    def __str__(self) -> str:
        return f"{self.task} {self.hash[:10]}"

    def get_absolute_url(self) -> str:
        return reverse("comparison", args=[self.project_id, self.hash])

    @classmethod
    def visible_to(cls, actor: Actor) -> models.QuerySet["Comparison"]:
        """The newest first."""
        readable = models.Q(on_ticket__in=actor.readable_topic_kinds) | models.Q(asker=actor.principal)
        rows = cls.objects.filter(readable, project=actor.project).exclude(thread__in=actor.hidden_threads)
        if actor.hidden_runs:
            hidden = [Run.key_of(actor.project.name, run) for run in actor.hidden_runs]
            rows = rows.exclude(hash__in=Run.objects.filter(pk__in=hidden).values("cause"))
        return rows.select_related("project").order_by("-position")

    @property
    def set(self) -> str:
        return str(self.fields.get("set", ""))

    @property
    def guards(self) -> bool:
        return bool((self.settings or {}).get("guard"))

    @property
    def topic(self) -> Topic:
        return Topic(self.thread, self.on_ticket)


def caused_by(project: str, causes: list[str]) -> models.QuerySet[Run]:
    """The baselines and attempts of comparisons, or the checks of attempts."""
    return Run.objects.filter(project=project, cause__in=causes, sent_by=SERVER).order_by("position")


def of_same_task(attempt: Run) -> dict[str, str]:
    """The other comparisons of that attempt's task, each with its thread. Its check may have to read its own."""
    rows = Comparison.objects.filter(project=attempt.project_id, denied=False)
    same = rows.filter(task__in=rows.filter(hash=attempt.cause).values("task"))
    return dict(same.exclude(hash=attempt.cause).values_list("hash", "thread"))
