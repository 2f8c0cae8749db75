from collections.abc import Collection
from itertools import islice

from django.urls import reverse

from core.mirror.models import Project, WikiVersion
from core.mirror.pages import ActivePage
from ocxlib.protocol import pages


class Pack(ActivePage):
    """Wiki pages at the versions that an admin approved. Its prose is its summary."""

    schema = pages.Pack

    def get_absolute_url(self) -> str:
        return reverse("pack", args=[self.project_id, self.name])

    @property
    def title(self) -> str:
        return str((self.settings or {}).get("title") or self.name)

    @property
    def pages(self) -> dict[str, str]:
        """Each page's approved version."""
        return dict((self.settings or {}).get("pages", {}))

    def approved(self, names: Collection[str]) -> dict[str, WikiVersion]:
        """One that is shunned, absent or of another page is left out."""
        wanted = self.pages
        versions = WikiVersion.objects.filter(
            artifact__project=self.project_id, artifact__hash__in=[wanted[name] for name in names if name in wanted]
        )
        return {
            each.name: each
            for each in versions.select_related("artifact")
            if wanted.get(each.name) == each.artifact.hash
        }


def latest_keys(project: Project, names: Collection[str]) -> dict[str, tuple[int, str]]:
    """The key and the hash of each page's version that Fossil shows."""
    latest: dict[str, tuple[int, str]] = {}
    rest = iter(names)
    while batch := list(islice(rest, 500)):
        versions = WikiVersion.objects.filter(project=project, name__in=batch)
        in_order = versions.order_by("artifact__claimed_date", "artifact__position")
        latest |= {name: (pk, version) for name, pk, version in in_order.values_list("name", "pk", "artifact__hash")}
    return latest


def latest_versions(project: Project, names: Collection[str]) -> dict[str, WikiVersion]:
    keys = [pk for pk, _ in latest_keys(project, names).values()]
    return {each.name: each for each in WikiVersion.objects.select_related("artifact").in_bulk(keys).values()}
