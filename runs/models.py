import json
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, Self

from django.db import models
from django.db.models.functions import Coalesce, Left
from django.urls import reverse
from django.utils import timezone
from django.utils.text import Truncator

from core.accounts import audience
from core.accounts.people import Actor
from core.mirror import sealed_files
from core.mirror.conversation import Topic
from core.mirror.models import Artifact, Checkin, Mirrored
from ocxlib.errors import OcxError, suppress_lasting
from ocxlib.protocol.apis import Tokens
from ocxlib.protocol.confinement import Ref
from ocxlib.protocol.constants import Outcome, Role, State, default_branch
from ocxlib.protocol.jobs import Jobs
from ocxlib.protocol.lifecycle import SUPERSEDED, RunFacts
from ocxlib.protocol.planner import Plan, Sender
from ocxlib.protocol.schemas import Limits
from ocxlib.protocol.toolchains import Build, Solution

READING = "2Cjor"
"""Every capability that reads something."""
_MESSAGE_CHARACTERS = 100
BRANCH_START = Left("branch", 300)
"""Of a check-in. PostgreSQL indexes no long text."""


@dataclass(frozen=True)
class Source:
    """A run's check-in, as people know it."""

    branch: str
    message: str

    def __str__(self) -> str:
        return f'{self.branch}, "{self.message}"'


def headline(comment: str) -> str:
    """The first line of a check-in's comment."""
    return Truncator(comment.strip().partition("\n")[0].strip()).chars(_MESSAGE_CHARACTERS)


class RunQuerySet(models.QuerySet["Run"]):
    def visible_to(self, actor: Actor) -> Self:
        shown = models.Q(on_ticket__in=actor.readable_topic_kinds) | models.Q(principal=actor.principal)
        readable = self.filter(shown, project=actor.project, shunned=False)
        return readable.exclude(hash__in=actor.hidden_runs) if actor.hidden_runs else readable

    def without_jobs(self) -> Self:
        """A pipeline stands for its jobs."""
        return self.filter(job="")

    def follow_checkins(self) -> None:
        """Copies each one's branch again, after its check-in has arrived, was moved or was shunned."""
        row = Checkin.objects.filter(
            artifact__project=models.OuterRef("project"), artifact__hash=models.OuterRef("checkin")
        )
        self.update(
            checkin_branch=Coalesce(row.values(cut=BRANCH_START), models.Value(""), output_field=models.TextField()),
            checkin_position=Coalesce(row.values("artifact__position"), 0),
        )


