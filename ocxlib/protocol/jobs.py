"""One job of a pipeline, with its matrix filled in. A pipeline's `started` names a file that lists them."""

from pydantic import Field

from .caches import Cache
from .schemas import Hash, Limits, Schema


class Step(Schema):
    run: str
    name: str = ""
    skip_if_cached: bool = False

    @property
    def title(self) -> str:
        first, _, rest = (self.name or self.run).strip().partition("\n")
        return first[:120] + " ..." * bool(rest or len(first) > 120)


class Service(Schema):
    run: str
    ready: str = ""


class Job(Schema):
    name: str
    """Such as `test (3.11)`."""
    group: str
    """Its key in the file, such as `test`."""
    needs: list[str] = []
    """Groups."""
    pattern: str | None = None
    steps: list[Step]
    services: dict[str, Service] = {}
    env: dict[str, str] = {}
    packages: list[str] = []
    image: str | None = None
    cache: Cache | None = None
    labels: list[str] = []
    limits: Limits = Field(default_factory=Limits)
    reports: list[str] = []
    artifacts: list[str] = []
    left_out: str = ""
    """Why it does not run this time, although nothing has failed."""
    refusal: str = ""
    """Why it may not run, which fails the pipeline."""
    reused: Hash | None = None
    """An earlier run of it that succeeded, and that stands for it."""


class Jobs(Schema):
    jobs: list[Job]
    branch: str = ""
    tag: str = ""
    """The one by which the pipeline was asked for."""

    @property
    def needs(self) -> dict[str, list[str]]:
        """By the jobs' names."""
        groups: dict[str, list[str]] = {}
        for job in self.jobs:
            groups.setdefault(job.group, []).append(job.name)
        return {job.name: [name for group in job.needs for name in groups[group]] for job in self.jobs}

    def named(self, name: str) -> Job | None:
        return next((job for job in self.jobs if job.name == name), None)
