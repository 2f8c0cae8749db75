from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any, Self

from django.db import models
from django.db.models.functions import RowNumber
from django.urls import reverse
from django.utils import timezone

from core.accounts.people import Actor
from core.mirror import authority
from core.mirror import pages as wiki
from core.mirror.conversation import Topic
from core.mirror.models import Checkin, Mirrored, Project
from core.mirror.pages import ActivePage
from ocxlib import archives
from ocxlib.fossil import checkins
from ocxlib.protocol import globs, pages, release_messages
from ocxlib.protocol.constants import INSTALLED, Kind, Outcome, Role
from ocxlib.protocol.planner import Sender
from ocxlib.protocol.schemas import Invalid
from runs.models import Run

from .host.spec import Spec
from .kinds import KINDS, AppKind

_MESSAGE_CHARACTERS = 100
_AUTHOR_CHARACTERS = 60


class App(ActivePage):
    schema = pages.App

    last_good = models.JSONField(null=True, help_text="The last settings that were valid. A typo stops no site.")
    domain = models.TextField(default="", db_index=True)
    since = models.BigIntegerField(
        default=0, db_default=0, help_text="Where its page was last emptied. What came before was another app's."
    )

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.last_good = self.settings or self._earlier_settings()
        self.domain = (self.last_good or {}).get("domain", "")
        self.since = self._last_emptied() if self.kind.is_hosted else 0  # any other kind keeps running without a page
        super().save(*args, **kwargs)

    def get_absolute_url(self) -> str:
        if "/" in self.name:  # it is broken, and the list says why
            return reverse("apps", args=[self.project_id])
        return reverse("app", args=[self.project_id, self.name])

    def _last_emptied(self) -> int:
        written = wiki.versions(self.project, self.key).filter(trusted=True).values_list("artifact__position", "text")
        return next((position for position, text in written if not text.strip()), 0)

    def _earlier_settings(self) -> dict[str, Any] | None:
        if pages.App.name_error(self.project_id, self.name):
            return None
        for version in wiki.versions(self.project, self.key).filter(trusted=True).iterator():
            if not version.text.strip():
                break
            try:
                return pages.App.from_text(version.text).fields()
            except Invalid:
                continue
        return None

    @classmethod
    def named(cls, project: str, name: str) -> Self | None:
        return cls.objects.filter(project=project, name=name).select_related("project").first()

    @classmethod
    def all_ready(cls) -> list["App"]:
        """Of the projects that are attached and mirrored whole, those of the home project first."""
        projects = Project.all_ready()
        apps = App.objects.filter(last_good__isnull=False, project__in=projects).select_related("project")
        return sorted(apps, key=lambda app: projects.index(app.project))

    @property
    def rules(self) -> pages.App:
        """Who may accept and visit, and at which addresses. These follow the page, and no release fixes them."""
        return pages.App.read(self.last_good or {"serve": "static"})

    @property
    def kind(self) -> AppKind:
        return KINDS[self.last_good["serve"] if self.last_good else "static"]

    def accepts(self, sender: Sender) -> bool:
        return sender.is_among(self.rules.accept) and (
            not self.kind.operators_only or authority.is_operator(sender.login)
        )

    def is_maintained_by(self, actor: Actor) -> bool:
        """Whether they may read its log and its health."""
        return actor.sender.role.develops or self.accepts(actor.sender)

    def shows_to(self, actor: Actor) -> bool:
        """Its releases, previews and requests."""
        return actor.sender.role.develops or (actor.can("o") and actor.can("2")) or self.accepts(actor.sender)

    def _rows(self, model: type[Mirrored]) -> models.QuerySet[Any]:
        return model._default_manager.filter(models.Q(project=self.project_id, app=self.name)).order_by("-position")

    @property
    def requests(self) -> models.QuerySet["Request"]:
        return self._rows(Request)

    @property
    def releases(self) -> models.QuerySet["Release"]:
        """That of the latest request first."""
        return self._rows(Release)

    @property
    def servings(self) -> models.QuerySet["Serving"]:
        return self._rows(Serving).filter(position__gt=self.since)

    @property
    def rejections(self) -> models.QuerySet["Rejection"]:
        return self._rows(Rejection)

    @property
    def executions(self) -> models.QuerySet["Execution"]:
        return self._rows(Execution)

    def inherited(self, row: "Release | Request") -> bool:
        """Whether this is of an earlier app that had the same name."""
        return row.position < self.since

    @property
    def current(self) -> "Release | None":
        return self.kind.current(self)

    @property
    def next(self) -> "Release | None":
        return App.next_of([self]).get(self.name)

    @staticmethod
    def next_of(apps: Sequence["App"]) -> dict[str, "Release"]:
        """By name, for apps of one project: the latest release of the branches that each is released from.

        It may be the served one. An app has none if that was rejected or withdrawn, or failed a check.
        """
        by_name, latest = {app.name: app for app in apps}, dict[str, Release]()
        if not apps:
            return {}
        of_it = {"project": models.OuterRef("project"), "app": models.OuterRef("app")}
        since = App.objects.filter(project=models.OuterRef("project"), name=models.OuterRef("app")).values("since")
        servings = Serving.objects.filter(**of_it, position__gt=models.Subquery(since)).order_by("-position")
        releases = Release.objects.filter(project=apps[0].project_id, app__in=by_name).annotate(
            last_served=models.Subquery(servings.values("release")[:1]),
            was_served=models.Exists(servings.filter(release=models.OuterRef("hash"))),
            was_rejected=models.Exists(Rejection.objects.filter(**of_it, release=models.OuterRef("hash"))),
        )
        main = apps[0].main_branch
        for release in newest_of_each_branch(releases):
            if release.app not in latest and by_name[release.app].releases_from(release.branch, main):
                latest[release.app] = release
        failed = Release.failing(latest.values())
        return {
            name: each
            for name, each in latest.items()
            if vars(each)["last_served"] == each.hash
            or not (vars(each)["was_served"] or vars(each)["was_rejected"] or each.hash in failed)
        }

    @property
    def main_branch(self) -> str:
        with Project(name=self.project_id).open() as repository:
            return checkins.main_branch(repository)

    @property
    def released_from(self) -> str:
        """Those branches, in words."""
        return ", ".join(self.rules.branches) or self.main_branch

    def releases_from(self, branch: str, main: str = "") -> bool:
        """Whether this branch's releases become next. `main` spares looking the main branch up again."""
        if self.rules.branches:
            return bool(branch) and globs.matches(branch, self.rules.branches, any_case=True)
        return branch == (main or self.main_branch)

    def branch_previews(self) -> dict[str, "Release"]:
        """Each branch's release of its newest check-in, that of the latest request first."""
        return {release.branch: release for release in newest_of_each_branch(self.releases)}

    @property
    def history(self) -> list[release_messages.Switched]:
        served = [release_messages.Switched(*each) for each in self.servings.reverse().values_list("kind", "release")]
        if installed := self.installed:
            now = release_messages.Switched(Kind.ROLLBACK, (self.current or installed).hash)
            return [release_messages.Switched(Kind.ACCEPT, installed.hash), *served, now]
        return served

    @property
    def previous(self) -> "Release | None":
        """Where a rollback goes by default."""
        name = release_messages.one_before(self.history, set(self.rejections.values_list("release", flat=True)))
        return self.release_named(name) if name else None

    @property
    def installed(self) -> "Release | None":
        """What ran before its first release, if its kind has such a thing. It is in no table."""
        return self.kind.installed(self)

    def release_named(self, name: str) -> "Release | None":
        installed = self.installed
        return installed if installed and name == installed.hash else self.releases.filter(hash=name).first()


