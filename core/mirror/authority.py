"""Judge a sender once, and leave the verdict in Fossil for a rebuild.

`ocx` tags each page version that it makes active. It also tags a message or page whenever its sender's login or
role differs from that at the sender's previous one. Up to OCX's last write a rebuild goes by these tags, so
promoting, demoting, renaming or deleting someone rewrites no history.
"""

from datetime import UTC, datetime

from ocxlib import site
from ocxlib.fossil import artifacts, checkins, users
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import SERVER, Role

from . import hot_queries, outbox
from .batch import Batch
from .models import Artifact, Post, Project, Receipt, Tag, TicketChange, Verdict

_ROLE_TAG = "ocx-role"
"""ROLE UID TURN LOGIN. It is complete in itself, because its target may be shunned."""
_ACTIVE_TAG = "ocx-in-force"
_RELEASED_TAG = "ocx-released"
"""TURN TIME: when a held artifact was read."""
_HEARD_TAG = "ocx-heard"
"""It was read as a message before a check-in held it as a file."""
_BROKEN_PUSH_TAG = "ocx-broken-push"
"""It came in a push that broke off, and was never read as a message."""


def role_today(repository: Repository, login: str) -> Role:
    user = users.find(repository, login)
    if not user or not user.enabled or user.own:
        return Role.STRANGER
    capabilities = users.capabilities(repository, login)
    return Role.ADMIN if "a" in capabilities else Role.DEVELOPER if "i" in capabilities else Role.MEMBER


def is_operator(login: str) -> bool:
    """The home project's admins have the admin site, and OCX's own releases."""
    with Project(name=site.load().projects[0].name).open() as home:
        return role_today(home, login) == Role.ADMIN


def judged_before(project: Project, artifact: Artifact) -> bool:
    """This is a rebuild, and OCX has seen the artifact before it."""
    return artifact.receipt.number <= project.horizon


def judge_message(project: Project, repository: Repository, artifact: Artifact, batch: Batch) -> None:
    _record(project, artifact, _judge(project, repository, artifact, batch))


def judge_page(
    project: Project, repository: Repository, artifact: Artifact, key: str, batch: Batch, for_operators: bool
) -> bool:
    """Whether this version is trusted."""
    verdicts = _judge(project, repository, artifact, batch)
    if artifact.role == Role.OWN:
        return artifact.sender == SERVER and key.startswith("node/")
    if judged_before(project, artifact):
        return _ACTIVE_TAG in _verdicts(artifact)
    trusted = artifact.role == Role.ADMIN and (not for_operators or is_operator(artifact.sender))
    _record(project, artifact, verdicts | ({_ACTIVE_TAG: ""} if trusted else {}))
    return trusted


def repeated(among: list[Artifact]) -> set[int]:
    """The keys of those whose bytes had come before, under another hash name."""
    digests = [each.digest for each in among if not each.own]
    first = {(project, digest): pk for project, digest, pk in hot_queries.with_digests(digests)} if digests else {}
    return {each.pk for each in among if first.get((each.project_id, each.digest), each.pk) != each.pk}


def is_copy(artifact: Artifact, known_repeats: set[int] | None = None) -> bool:
    """Bytes that came as a checked-in file, or again under another hash name, carry no message.

    Whoever commits a stranger's file would otherwise post it in their own name.
    """
    if artifact.own:
        return False
    if artifact.in_broken_push or artifact.pk in (repeated([artifact]) if known_repeats is None else known_repeats):
        return True
    return artifact.is_file and not _acted_on(artifact)


def _acted_on(artifact: Artifact) -> bool:
    naming_it = {"project": artifact.project_id, "artifact__own": True, "text__contains": f'"run": "{artifact.hash}"'}
    return bool(
        _verdicts(artifact)
        or Post.objects.filter(parent=artifact.hash, **naming_it).exists()
        or TicketChange.objects.filter(**naming_it).exists()
    )


