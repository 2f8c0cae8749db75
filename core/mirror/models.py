"""Rows name each other by hash, because what one refers to may be held, shunned or yet to arrive."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import copy
from datetime import datetime, timedelta
from typing import ClassVar

from django.conf import settings
from django.core.exceptions import ObjectDoesNotExist
from django.db import models
from django.http import Http404
from django.utils import timezone

from ocxlib import site
from ocxlib.errors import Busy, Corrupt, OcxError
from ocxlib.fossil import artifacts, checkins, pool, users, wal_permissions
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import globs
from ocxlib.protocol.constants import SERVER


class Rebuilding(Busy):
    def __init__(self, project: str) -> None:
        super().__init__(f"OCX is rebuilding its mirror of the project {project} from Fossil. Try again soon.")
        self.project = project


class Project(models.Model):
    """How far the mirror has read one repository."""

    name = models.CharField(max_length=50, primary_key=True)
    cursor = models.BigIntegerField(default=0, help_text="The last receipt that is mirrored whole.")
    fingerprint = models.TextField(default="")
    attached_at = models.BigIntegerField(default=0, help_text="Requests up to this receipt are history.")
    horizon = models.BigIntegerField(default=0, help_text="In a rebuild, the receipt of OCX's last write.")
    ready = models.BooleanField(default=False, help_text="The first sync, or the last rebuild, is over.")
    generation = models.BigIntegerField(default=0, db_default=0, help_text="How often it has become ready.")
    has_old_rows = models.BooleanField(default=False, db_default=False, help_text="A rebuild is yet to delete them.")
    held_up = models.BooleanField(default=False, db_default=False, help_text="Another program has its write lock.")
    paused_until = models.DateTimeField(null=True, help_text="One of its runs could not start, so none is offered.")
    start_fault = models.TextField(default="", db_default="", help_text="Why Fossil refused that `started`, if it did.")
    shun_digest = models.TextField(default="")
    chat_cursor = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return self.name

    def open(self) -> AbstractContextManager[Repository]:
        return pool.borrow(site.load().project(self.name).path)

    @property
    def code(self) -> str:
        """Fossil's id of the project. It is empty while there is no repository to read."""
        with suppress(OcxError), self.open() as repository:
            return repository.project_code
        return ""

    @property
    def url(self) -> str:
        return site.load().fossil_url(self.name, settings.PUBLIC_FOSSIL_URL)

    @classmethod
    def attached(cls) -> list["Project"]:
        """The home project first."""
        known = {each.name: each for each in cls.objects.all()}
        return [known[each.name] for each in site.load().projects if each.name in known]

    @property
    def fault(self) -> str:
        """Why its repository cannot be read, or nothing."""
        try:
            with self.open() as repository:
                repository.last_receipt()
                users.find(repository, SERVER)  # every page and sign-in reads each project's users and settings
        except (OcxError, Corrupt) as error:
            return str(error)
        return ""

    @property
    def is_paused(self) -> bool:
        """Or was so lately that the next try may be yet to come."""
        return bool(self.paused_until and timezone.now() < self.paused_until + timedelta(seconds=10))

    def refusals(self) -> list[str]:
        """Why Fossil does not take OCX's writes."""
        kept = Outgoing.objects.filter(project=self).exclude(fault="").values_list("fault", flat=True)
        return sorted({*kept, self.start_fault * self.is_paused} - {""})

    @property
    def is_unwritable(self) -> bool:
        path = site.load().project(self.name).path
        return path.is_file() and bool(wal_permissions.problem(path))

    @property
    def lock_warning(self) -> str:
        text = "Another program holds its write lock, so its runs and OCX's writes wait. End that program. "
        return f"{text}To see which use the file, run: fuser {site.load().project(self.name).path}" * self.held_up

    def require_whole(self) -> None:
        """Raises unless the mirror has been whole ever since this instance was loaded."""
        if not Project.objects.filter(name=self.name, ready=True, generation=self.generation).exists():
            raise Rebuilding(self.name)

    @contextmanager
    def whole(self, *, writing: bool = False) -> Iterator[None]:
        """Lets no answer out that may rest on half a mirror. A write's transaction sees to that itself."""
        if not self.ready:
            raise Rebuilding(self.name)
        before = copy(self)  # a catch-up inside brings `self` up to date
        try:
            yield
        except Busy:
            raise
        except (OcxError, Http404, ObjectDoesNotExist):
            before.require_whole()
            raise
        if not writing:
            before.require_whole()

    @classmethod
    def readable(cls) -> list["Project"]:
        """For whatever spans projects, and must go on without one that is missing or damaged."""
        return [each for each in cls.attached() if not each.fault]

    @classmethod
    def named(cls, name: str) -> "Project | None":
        """Among the attached ones. With no name, the home project."""
        return next((each for each in cls.attached() if name in ("", each.name)), None)

    @classmethod
    def all_ready(cls) -> list["Project"]:
        return [each for each in cls.attached() if each.ready]


