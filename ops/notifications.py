"""Find the events that people and webhooks are told of: a run's end, a change, a release and an app's failure."""

import hashlib
from collections.abc import Collection

from django.urls import reverse

from changes.models import Change, Mention
from core.accounts import audience, people
from core.accounts.people import Actor
from core.mirror import authority, outbox
from core.mirror.models import Artifact, Project
from core.mirror.reader import Arrival
from core.web.pages import public_url
from ocxlib.fossil import users
from ocxlib.protocol.constants import Kind
from ocxlib.protocol.message_finder import Message
from releases import states
from releases.models import App, Release
from runs import rights
from runs.models import Run

from . import notification_queue as queue
from . import run_notifications, topics
from .notification_queue import Mail

_OF_CHANGES = (Kind.PROPOSE, Kind.REVIEW, Kind.REPLY)


def arrived(arrival: Arrival) -> None:
    """It runs after the other apps have read the message. A rebuild tells no one again."""
    found, project, artifact = arrival.found, arrival.project, arrival.artifact
    if not isinstance(found, Message) or found.kind not in (*_OF_CHANGES, Kind.ENDED, Kind.STAGED):
        return
    if found.kind in _OF_CHANGES:
        _said(project, artifact, is_proposal=found.kind == Kind.PROPOSE)
    elif artifact.own and queue.has_receivers(project) and outbox.wrote(artifact):
        _reported(project, artifact, str(found.fields.get("run")))


def mentioned(project: Project, artifact: Artifact) -> None:
    _said(project, artifact, is_proposal=False)


def _reported(project: Project, artifact: Artifact, name: str) -> None:
    releases = list(Release.objects.filter(project=project, hash=artifact.hash))
    runs = Run.objects.filter(project=project, ended_hash=artifact.hash, denied=False, shunned=False, job="")
    if run := runs.filter(pk=Run.key_of(project.name, name)).first():
        run_notifications.ended(run)
        # A release may rely on a check that was asked for before it.
        of_checkin = Release.objects.filter(project=project, checkin=(run.started or {}).get("checkin", ""))
        releases = [release for release in of_checkin if run.hash in release.checks]
    for release in releases:
        app = App.named(project.name, release.app)
        if app and states.of([app], [release])[release.hash] == states.State.NEXT:
            _release_waits(release, app)


def _said(project: Project, artifact: Artifact, *, is_proposal: bool) -> None:
    """Tells those whom a post about a change names with @, and asks for a new change's review."""
    if not queue.has_receivers(project):
        return
    if not outbox.wrote(artifact) if artifact.own else authority.judged_before(project, artifact):
        return
    mentions = list(Mention.objects.filter(project=project, hash=artifact.hash).select_related("change"))
    proposed = Change.objects.filter(pk=Run.key_of(project.name, artifact.hash)).first() if is_proposal else None
    if not (change := mentions[0].change if mentions else proposed):
        return
    others = (each for each in _people(project) if each.login != artifact.sender)
    readers = [each for each in others if Change.objects.visible_to(each).filter(pk=change.pk).exists()]
    named = [each for each in readers if each.login.casefold() in {mention.login for mention in mentions}]
    if named:
        words = f"{artifact.sender} mentioned you"
        _tell_of(change, artifact, "change.mentioned", topics.MENTION, named, words)
    if proposed:
        reviewers = _reviewers(proposed, readers, named)
        words = f"{proposed.author} asks for your review"
        # One mail is enough for a post.
        told = [each for each in named if topics.MENTION in queue.topics_of(each.login)]
        _tell_of(change, artifact, "change.proposed", topics.REVIEW, reviewers, words, but=told)


def _reviewers(change: Change, readers: list[Actor], named: list[Actor]) -> list[Actor]:
    """The person for whom its agent works, or else the developers whom it names, or else every developer."""
    run = Run.objects.filter(pk=Run.key_of(change.project_id, change.run)).first() if change.is_by_agent else None
    if run and rights.has_its_person(run):
        return [each for each in readers if each.login == run.principal]
    developers = [each for each in readers if each.sender.role.develops and each.login != change.author]
    return [each for each in developers if each in named] or developers


def _tell_of(
    change: Change, post: Artifact, kind: str, topic: str, readers: list[Actor], words: str, but: Collection[Actor] = ()
) -> None:
    needs = {"o", change.topic.right}
    is_open = audience.may_copy(change.project, needs=needs, to="2")
    path = change.get_absolute_url() if is_open else reverse("change-by-id", args=[change.project_id, change.hash])
    data = {"id": post.hash, "project": change.project_id, "branch": change.branch if is_open else None}
    data |= {"sender": post.sender, "url": public_url() + path}
    subject, text = (
        f"{words}: {change.branch}, {change.title}",
        f"{words} in the change on {change.branch}: {change.title}",
    )
    mails = [Mail(each, subject, text, needs) for each in readers if each not in but]
    queue.add(change.project, kind, [topic], {**data, "logins": [each.login for each in readers]}, mails)


def _release_waits(release: Release, app: App) -> None:
    is_open = audience.may_copy(app.project, needs="o", to="2")
    data = {"branch": release.branch if is_open else None, "message": release.message if is_open else None}
    data |= {"id": release.hash, "project": release.project_id, "app": app.name, "checkin": release.checkin}
    data |= {"asker": release.asker, "url": public_url() + release.get_absolute_url()}
    mails = []
    for reader in _accepters(app):
        name = release.name_for(reader) if reader.can("o") else release.hash[:10]
        text = f"{app.name} has a new release: {name}. No check holds it back, and you may accept it."
        mails.append(Mail(reader, f"{app.name}: a release waits for you: {name}", text, reader.capabilities & {"o"}))
    queue.add(
        app.project,
        "release.waiting",
        [topics.RELEASE],
        data,
        mails,
    )


def app_fails(app: App, problem: str, began: float, **_: object) -> None:
    name = hashlib.sha256(f"{app.project_id}/{app.name}/{began}".encode()).hexdigest()
    data = {"id": name, "project": app.project_id, "app": app.name, "problem": problem}
    data["url"] = public_url() + app.get_absolute_url()
    text = f"{app.name} is served, but is not healthy. {problem}\nIts page has its log, and can roll it back."
    mails = [Mail(each, f"{app.name} is not healthy", text) for each in _accepters(app)]
    queue.add(app.project, "app.unhealthy", [topics.OUTAGE], data, mails)


def _accepters(app: App) -> list[Actor]:
    return [actor for actor in _people(app.project) if app.accepts(actor.sender)]


def _people(project: Project) -> list[Actor]:
    with project.open() as repository:
        logins = [user.login for user in users.everyone(repository) if user.enabled and not user.own]
    return [people.actor(project, login) for login in logins]