def newest_of_each_branch(releases: models.QuerySet["Release"]) -> models.QuerySet["Release"]:
    """Staging a tag or an old check-in does not take a branch backwards."""
    rank = models.Window(RowNumber(), partition_by=["app", "branch"], order_by=["-checkin_position", "-position"])
    return releases.exclude(branch="").annotate(rank=rank).filter(rank=1).order_by("-position")


def _first_line(text: str, most: int) -> str:
    line = text.strip().partition("\n")[0].strip()
    return line if len(line) <= most else line[: most - 1] + "…"


class Request(Mirrored):
    """A `stage`, `accept`, `rollback` or `reject`, and its one answer."""

    hash = models.CharField(max_length=64)
    position = models.BigIntegerField()
    kind = models.CharField(max_length=10)
    app = models.TextField()
    thread = models.CharField(max_length=64)
    on_ticket = models.BooleanField()
    asker = models.TextField()
    role = models.CharField(max_length=10)
    asked_at = models.DateTimeField()
    fields = models.JSONField()
    app_version = models.CharField(max_length=64, help_text="The version of the app's page when it was asked.")
    denied = models.BooleanField(default=False, help_text="The sender may neither stage nor accept.")
    refusal = models.TextField(default="", help_text="Until it is answered: why it will be declined.")

    answer = models.CharField(max_length=10, default="", help_text="The answer's kind.")
    answer_hash = models.CharField(max_length=64, default="")
    note = models.TextField(default="")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "hash"], name="one_request")]
        indexes = [
            models.Index(fields=["position"], condition=models.Q(answer=""), name="requests_unanswered"),
            models.Index(fields=["project", "app", "position"], name="requests_of_app"),
        ]

    def get_absolute_url(self) -> str:
        return reverse("app-request", args=[self.project_id, self.app, self.hash])

    @property
    def topic(self) -> Topic:
        return Topic(self.thread, self.on_ticket)

    @property
    def sender(self) -> Sender:
        return Sender(self.asker, Role(self.role))

    @property
    def runs(self) -> models.QuerySet[Run]:
        return Run.objects.filter(project=self.project_id, cause=self.hash).order_by("position")

    @property
    def build(self) -> Run | None:
        return self.runs.filter(request__has_key="archive").first()

    def subject(self, app: App) -> "Release | None":
        """The release that it names. For a `stage` that is in no table, and has its check-in's hash."""
        if self.kind != Kind.STAGE:
            return app.release_named(self.fields.get("release", ""))
        checkin = (build.request if (build := self.build) else self.fields).get("checkout", "")
        release = Release(hash=checkin, **Release.copied_from(self.project_id, checkin))
        return release if release.branch else None

    @property
    def status(self) -> str:
        return self.answer or {"stage": "staging", "reject": "rejecting"}.get(self.kind, "switching")

    def is_older_than(self, seconds: float) -> bool:
        return timezone.now() - self.asked_at > timedelta(seconds=seconds)


