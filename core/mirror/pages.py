"""Which version of a configuring page is active."""

from typing import Any, ClassVar

from django.db import models
from django.db.models import QuerySet

from ocxlib.fossil import artifacts
from ocxlib.protocol import message_finder
from ocxlib.protocol.pages import App, Branch, Page, defines_ocx
from ocxlib.protocol.schemas import Invalid

from .handlers import handlers
from .models import Mirrored, Project, WikiVersion


class ActivePage(Mirrored):
    """A configuring page as an admin last wrote it. A broken one has an error instead of settings."""

    schema: ClassVar[type[Page]]

    name = models.TextField()
    version = models.CharField(max_length=64)
    prose = models.TextField()
    settings = models.JSONField(null=True)
    fault = models.TextField()

    class Meta:
        abstract = True
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_%(class)s")]

    def __str__(self) -> str:
        return self.key

    @property
    def key(self) -> str:
        return self.schema.prefix + self.name

    @classmethod
    def follow(cls, project: Project, key: str, version: WikiVersion | None) -> None:
        """Keeps the row equal to the page's active version, if the page is of this kind."""
        if not key.startswith(cls.schema.prefix):
            return
        name = key.removeprefix(cls.schema.prefix)
        earlier = cls._default_manager.filter(project=project, name=name)
        if not version:
            earlier.delete()
        else:
            page = cls(
                project=project, name=name, version=version.artifact.hash, prose=message_finder.prose(version.text)
            )
            page.pk = earlier.values_list("pk", flat=True).first()  # it is in the address of its form
            page.settings, page.fault = page.read(version.text)
            page.save()

    def read(self, text: str) -> tuple[dict[str, Any] | None, str]:
        """The settings, or the fault."""
        if fault := self.schema.name_error(self.project_id, self.name):
            return None, fault
        try:
            return self.schema.from_text(text).fields(), ""
        except Invalid as error:
            return None, str(error)

    @classmethod
    def follow_all(cls, project: Project) -> None:
        written = WikiVersion.objects.filter(project=project, key__startswith=cls.schema.prefix)
        keys = {
            *written.values_list("key", flat=True),
            *(row.key for row in cls._default_manager.filter(project=project)),
        }
        for key in sorted(keys):
            cls.follow(project, key, active(project, key))


def versions(project: Project, key: str) -> QuerySet[WikiVersion]:
    """The newest first, by receipt."""
    found = WikiVersion.objects.filter(key=key, project=project)
    return found.select_related("artifact__receipt").order_by("-artifact__position")


def active(project: Project, key: str) -> WikiVersion | None:
    """An admin's empty version removes the page."""
    version = versions(project, key).filter(trusted=True).first()
    return version if version and version.text.strip() else None


def is_for_operators(project: Project, key: str, text: str) -> bool:
    """Whether a version with this text would define, change or remove the app that is OCX itself."""
    before = active(project, key) if key.startswith(App.prefix) else None
    return defines_ocx(key, text) or bool(before and defines_ocx(key, before.text))


def is_description(project: Project, version: WikiVersion) -> bool:
    """Fossil shows `branch/NAME` as a branch's description, which anyone may write while it is no gate."""
    if not version.key.startswith(Branch.prefix):
        return False
    return not any(each and Branch.is_meant_by(each.text) for each in (version, active(project, version.key)))


def announce(project: Project, key: str) -> None:
    handlers().page_changed(project, key, active(project, key))


def read_again(project: Project) -> None:
    """Another version of OCX may have mirrored them, and have refused what this one takes, or the reverse."""
    changed = []
    for model in ActivePage.__subclasses__():
        for row in model._default_manager.filter(project=project):
            version = active(project, row.key)
            if version and row.read(version.text) != (row.settings, row.fault):
                model.follow(project, row.key, version)
                changed.append(row.key)
    for key in changed:  # only now, since a receiver may read any of the others
        announce(project, key)


def next_version(project: Project, key: str, user: str, text: str) -> artifacts.WikiPage:
    last = versions(project, key).first()
    if not last:
        return artifacts.WikiPage(date=artifacts.next_date(), user=user, name=key, text=text)
    return artifacts.WikiPage(date=last.next_date(), user=user, name=last.name, text=text, previous=last.artifact.hash)