class Run(Mirrored):
    key = models.CharField(
        max_length=120, primary_key=True, help_text="PROJECT/HASH, so that a lease outlives a rebuild."
    )
    hash = models.CharField(max_length=64, help_text="The request's, and so the run's id.")
    position = models.BigIntegerField()
    thread = models.CharField(max_length=64)
    on_ticket = models.BooleanField()
    asker = models.TextField()
    sent_by = models.TextField(default="", help_text="The asker, unless ocx asked on their behalf.")
    principal = models.TextField(
        default="", help_text="The person behind it: the asker, or that of the run that asked."
    )
    depth = models.SmallIntegerField(default=1)
    role = models.CharField(max_length=10, help_text="The sender's, when the request was first mirrored.")
    asked_at = models.DateTimeField()
    request = models.JSONField(help_text="The request's fields, as posted.")
    pattern = models.TextField()
    cause = models.CharField(max_length=64, default="", help_text="The stage, check-in, post or run behind it, if any.")
    job = models.TextField(default="", db_default="", help_text="Its name, if `cause` is a pipeline.")
    shunned = models.BooleanField(default=False)

    checkin = models.CharField(
        max_length=64, default="", db_default="", help_text="That of its `started`, or one that it asked for by hash."
    )
    checkin_branch = models.TextField(default="", db_default="")
    checkin_position = models.BigIntegerField(default=0, db_default=0, help_text="Orders a branch's check-ins.")
    is_verdict = models.BooleanField(
        default=False, db_default=False, help_text="It was a plain check, so its outcome is that of its check-in."
    )

    plan = models.JSONField(null=True)
    refusal = models.TextField(default="")
    denied = models.BooleanField(default=False, help_text="The sender may not ask.")
    held = models.BooleanField(default=False, help_text="It is manual, and has had no start.")
    for_person = models.BooleanField(default=False, help_text="No node takes it.")
    released_by = models.TextField(default="")
    stop = models.TextField(default="", help_text="Who stopped it and why.")

    state = models.CharField(max_length=10, default=State.WAITING.value)
    outcome = models.CharField(max_length=10, default="")
    node = models.TextField(default="")
    person = models.TextField(default="", help_text="Who took it.")
    started = models.JSONField(null=True, help_text="The fields of its `started`.")
    started_at = models.DateTimeField(null=True)
    started_hash = models.CharField(max_length=64, default="")
    ended = models.JSONField(null=True, help_text="The fields of its `ended`.")
    ended_at = models.DateTimeField(null=True)
    ended_hash = models.CharField(max_length=64, default="")

    input_tokens = models.BigIntegerField(null=True, help_text="As measured, like the next three. So far, if it runs.")
    cached_tokens = models.BigIntegerField(null=True)
    output_tokens = models.BigIntegerField(null=True)
    thinking_tokens = models.BigIntegerField(null=True)

    offered = models.BooleanField(default=False, help_text="A node may claim it.")
    queue = models.CharField(
        max_length=32, default="", db_default="", help_text="While it is offered: one for each person and demand."
    )
    due = models.DateTimeField(null=True, help_text="When to decide its next act.")

    objects = RunQuerySet.as_manager()
    _planned: tuple[object, Plan] | None = None
    _message: str | None = None

    class Meta:
        indexes = [
            models.Index(fields=["project", "position"], name="runs_in_order"),
            models.Index(fields=["project", "state", "asker"], name="runs_by_state"),
            models.Index(fields=["project", "asker", "asked_at"], condition=models.Q(denied=True), name="runs_denied"),
            models.Index(
                fields=["queue", "asked_at", "position"], condition=models.Q(offered=True), name="runs_queued"
            ),
            models.Index(fields=["project", "due"], condition=models.Q(due__isnull=False), name="runs_due"),
            models.Index(fields=["cause"], name="runs_by_cause"),
            models.Index(fields=["project", "ended_at"], name="runs_by_end"),
            models.Index(fields=["project", "state", "position"], name="runs_of_state"),
            models.Index(fields=["project", "outcome", "position"], name="runs_of_outcome"),
            models.Index(fields=["project", "pattern", "position"], name="runs_of_pattern"),
            models.Index(fields=["thread", "pattern", "position"], name="runs_of_thread"),
            models.Index(
                fields=["project", "ended_at"], condition=models.Q(input_tokens__isnull=False), name="runs_measured"
            ),
            models.Index(fields=["checkin", "position"], name="runs_of_checkin"),
            models.Index(fields=["project", "checkin_branch", "position"], name="runs_of_branch"),
            models.Index(
                fields=["project", "pattern", "checkin_branch", "checkin_position", "position"],
                condition=models.Q(is_verdict=True),
                name="runs_verdicts",
            ),
            models.Index(
                fields=["project", "outcome", "ended_at"], condition=models.Q(ended_at__isnull=False), name="runs_ended"
            ),
        ]

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.project_id, self.hash])

    @staticmethod
    def key_of(project: str, run: str) -> str:
        return f"{project}/{run}"

    @staticmethod
    def load_messages(runs: Iterable["Run"]) -> None:
        """For runs of one project, so that `source` takes one query for a list and not one for each row."""
        if wanted := [run for run in runs if run.checkin_branch and run._message is None]:
            names = {run.checkin for run in wanted}
            rows = Checkin.objects.filter(artifact__project=wanted[0].project_id, artifact__hash__in=names)
            comments = dict(rows.values_list("artifact__hash", Left("comment", 10 * _MESSAGE_CHARACTERS)))
            for run in wanted:
                run._message = headline(comments.get(run.checkin, ""))

    @property
    def source(self) -> Source | None:
        """It is for those who may read the code."""
        Run.load_messages([self])
        return Source(self.checkin_branch, self._message or "") if self.checkin_branch else None

    def source_for(self, actor: Actor) -> Source | None:
        """A run could repeat it where others read."""
        return self.source if actor.can("o") and not actor.run else None

    @property
    def topic(self) -> Topic:
        return Topic(self.thread, self.on_ticket)

    @property
    def sender(self) -> Sender:
        return Sender(self.sent_by, Role(self.role))

    @property
    def planned(self) -> Plan:
        if not self._planned or self._planned[0] is not self.plan:
            self._planned = self.plan, Plan.read_stored(self.plan)
        return self._planned[1]

    @property
    def current_lease(self) -> "Lease | None":
        """As it was when first read, so load the run in the transaction that acts on it."""
        return getattr(self, "lease", None)

    @property
    def facts(self) -> RunFacts:
        wait_seconds = Limits.read_stored(self.plan.get("limits", {})).wait_seconds if self.plan else 0
        known = self.asker, State(self.state), self.node, self.refusal, self.held, self.stop, wait_seconds
        seconds = self.started["limits"]["seconds"] if self.person else 0
        return RunFacts(*known, self.for_person, seconds, may_push=bool(self.author), is_pipeline=self.is_pipeline)

    @property
    def is_pipeline(self) -> bool:
        return self.has_jobs if self.started else bool((self.plan or {}).get("pipeline"))

    @property
    def has_jobs(self) -> bool:
        """Whether it started as a pipeline, whatever its pattern says today."""
        return "jobs" in (self.started or {})

    @property
    def jobs(self) -> Jobs:
        """Of a pipeline that has started. Raises OcxError if their file was shunned."""
        return _jobs(sealed_files.read(self.project, self.started["jobs"]))

    @property
    def pipeline(self) -> "Run | None":
        """The one of which it is a job."""
        return Run.objects.filter(pk=Run.key_of(self.project_id, self.cause)).first() if self.job else None

    @property
    def job_runs(self) -> RunQuerySet:
        return Run.objects.filter(project=self.project_id, cause=self.hash).exclude(job="")

    @property
    def author(self) -> str:
        """In whose name it checks in."""
        return self.person or (self.started or {}).get("user", "")

    @property
    def deadline(self) -> datetime:
        """Of a run that has started."""
        return (self.started_at or self.asked_at) + timedelta(seconds=self.started["limits"]["seconds"])

    @property
    def status(self) -> str:
        return self.outcome or self.state

    @property
    def tokens(self) -> Tokens | None:
        """Those that its node has measured."""
        if self.input_tokens is None:
            return None
        return Tokens(**{name: getattr(self, name) for name in Tokens.model_fields})

    @property
    def usage(self) -> dict[str, Any]:
        """That of its `ended`, or until then what has been measured."""
        return (self.ended or {}).get("usage") or (self.tokens.as_usage() if self.tokens else {})

    @property
    def is_superseded(self) -> bool:
        return self.outcome == Outcome.STOPPED and self.stop.startswith(SUPERSEDED)

    @property
    def command(self) -> str:
        return shlex.join((self.started or {}).get("command") or (self.plan or {}).get("command", []))

    @property
    def whole_started(self) -> dict[str, Any]:
        return self._with_withheld(self.started or {})

    @property
    def whole_ended(self) -> dict[str, Any]:
        """Show it only where `shows_output_to` allows, and its note by `note_for`."""
        return self._with_withheld(self.ended or {})

    @property
    def packages(self) -> list[Build]:
        """The exact ones with which it ran. Show them only with its output."""
        if name := (self.ended or {}).get("toolchain"):
            with suppress(OcxError, ValueError):  # it was shunned, or its key is gone
                return Solution.model_validate_json(sealed_files.read(self.project, name)).packages
        return []

    def _with_withheld(self, report: dict[str, Any]) -> dict[str, Any]:
        if "withheld" in report:
            with suppress_lasting():  # it was shunned, or its key is gone
                return report | dict(json.loads(sealed_files.read(self.project, report["withheld"])))
        return report

    @property
    def branch(self) -> str:
        """The one to which it may push."""
        return str(self.whole_started["limits"].get("branch") or default_branch(self.hash))

    @property
    def title(self) -> str:
        name = self.job or self.pattern or "build" * ("archive" in self.request)
        return name or Truncator(self.command).chars(80) or "request"

    @property
    def prompt(self) -> str:
        prompt = self.request.get("prompt")
        return prompt if isinstance(prompt, str) else ""

    @property
    def is_attempt(self) -> bool:
        """In a comparison. Its prompt is then a task's, from the wiki."""
        return bool(self.request.get("attempt"))

    @property
    def tool_needs(self) -> frozenset[str]:
        """The capabilities behind what it has read with tools."""
        if self.ended or not (self.started or {}).get("user"):
            return frozenset((self.ended or {}).get("needs", ""))
        noted = Lease.objects.filter(run=self.key).values_list("needs", flat=True).first()
        return frozenset(READING if noted is None else noted)

    @property
    def post_needs(self) -> frozenset[str]:
        """The capabilities behind all that its program was given, and so may repeat."""
        has_checkout = "checkin" in (self.started or {})
        topics = {self.topic.right, (self.pipeline or self).topic.right}
        return self.tool_needs | {*topics, *"o" * has_checkout, *"j" * self.is_attempt}

    @property
    def output_needs(self) -> frozenset[str]:
        """The capabilities that read its log, its kept files and its changes."""
        return self.post_needs | {"o"}

    @property
    def report_needs(self) -> frozenset[str]:
        """The capabilities that read all of its `ended`, whose note may quote its pattern."""
        of_file = "o" * bool(self.is_pipeline or self.job)
        return (self.output_needs if self.started else frozenset()) | {*"j" * bool(self.pattern), *of_file}

    @property
    def has_read_items(self) -> bool:
        """Of the memory, that are not public. Only a run user has tools."""
        return "user" in (self.started or {}) and sealed_files.has_read_items(self.project_id, self.hash)

    @property
    def is_sealed(self) -> bool:
        """Whether its words are encrypted in Fossil, because it has read what is in no clone: such items, or chat."""
        if self.has_read_items:
            return True
        return "C" in self.tool_needs and not audience.may_copy(self.project, needs="C", to="og")

    def pack(self, content: bytes) -> bytes:
        """Its log, a kept file or any other of its words, as a file for Fossil."""
        return sealed_files.pack(self.project_id, content, sealed=self.is_sealed)

    @property
    def is_for_another_request(self) -> bool:
        """It is a check or a build, such as of a stage, a comparison or a change."""
        asked = Artifact.objects.filter(project=self.project_id, hash=self.cause, kind__in=("post", "ticket_change"))
        return self.sender.is_server and "prompt" not in self.request and asked.exists()

    @property
    def is_of_comparison(self) -> bool:
        """An attempt, its check or the baseline, or a job of one of them."""
        asked = self.pipeline or self
        if "protect" in asked.request or not asked.cause:
            return "protect" in asked.request
        return Run.objects.filter(project=self.project_id, cause=asked.cause, request__has_key="attempt").exists()

    def checked_in_by(self) -> str:
        """The run that made the check-in which caused this one, if any."""
        if self.job:  # its cause is its pipeline
            return ""
        made = Checkin.objects.filter(artifact__project=self.project_id, artifact__hash=self.cause)
        return made.values_list("run", flat=True).first() or ""

    def prompt_for(self, actor: Actor) -> str:
        return self.prompt if actor.can("j") or not self.is_attempt else ""

    def note_for(self, actor: Actor) -> str:
        """A run gets only what was posted, which it may repeat."""
        is_cleared = actor.principal == self.principal or actor.capabilities >= self.report_needs
        is_whole = is_cleared and not actor.run and not self.is_closed_to_model_of(actor)
        return str((self.whole_ended if is_whole else self.ended or {}).get("note", ""))

    def is_closed_to_model_of(self, actor: Actor) -> bool:
        """A hosted model must not get from its output what the memory would not give it."""
        return actor.clearance.hosted and self.has_read_items and not (actor.run and actor.run.id == self.hash)

    def shows_output_to(self, actor: Actor) -> bool:
        if self.is_closed_to_model_of(actor):
            return False
        return actor.principal == self.principal or actor.capabilities >= self.output_needs