class Release(Mirrored):
    """A `staged`. What it copies from its check-in changes when that is moved to another branch, or shunned."""

    hash = models.CharField(max_length=64)
    position = models.BigIntegerField(help_text="Its request's.")
    app = models.TextField()
    request = models.CharField(max_length=64)
    asker = models.TextField()
    at = models.DateTimeField()
    checkin = models.CharField(max_length=64)
    branch = models.TextField(default="", db_default="", help_text="Its check-in's, unless that was shunned.")
    message = models.TextField(default="", db_default="", help_text="How its check-in's comment begins.")
    author = models.TextField(default="", db_default="")
    checkin_position = models.BigIntegerField(
        default=0, db_default=0, help_text="Orders a branch's check-ins. A date could lie in the future."
    )
    archive = models.CharField(max_length=64)
    app_version = models.CharField(max_length=64)
    settings = models.JSONField(null=True, help_text="Those of that version, unless it was shunned.")
    run = models.CharField(max_length=64)
    checks = models.JSONField()
    label = models.CharField(max_length=63, db_index=True, help_text="The first part of its preview's host name.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "hash"], name="one_release")]
        indexes = [models.Index(fields=["project", "app", "position"], name="releases_of_app")]

    def get_absolute_url(self) -> str:
        return reverse("app-release", args=[self.project_id, self.app, self.hash])

    @staticmethod
    def copied_from(project: str, checkin: str) -> dict[str, Any]:
        """The fields that follow from its check-in."""
        rows = Checkin.objects.filter(artifact__project=project, artifact__hash=checkin)
        if not (found := rows.select_related("artifact").first()):
            return {"branch": "", "message": "", "author": "", "checkin_position": 0}
        sender, claimed = found.artifact.sender, _first_line(found.artifact.claimed_user, _AUTHOR_CHARACTERS)
        return {
            "branch": found.branch,
            "message": _first_line(found.comment, _MESSAGE_CHARACTERS),
            # Anyone can write any name on a check-in. Only the sender is proved.
            "author": sender if claimed == sender else f"{claimed} via {sender or 'a visitor'}",
            "checkin_position": found.artifact.position,
        }

    @property
    def title(self) -> str:
        """Its branch, message and author. It is for those who may read the code."""
        return f'{self.branch}, "{self.message}", by {self.author}' if self.branch else ""

    def name_for(self, actor: Actor) -> str:
        if self.hash == INSTALLED:
            return "the installed version"
        title = self.title if reads_checkins(actor) else self.branch
        return f"{title} ({self.hash[:10]})" if title else self.hash[:10]

    @property
    def is_stored(self) -> bool:
        return not self.archive or archives.path_of(self.project_id, self.archive).exists()

    @property
    def check_runs(self) -> list[Run]:
        keys = [Run.key_of(self.project_id, name) for name in self.checks]
        return list(Run.objects.filter(pk__in=keys).order_by("position"))

    @staticmethod
    def failing(releases: Iterable["Release"]) -> set[str]:
        """The hashes of those with a check that has ended without passing."""
        owners = [(Run.key_of(each.project_id, name), each.hash) for each in releases for name in each.checks]
        runs = Run.objects.filter(pk__in=dict(owners)).exclude(outcome__in=["", Outcome.SUCCEEDED])
        failed = set(runs.values_list("pk", flat=True))
        return {release for key, release in owners if key in failed}

    @property
    def rejection(self) -> "Rejection | None":
        return Rejection.objects.filter(project=self.project_id, app=self.app, release=self.hash).first()

    @property
    def objection(self) -> str:
        """Why it must not be served, by what people and checks have said of it."""
        if rejection := self.rejection:
            return f"{rejection.person or 'Someone'} rejected it. Stage another release."
        return self.checks_objection

    @property
    def checks_objection(self) -> str:
        runs = {run.hash: run for run in self.check_runs}
        statuses = {
            runs[name].title if name in runs else name[:10]: getattr(runs.get(name), "status", "")
            for name in self.checks
        }
        return release_messages.checks_objection(statuses)

    @property
    def kind(self) -> AppKind:
        if self.settings:
            return KINDS[self.settings["serve"]]
        return (App.named(self.project_id, self.app) or App()).kind

    def opens_to(self, app: App, actor: Actor) -> bool:
        """Its preview, and what that prints."""
        return authority.is_operator(actor.login) if self.kind.operators_only else app.shows_to(actor)

    def spec(self, app: App, *, preview: bool) -> Spec:
        fields = self.settings or app.rules.fields()
        return Spec(self.project_id, self.app, self.hash, preview, self.archive, self.checkin, fields)


def reads_checkins(actor: Actor) -> bool:
    """Whether a release's message and author are shown. A run could repeat them where others read."""
    return actor.can("o") and not actor.run


class Serving(Mirrored):
    """A `served`."""

    hash = models.CharField(max_length=64)
    position = models.BigIntegerField()
    app = models.TextField()
    release = models.CharField(max_length=64)
    kind = models.CharField(max_length=10, help_text="Its request's.")
    person = models.TextField()
    at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["project", "app", "position"], name="servings_of_app")]


class Rejection(Mirrored):
    """A `rejected`. Its reason is in its request."""

    hash = models.CharField(max_length=64)
    position = models.BigIntegerField()
    app = models.TextField()
    release = models.CharField(max_length=64, db_index=True)
    request = models.CharField(max_length=64)
    person = models.TextField()
    at = models.DateTimeField()


class Execution(Mirrored):
    """An `exec` that OCX wrote."""

    hash = models.CharField(max_length=64)
    position = models.BigIntegerField()
    app = models.TextField()
    release = models.CharField(max_length=64)
    command = models.TextField()
    person = models.TextField()
    at = models.DateTimeField()
