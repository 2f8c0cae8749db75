from collections.abc import Iterable

from django.urls import reverse

from core.mirror import lookup
from core.mirror.models import Project, WikiVersion
from core.mirror.pages import ActivePage
from ocxlib.protocol import confinement, pages, planner


class Pattern(ActivePage):
    schema = pages.Pattern

    @classmethod
    def any_names_image(cls) -> bool:
        return cls.objects.filter(settings__has_key="image").exists()

    def get_absolute_url(self) -> str:
        return reverse("pattern", args=[self.project_id, self.name])

    @property
    def rules(self) -> planner.ActivePattern:
        settings = None if self.settings is None else pages.Pattern.read_stored(self.settings)
        return planner.ActivePattern(self.version, settings, self.fault)

    def is_open_to(self, sender: planner.Sender) -> bool:
        return not self.fault and planner.may_ask(sender, self.rules)

    def has_secrets(self, branch: str = "") -> bool:
        """Also those that other patterns lend to its jobs. A confined one lends them only on its own branches."""
        others = Pattern.objects.filter(project=self.project_id, settings__has_key="jobs_of")
        lent = [
            settings
            for each in others
            if (settings := each.rules.settings)
            and self.name in settings.jobs_of
            and not confinement.why_not(settings, confinement.Ref(branch))
        ]
        return any(
            each and (each.secrets or each.apis or each.homes or each.user) for each in (self.rules.settings, *lent)
        )

    @classmethod
    def named_by(cls, project: Project, typed: str) -> str:
        """The name in a pattern's address: that of its wiki page, of one version, or of its page in the dashboard."""
        name = lookup.page_name(typed, after="/patterns/")
        if not lookup.as_url(name):
            return name
        versions = WikiVersion.objects.filter(project=project, key__startswith=cls.schema.prefix)
        return lookup.by_prefix(versions, "artifact__hash", typed, "pattern").key

    @classmethod
    def active(cls, project: Project, name: str) -> planner.ActivePattern | None:
        return next((found.rules for found in cls.objects.filter(project=project, name=name).order_by()), None)

    @classmethod
    def names(cls, project: Project) -> Iterable[str]:
        """It is lazy."""
        return cls.objects.filter(project=project).values_list("name", flat=True)

    @classmethod
    def any_allows(cls, project: Project, sender: planner.Sender) -> bool:
        """Whether this sender may ask for any run at all."""
        return planner.may_ask(sender, None) or any(
            planner.may_ask(sender, pattern.rules) for pattern in cls.objects.filter(project=project)
        )