class Mirrored(models.Model):
    """A row that follows from Fossil. A rebuild deletes them all."""

    outlasts_rebuild: ClassVar[bool] = False
    """Other projects need these rows meanwhile, so the `rebuilt` handler corrects them instead."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return getattr(self, "hash", "")[:10] or f"{self._meta.verbose_name} {self.pk}"


class Receipt(Mirrored):
    number = models.BigIntegerField()
    sender = models.TextField(help_text="The login, as it was when first seen.")
    at = models.DateTimeField()
    address = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "number"], name="one_receipt")]

    def __str__(self) -> str:
        return f"{self.number}, from {self.sender or 'a visitor'}"


class Artifact(Mirrored):
    """A structural artifact. Files stay in Fossil, and held artifacts are not here until approved."""

    hash = models.CharField(max_length=64)
    digest = models.CharField(max_length=64, db_index=True, help_text="Its SHA3 name, whatever `hash` is.")
    kind = models.CharField(max_length=20)
    receipt = models.ForeignKey(Receipt, models.CASCADE)
    position = models.BigIntegerField(help_text="Sorts by receipt, and within one by arrival.")
    turn = models.BigIntegerField(default=0, help_text="When it is read: its position, or later if it was held.")
    released_at = models.DateTimeField(null=True, help_text="When it stopped being held, if its turn is later.")
    uid = models.BigIntegerField(default=0)
    sender = models.TextField()
    claimed_user = models.TextField()
    claimed_date = models.DateTimeField()
    own = models.BooleanField(help_text="OCX's writer sent it, as the server or as a node.")
    is_file = models.BooleanField(help_text="A check-in held it as a file when it was first seen.")
    in_broken_push = models.BooleanField(
        default=False, db_default=False, help_text="Its push was not whole, so it may be a checked-in file."
    )
    role = models.CharField(max_length=10, default="", help_text="The sender's, where it mattered.")
    unread = models.BooleanField(default=False, help_text="It is yet to be searched for a message.")
    shunned = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "hash"], name="one_artifact")]
        indexes = [
            models.Index(fields=["project", "turn"], condition=models.Q(unread=True), name="unread_in_turn"),
            models.Index(fields=["project", "kind", "id"], name="artifact_by_kind"),
        ]

    @property
    def heard_at(self) -> datetime:
        return self.released_at or self.receipt.at


class Verdict(Mirrored):
    """From this turn on, messages under a Fossil uid came from this login, in this role."""

    uid = models.BigIntegerField()
    turn = models.BigIntegerField()
    login = models.TextField()
    role = models.CharField(max_length=10)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "uid", "turn"], name="one_verdict")]


_IN_ORDER = models.Index(fields=["project", "artifact"], name="%(class)s_in_order")


class Content(Mirrored):
    """What an artifact says. Shunning the artifact deletes it."""

    artifact = models.OneToOneField(Artifact, models.CASCADE, primary_key=True)

    class Meta:
        abstract = True
        indexes = [_IN_ORDER]

    def __str__(self) -> str:
        return str(self.artifact)


class Thread(Mirrored):
    root = models.CharField(max_length=64)
    title = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "root"], name="one_thread")]

    def __str__(self) -> str:
        return self.title


TITLE_START = models.Func("title", template="substr(%(expressions)s, 1, 100)", output_field=models.TextField())
"""PostgreSQL indexes no long text, and SQLite uses no expression with a parameter."""


class Post(Content):
    """One version of a forum post."""

    thread = models.CharField(max_length=64)
    parent = models.CharField(max_length=64)
    previous = models.CharField(max_length=64, help_text="The version that this one edits.")
    title = models.TextField()
    mimetype = models.TextField()
    text = models.TextField()

    class Meta:
        indexes = [
            _IN_ORDER,
            models.Index(fields=["thread", "artifact"], name="posts_by_thread"),
            models.Index(fields=["thread"], condition=~models.Q(previous=""), name="edits_by_thread"),
            models.Index(TITLE_START, condition=models.Q(parent=""), name="roots_by_title"),
        ]


class Ticket(Mirrored):
    uuid = models.CharField(max_length=64)
    title = models.TextField()
    fields = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "uuid"], name="one_ticket")]

    def __str__(self) -> str:
        return self.title


class TicketChange(Content):
    ticket = models.CharField(max_length=64, db_index=True)
    fields = models.JSONField(help_text="What it sets on the ticket.")
    mimetype = models.TextField()
    text = models.TextField(help_text="Its comment.")


def posts_of(project: Project, topic: str, on_ticket: bool) -> models.QuerySet[Post] | models.QuerySet[TicketChange]:
    """Those of a thread or a ticket, each as it was first sent."""
    if on_ticket:
        return TicketChange.objects.filter(project=project, ticket=topic).exclude(text="")
    return Post.objects.filter(project=project, thread=topic, previous="")


class WikiVersion(Content):
    name = models.TextField()
    key = models.TextField(db_index=True, help_text="The folded name of a page that configures OCX.")
    previous = models.CharField(max_length=64)
    mimetype = models.TextField()
    text = models.TextField()
    trusted = models.BooleanField(default=False, help_text="An admin wrote it. The last such is active.")

    class Meta:
        indexes = [_IN_ORDER, models.Index(fields=["name", "project"], name="wiki_by_name")]

    def next_date(self) -> datetime:
        """For a version that replaces it. Fossil shows the one with the latest date, whatever its clock said."""
        return artifacts.after(self.artifact.claimed_date)


class Checkin(Content):
    comment = models.TextField()
    parents = models.JSONField()
    branch = models.TextField()
    tags = models.JSONField(help_text="The names that it can be checked out by.")
    run = models.CharField(
        max_length=64, default="", db_index=True, help_text="The run that it names. Anyone can name one."
    )

    def is_tip_of(self, branches: list[str]) -> bool:
        """Of a branch that one of these globs names. One that was put aside is no tip."""
        if not globs.matches(self.branch, branches, any_case=True):
            return False
        with self.project.open() as repository:
            name = self.artifact.hash
            return checkins.is_leaf(repository, name) and not checkins.is_put_aside(repository, name)


class Tag(Mirrored):
    """One card of a control artifact."""

    artifact = models.ForeignKey(Artifact, models.CASCADE)
    target = models.CharField(max_length=64, db_index=True)
    sign = models.CharField(max_length=1)
    name = models.TextField()
    value = models.TextField()


class Technote(Content):
    """One version of a technote."""

    uuid = models.CharField(max_length=64)
    previous = models.CharField(max_length=64)
    shown_at = models.DateTimeField()
    comment = models.TextField()
    mimetype = models.TextField()
    text = models.TextField()


class Attachment(Content):
    target = models.TextField()
    filename = models.TextField()
    content = models.CharField(max_length=64, help_text="The file's hash, or empty where it is withdrawn.")
    comment = models.TextField()


class ChatMessage(Mirrored):
    number = models.BigIntegerField()
    at = models.DateTimeField()
    sender = models.TextField()
    text = models.TextField()
    filename = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "number"], name="one_chat_message")]


class Deferred(Mirrored):
    """An artifact behind the cursor that is held, shunned, not yet indexed, or a delta whose base has not come."""

    hash = models.CharField(max_length=64)
    settling = models.BooleanField(default=False, help_text="It waits for the rest of its push, for a time.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "hash"], name="one_deferral")]


class Finding(Mirrored):
    """Something in the record that breaks the protocol. `ocx audit` lists them."""

    artifact = models.CharField(max_length=64)
    sender = models.TextField()
    kind = models.CharField(max_length=20)
    note = models.TextField()


class Outgoing(models.Model):
    """An artifact that OCX is writing. The row goes once the artifact is mirrored."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    sender = models.TextField()
    hash = models.CharField(max_length=64)
    content = models.BinaryField()
    key = models.CharField(max_length=100, db_index=True, help_text="What it answers, such as ended/RUN.")
    fault = models.TextField(default="", help_text="Why Fossil last refused it.")


class Heartbeat(models.Model):
    """When a service of the server was last alive, and since when without a break."""

    part = models.CharField(max_length=20, primary_key=True)
    since = models.DateTimeField()
    at = models.DateTimeField()

    class Meta:
        db_table = "mirror_pulse"


class WriteKey(models.Model):
    """A caller's Idempotency-Key: what it wrote, and what it was answered.

    One whose digest is its artifact's own hash says only that OCX wrote that, which a rebuild must still know.
    """

    digest = models.CharField(max_length=64, primary_key=True, help_text="Of the login and the key.")
    request = models.CharField(max_length=64, help_text="A digest of what was asked.")
    artifact = models.CharField(max_length=64, default="")
    answer = models.JSONField(null=True)
    at = models.DateTimeField(auto_now_add=True, db_index=True)
