"""Judge a sender once, and leave the verdict in Fossil for a rebuild.

`ocx` tags each page version that it puts in force. It also tags a message or page whenever its sender's
role differs from that at the sender's previous one. Up to OCX's last write a rebuild goes by these tags,
so promoting or demoting someone rewrites no history.
"""

from ocxweb.fossil import artifacts, users
from ocxweb.fossil.repository import Repository
from ocxweb.protocol.words import SERVER, Role

from . import outbox
from .models import Artifact, Post, Project, Tag, TicketChange

_ROLE_TAG = "ocx-role"
_IN_FORCE_TAG = "ocx-in-force"


def role_today(repository: Repository, login: str) -> Role:
    user = users.find(repository, login)
    if not user or not user.enabled or user.own:
        return Role.STRANGER
    letters = users.capabilities(repository, login)
    return Role.ADMIN if "a" in letters else Role.DEVELOPER if "i" in letters else Role.MEMBER


def judged_before(project: Project, artifact: Artifact) -> bool:
    """This is a rebuild, and OCX has seen the artifact in an earlier life."""
    return artifact.receipt.number <= project.horizon


def judge_message(project: Project, repository: Repository, artifact: Artifact) -> None:
    _record(project, artifact, _judge(project, repository, artifact))


def judge_page(project: Project, repository: Repository, artifact: Artifact, key: str) -> bool:
    """Whether this version is trusted."""
    verdicts = _judge(project, repository, artifact)
    if artifact.own:
        return artifact.sender == SERVER and key.startswith("node/")
    if judged_before(project, artifact):
        return _IN_FORCE_TAG in _verdicts(artifact)
    trusted = artifact.role == Role.ADMIN
    _record(project, artifact, verdicts | ({_IN_FORCE_TAG: ""} if trusted else {}))
    return trusted


def is_copy(artifact: Artifact) -> bool:
    """Bytes that came as a checked-in file, or again under another hash name, carry no message.

    Whoever commits a stranger's file would otherwise post it in their own name.
    """
    if artifact.own:
        return False
    twins = Artifact.objects.filter(digest=artifact.digest, project=artifact.project_id)
    if twins.filter(position__lt=artifact.position).exists():
        return True
    return artifact.is_file and not _acted_on(artifact)


def _acted_on(artifact: Artifact) -> bool:
    naming_it = {"project": artifact.project_id, "artifact__own": True, "text__contains": f'"run": "{artifact.hash}"'}
    return bool(
        _verdicts(artifact)
        or Post.objects.filter(parent=artifact.hash, **naming_it).exists()
        or TicketChange.objects.filter(**naming_it).exists()
    )


def _judge(project: Project, repository: Repository, artifact: Artifact) -> dict[str, str]:
    """Sets the artifact's role, and returns the tags that a rebuild would need to do the same."""
    if artifact.own:
        artifact.role = Role.OWN
        return {}
    earlier = Artifact.objects.filter(
        project=project, sender=artifact.sender, role__gt="", position__lt=artifact.position
    )
    before = earlier.order_by("-position").values_list("role", flat=True).first()
    if judged_before(project, artifact):
        artifact.role = _verdicts(artifact).get(_ROLE_TAG) or before or role_today(repository, artifact.sender)
        return {}
    artifact.role = role_today(repository, artifact.sender)
    return {} if artifact.role == before else {_ROLE_TAG: artifact.role}


def _verdicts(artifact: Artifact) -> dict[str, str]:
    tags = Tag.objects.filter(target=artifact.hash, project=artifact.project_id, artifact__own=True)
    return dict(tags.values_list("name", "value"))


def _record(project: Project, artifact: Artifact, verdicts: dict[str, str]) -> None:
    if verdicts:
        tags = tuple(artifacts.Tag("+", name, artifact.hash, value) for name, value in verdicts.items())
        outbox.add(project, artifacts.Control(date=artifacts.next_date(), user=SERVER, tags=tags))