def _judge(project: Project, repository: Repository, artifact: Artifact, batch: Batch) -> dict[str, str]:
    """Sets the artifact's role, and returns the tags that a rebuild would need to do the same."""
    if artifact.own and artifact.sender == SERVER:
        artifact.role = Role.OWN
        return {}
    theirs = batch.remember(("verdicts", artifact.uid), lambda: hot_queries.verdicts(project, artifact.uid))
    before = next((each for each in theirs if each.turn <= artifact.turn), None)
    if before and not project.ready and _still_holds(project, before, artifact):
        artifact.role = before.role
        if artifact.sender != before.login:
            artifact.sender, artifact.own = before.login, before.role == Role.OWN
            artifact.save(update_fields=["sender", "own"])
            Artifact.objects.filter(receipt=artifact.receipt_id, unread=False).update(sender=before.login)
            Receipt.objects.filter(pk=artifact.receipt_id).update(sender=before.login)
        return {}
    login = artifact.sender
    artifact.role = Role.OWN if artifact.own else batch.remember(("role", login), lambda: role_today(repository, login))
    if judged_before(project, artifact):
        return {}
    tags = {}
    if artifact.released_at:
        tags[_RELEASED_TAG] = f"{artifact.turn} {artifact.released_at.timestamp():.0f}"
    if not before or (before.login, before.role) != (artifact.sender, artifact.role):
        Verdict.objects.create(
            project=project, uid=artifact.uid, turn=artifact.turn, login=artifact.sender, role=artifact.role
        )
        tags[_ROLE_TAG] = f"{artifact.role} {artifact.uid} {artifact.turn} {artifact.sender}".rstrip()
    return tags


def _still_holds(project: Project, verdict: Verdict, artifact: Artifact) -> bool:
    """A deleted node's last reports are not known for OCX's own, and so may lie past its last known write."""
    if verdict.role == Role.OWN:
        return artifact.claimed_user == verdict.login and (artifact.own or artifact.sender != verdict.login)
    return judged_before(project, artifact)


def recall(project: Project) -> None:
    """In a rebuild, loads the verdicts from their tags before anything is read."""
    tags = Tag.objects.filter(project=project, artifact__own=True)
    values = [f"{value} ".split(" ", 3) for value in tags.filter(name=_ROLE_TAG).values_list("value", flat=True)]
    verdicts = (
        Verdict(project=project, role=each[0], uid=int(each[1]), turn=int(each[2]), login=each[3].removesuffix(" "))
        for each in values
        if len(each) == 4
    )
    Verdict.objects.bulk_create(verdicts, ignore_conflicts=True)
    # Today's phantoms say nothing of the pushes that OCX saw then.
    seen = Artifact.objects.filter(project=project, receipt__number__lte=max(project.horizon, project.attached_at))
    seen.filter(in_broken_push=True).update(in_broken_push=False)
    broken = tags.filter(name=_BROKEN_PUSH_TAG).values("target")
    seen.filter(hash__in=broken).update(in_broken_push=True, unread=True)
    for tag in tags.filter(name=_RELEASED_TAG):
        turn, time = map(int, tag.value.split())
        held = Artifact.objects.filter(project=project, hash=tag.target)
        held.update(turn=turn, released_at=datetime.fromtimestamp(time, UTC))


def record_broken_push(project: Project, artifact: Artifact) -> None:
    if not judged_before(project, artifact):
        _record(project, artifact, {_BROKEN_PUSH_TAG: ""})


def shield_messages(project: Project, repository: Repository, checkin: Artifact) -> None:
    """A rebuild would take a message that is now also a checked-in file for one that came that way."""
    names = checkins.artifacts_among_files(repository, checkin.hash)
    for artifact in Artifact.objects.filter(project=project, hash__in=names, own=False, role__gt=""):
        if not _verdicts(artifact):
            _record(project, artifact, {_HEARD_TAG: ""})


def noted(project: Project, artifact: Artifact, name: str) -> str | None:
    """What `note` left on a message that a rebuild reads again, even if that is nothing. None if it is new."""
    if project.ready:
        return None
    return _verdicts(artifact).get(name, "" if judged_before(project, artifact) else None)


def note(project: Project, artifact: Artifact, name: str, value: str) -> None:
    _record(project, artifact, {name: value})


def _verdicts(artifact: Artifact) -> dict[str, str]:
    tags = Tag.objects.filter(target=artifact.hash, project=artifact.project_id, artifact__own=True)
    return dict(tags.values_list("name", "value"))


def _record(project: Project, artifact: Artifact, verdicts: dict[str, str]) -> None:
    if verdicts:
        tags = tuple(artifacts.Tag("+", name, artifact.hash, value) for name, value in verdicts.items())
        outbox.add(project, artifacts.Control(date=artifacts.next_date(), user=SERVER, tags=tags))
