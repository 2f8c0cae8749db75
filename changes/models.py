import re
from typing import Self

from django.db import models
from django.urls import reverse

from core.accounts.people import Actor
from core.mirror import pages as wiki
from core.mirror.conversation import Topic
from core.mirror.models import Mirrored, Project, WikiVersion
from core.mirror.pages import ActivePage
from ocxlib.fossil.artifacts import WikiPage
from ocxlib.protocol import gate, pages, post_text
from ocxlib.protocol.constants import AGENT_PREFIX, Role
from ocxlib.protocol.planner import Sender
from runs import branches

OPEN, MERGED, CLOSED, QUEUED, HELD = "open", "merged", "closed", "queued", "held"
DELETED = "deleted"
"""The verdict of a review whose post was deleted."""
GONE = "Its branch, or its target, was closed, renamed or deleted."
"""The one reason for which OCX closes a change."""


class BranchRule(ActivePage):
    schema = pages.Branch

    class Meta(ActivePage.Meta):
        verbose_name = "gate"

    @classmethod
    def follow(cls, project: Project, key: str, version: WikiVersion | None) -> None:
        is_rule = key.startswith(cls.schema.prefix) and version and pages.Branch.is_meant_by(version.text)
        super().follow(project, key, version if is_rule else None)

    @classmethod
    def of(cls, project: Project, branch: str) -> Self | None:
        rules = {rule.name: rule for rule in cls.objects.filter(project=project)}
        return rules.get(gate.page_for(branch, rules) or "")

    @classmethod
    def copy_for(cls, project: Project, branch: str, other: str, login: str) -> WikiPage | None:
        """A page that holds the other branch to this one's gate too. None if it has its own, or a glob does that."""
        rule, present, key = cls.of(project, branch), cls.of(project, other), pages.key(cls.schema.prefix + other)
        if not rule or (present and present.key in (key, rule.key)) or not (version := wiki.active(project, rule.key)):
            return None
        text = version.text
        if present and not rule.fault:
            ours, theirs = (pages.Branch.read(each.settings or {}) for each in (rule, present))
            checks, approvals = list(dict.fromkeys(theirs.checks + ours.checks)), max(theirs.approvals, ours.approvals)
            if set(checks) == set(theirs.checks) and approvals == theirs.approvals:
                return None
            text = post_text.block(cls.schema.kind, {"checks": checks, "approvals": approvals})
        return wiki.next_version(project, key, login, text)


class ChangeQuerySet(models.QuerySet["Change"]):
    def visible_to(self, actor: Actor) -> Self:
        kinds = actor.readable_topic_kinds if actor.can("o") else []
        readable = self.filter(project=actor.project, on_ticket__in=kinds)
        return readable.exclude(thread__in=actor.hidden_threads) if actor.hidden_threads else readable

    def latest_of(self, project: Project, branch: str) -> "Change | None":
        return self.filter(project=project, branch=branch).select_related("project").order_by("-position").first()


