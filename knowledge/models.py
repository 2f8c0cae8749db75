from collections.abc import Collection
from itertools import islice

from django.urls import reverse

from ocxweb.mirror.models import Project, WikiVersion
from ocxweb.mirror.pages import PageInForce
from ocxweb.protocol import pages


class Pack(PageInForce):
    """Wiki pages at the versions that an admin approved. Its prose is its summary."""

    shape = pages.Pack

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


def latest_versions(project: Project, names: Collection[str]) -> dict[str, WikiVersion]:
    """As Fossil shows them."""
    latest, rest = dict[str, WikiVersion](), iter(names)
    while batch := list(islice(rest, 500)):
        versions = WikiVersion.objects.filter(project=project, name__in=batch)
        rows = sorted(versions.values_list("artifact__claimed_date", "artifact__position", "name", "pk"))
        chosen = WikiVersion.objects.filter(pk__in={name: pk for _, _, name, pk in rows}.values())
        latest |= {each.name: each for each in chosen.select_related("artifact")}
    return latest
