"""Take shunned artifacts' content out of the mirror."""

import hashlib

from django.db.models import Q

from ocxlib.fossil.repository import Repository

from . import pages, summaries, transactions
from .handlers import handlers
from .models import Artifact, Content, Mirrored, Project, Tag, WikiVersion


def _digest(names: set[str]) -> str:
    return hashlib.sha256(" ".join(sorted(names)).encode()).hexdigest()


def are_applied(project: Project) -> bool:
    with project.open() as repository:
        return _digest(repository.shunned()) == project.shun_digest


def apply(project: Project, repository: Repository) -> bool:
    """Whether Fossil's list had changed."""
    names = repository.shunned()
    if (digest := _digest(names)) == project.shun_digest:
        return False
    with transactions.of(project, mirroring=True):
        for name in sorted(names):
            for artifact in Artifact.objects.filter(project=project, hash=name, shunned=False):
                _remove(project, repository, artifact)
        project.shun_digest = digest
        project.save(update_fields=["shun_digest"])
    return True


def _remove(project: Project, repository: Repository, artifact: Artifact) -> None:
    artifact.shunned = True
    artifact.save(update_fields=["shunned"])
    removed: list[Mirrored] = []
    models: list[type[Mirrored]] = [Tag, *Content.__subclasses__()]
    for model in models:
        rows = model._default_manager.filter(Q(artifact=artifact))
        removed += rows
        rows.delete()
    summaries.refresh(project, repository, removed)
    for row in removed:
        if isinstance(row, WikiVersion) and row.trusted:
            pages.announce(project, row.key)
    handlers().shunned(project, artifact, removed)