class Change(Mirrored):
    key = models.CharField(max_length=120, primary_key=True, help_text="PROJECT/HASH")
    hash = models.CharField(max_length=64, help_text="That of its `propose`.")
    position = models.BigIntegerField()
    thread = models.CharField(max_length=64, db_index=True)
    on_ticket = models.BooleanField()
    branch = models.TextField()
    target = models.TextField()
    title = models.TextField()
    text = models.TextField()
    author = models.TextField()
    run = models.CharField(max_length=64, default="", help_text="The run whose result opened it, if any.")
    ticket = models.CharField(max_length=64, default="", help_text="The one that it is for, if any.")
    opened_at = models.DateTimeField()

    state = models.CharField(max_length=10, default=OPEN)
    tip = models.CharField(max_length=64, help_text="As it was proposed, and at last as it was merged.")
    ended_by = models.TextField(default="")
    ended_at = models.DateTimeField(null=True)
    result = models.CharField(max_length=64, default="", help_text="The check-in that took it in.")
    due = models.BooleanField(default=True, help_text="Something has happened that may call for an act.")

    objects = ChangeQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["project", "state", "position"], name="changes_of_state"),
            models.Index(fields=["project", "branch", "position"], name="changes_of_branch"),
        ]

    def get_absolute_url(self) -> str:
        """Its branch's address may by now show a later change, and a browser would shorten one such as `a/../b`."""
        is_plain = re.fullmatch(r"[\w.@+/-]+", self.branch) and not {"", ".", ".."} & set(self.branch.split("/"))
        if not self.hash or (self.state == OPEN and is_plain):
            return branches.change_path(self.project_id, self.branch)
        return reverse("change-by-id", args=[self.project_id, self.hash])

    @property
    def topic(self) -> Topic:
        return Topic(self.thread, self.on_ticket)

    @property
    def is_by_agent(self) -> bool:
        return self.author.startswith(AGENT_PREFIX)


class Said(Mirrored):
    key = models.CharField(max_length=120, primary_key=True, help_text="PROJECT/HASH")
    hash = models.CharField(max_length=64)
    position = models.BigIntegerField()
    sender = models.TextField()
    role = models.CharField(max_length=10)
    at = models.DateTimeField()
    text = models.TextField()

    class Meta:
        abstract = True
        ordering = ["position"]

    @property
    def said_by(self) -> Sender:
        return Sender(self.sender, Role(self.role))


class Review(Said):
    change = models.ForeignKey(Change, models.CASCADE, related_name="reviews")
    checkin = models.CharField(max_length=64)
    base = models.CharField(max_length=64, default="", db_default="", help_text="Where it left its target, if known.")
    verdict = models.CharField(max_length=10)


class Comment(Mirrored):
    place = models.CharField(max_length=130, primary_key=True, help_text="PROJECT/HASH-NUMBER")
    key = models.CharField(max_length=20, help_text="Its id in messages.")
    change = models.ForeignKey(Change, models.CASCADE, related_name="comments")
    review = models.ForeignKey(Review, models.CASCADE, related_name="comments")
    number = models.SmallIntegerField()
    checkin = models.CharField(max_length=64, help_text="Where its file and its line are.")
    file = models.TextField()
    line = models.IntegerField()
    side = models.CharField(max_length=3)
    text = models.TextField()
    suggestion = models.TextField(null=True)  # noqa: DJ001, since an empty one removes the line
    resolved_by = models.TextField(default="")

    class Meta:
        ordering = ["review__position", "number"]


class Reply(Said):
    comment = models.ForeignKey(Comment, models.CASCADE, related_name="replies")


class Mention(Mirrored):
    change = models.ForeignKey(Change, models.CASCADE, related_name="mentions")
    hash = models.CharField(max_length=64, db_index=True, help_text="That of the post.")
    position = models.BigIntegerField()
    sender = models.TextField()
    login = models.CharField(max_length=300, db_index=True, help_text="As it was typed, in small letters.")


class Merge(Mirrored):
    """A request to merge."""

    key = models.CharField(max_length=120, primary_key=True, help_text="PROJECT/HASH")
    hash = models.CharField(max_length=64)
    position = models.BigIntegerField()
    change = models.ForeignKey(Change, models.CASCADE, related_name="merges")
    asker = models.TextField()
    asked_at = models.DateTimeField()
    checkin = models.CharField(max_length=64)
    onto = models.CharField(max_length=64, default="")
    override = models.JSONField(default=list)
    ticket = models.CharField(max_length=64, default="")
    state = models.CharField(max_length=10, default=QUEUED)
    note = models.TextField(default="")
    result = models.CharField(
        max_length=64, default="", db_index=True, help_text="It is set before the push, which a crash may follow."
    )

    class Meta:
        ordering = ["position"]
        indexes = [models.Index(fields=["project", "state", "position"], name="merges_of_state")]