@lru_cache(8)
def _jobs(content: bytes) -> Jobs:
    return Jobs.read(json.loads(content))


class Lease(models.Model):
    """A node's claim to a run. It lives in the database alone."""

    run = models.OneToOneField(Run, models.DO_NOTHING, primary_key=True, db_constraint=False)
    node = models.TextField()
    claim = models.CharField(max_length=32, help_text="Tells two claims by one node apart. Empty if it was lost.")
    renewed = models.DateTimeField()
    started = models.JSONField(null=True, help_text="The `started` that goes with what the node was told.")
    needs = models.CharField(
        max_length=10, default="", db_default="", help_text="The capabilities behind what the run has read with tools."
    )
    in_slot = models.BooleanField(default=True, db_default=True, help_text="False while only its result waits.")

    ref = Ref()
    """Of its check-in, as it was judged at the claim. It is not stored."""


class FetchFailure(models.Model):
    """How often nodes could not fetch a waiting run's files. It lives in the database alone."""

    run = models.CharField(max_length=120, primary_key=True, help_text="That run's key.")
    count = models.SmallIntegerField(default=0)
    cause = models.TextField(help_text="The last one.")
    at = models.DateTimeField(auto_now=True)


class Turn(models.Model):
    """When a node last claimed a run of this person's. It lives in the database alone."""

    principal = models.TextField(primary_key=True)
    at = models.DateTimeField()


class Trial(models.Model):
    """The last trial of a run that a person does. It lives in the database alone."""

    claim = models.CharField(max_length=32, primary_key=True)
    run = models.CharField(max_length=120, db_index=True, help_text="That run's key.")
    plan = models.JSONField()
    checkin = models.CharField(max_length=64)
    status = models.CharField(max_length=10, default=State.WAITING.value, db_index=True)
    node = models.TextField(default="")
    at = models.DateTimeField(default=timezone.now, help_text="When it was asked for, or its node last spoke of it.")
    note = models.TextField(default="")
    text = models.TextField(default="")
