"""Queue the notifications of a run's end, a release that waits, a mention in a change, and an app's failure."""

import hashlib
from typing import Any

from django.conf import settings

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
from runs.schemas import RunRecord

from .models import Notification


def arrived(arrival: Arrival) -> None:
    """It runs after the other apps have read the message. A rebuild tells no one again."""
    found, project = arrival.found, arrival.project
    if not (settings.EMAIL_HOST or settings.WEBHOOK_URL) or not isinstance(found, Message):
        return
    if found.kind in (Kind.PROPOSE, Kind.REVIEW, Kind.REPLY):
        mentioned(project, arrival.artifact)
    if found.kind not in (Kind.ENDED, Kind.STAGED) or not arrival.artifact.own or not outbox.wrote(arrival.artifact):
        return
    releases = list(Release.objects.filter(project=project, hash=arrival.artifact.hash))
    runs = Run.objects.filter(project=project, ended_hash=arrival.artifact.hash, denied=False, shunned=False, job="")
    if run := runs.filter(pk=Run.key_of(project.name, str(found.fields.get("run")))).first():
        _run_ended(run)
        # A release may rely on a check that was asked for before it.
        of_checkin = Release.objects.filter(project=project, checkin=(run.started or {}).get("checkin", ""))
        releases = [release for release in of_checkin if run.hash in release.checks]
    for release in releases:
        app = App.named(project.name, release.app)
        if app and states.of([app], [release])[release.hash] == states.State.NEXT:
            _release_waits(release, app)


def mentioned(project: Project, artifact: Artifact) -> None:
    """Tells those whom a post about a change names with @, if they may read that change."""
    if not (settings.EMAIL_HOST or settings.WEBHOOK_URL) or authority.judged_before(project, artifact):
        return
    if not (mentions := list(Mention.objects.filter(project=project, hash=artifact.hash).select_related("change"))):
        return
    change, typed = mentions[0].change, {each.login for each in mentions}
    named = (each for each in _people(project) if each.login.casefold() in typed and each.login != artifact.sender)
    if logins := [each.login for each in named if Change.objects.visible_to(each).filter(pk=change.pk).exists()]:
        data = {"id": artifact.hash, "project": project.name, "branch": change.branch, "sender": artifact.sender}
        data |= {"url": public_url() + change.get_absolute_url()}
        text = f"{artifact.sender} mentioned you in the change on {change.branch}: {change.title}"
        subject = f"{artifact.sender} mentioned you: {change.title}"
        _enqueue("change.mentioned", project, {**data, "logins": logins}, subject, dict.fromkeys(logins, text))


def _run_ended(run: Run) -> None:
    record = RunRecord.of(run)
    subject = f"{run.title}: {run.outcome}"
    note = (run.ended if run.is_sealed else run.whole_ended).get("note", "")
    text = f"Run {run.hash[:10]} of {run.title}, which you asked for, has ended: {run.outcome}.\n{note}"
    is_mailed = run.outcome in settings.EMAIL_OUTCOMES and not run.is_superseded
    readers = [run.principal] if is_mailed and rights.has_its_person(run) else []
    # The webhook's receiver has no account, so it is told no more than the forum's readers may be.
    if "withheld" in run.ended or not audience.may_copy(run.project, needs=run.tool_needs | {run.topic.right}, to="2"):
        record.note = None
    _enqueue("run.ended", run.project, record.model_dump(mode="json"), subject, dict.fromkeys(readers, text))


def _release_waits(release: Release, app: App) -> None:
    data = {"id": release.hash, "project": release.project_id, "app": app.name, "checkin": release.checkin}
    data |= {"branch": release.branch, "asker": release.asker, "url": public_url() + release.get_absolute_url()}
    text = "No check holds it back, and you may accept it."
    texts = {each.login: f"{app.name} has a new release: {release.name_for(each)}. {text}" for each in _accepters(app)}
    _enqueue("release.waiting", app.project, data, f"{app.name}: a release waits for you", texts)


def app_fails(app: App, problem: str, began: float, **_: object) -> None:
    name = hashlib.sha256(f"{app.project_id}/{app.name}/{began}".encode()).hexdigest()
    data = {"id": name, "project": app.project_id, "app": app.name, "problem": problem}
    data["url"] = public_url() + app.get_absolute_url()
    text = f"{app.name} is served, but is not healthy. {problem}\nIts page has its log, and can roll it back."
    texts = {each.login: text for each in _accepters(app)}
    _enqueue("app.unhealthy", app.project, data, f"{app.name} is not healthy", texts)


def _accepters(app: App) -> list[Actor]:
    return [actor for actor in _people(app.project) if app.accepts(actor.sender)]


def _people(project: Project) -> list[Actor]:
    with project.open() as repository:
        logins = [user.login for user in users.everyone(repository) if user.enabled and not user.own]
    return [people.actor(project, login) for login in logins]


def _enqueue(kind: str, project: Project, data: dict[str, Any], subject: str, texts: dict[str, str]) -> None:
    """`texts` are by the login of each reader."""
    event, notifications = f"{kind}/{project.name}/{data['id']}", []
    if settings.WEBHOOK_URL:
        notifications.append(
            Notification(event=event, channel=Notification.WEBHOOK, content={"type": kind, "data": data})
        )
    mail: dict[str, Any] = {"subject": " ".join(f"[{project.name}] {subject}".split())}
    with project.open() as repository, people.open_home() as home:
        for login, text in texts.items() if settings.EMAIL_HOST else ():
            to = users.address(repository, login) or (users.address(home, login) if people.current(login) else "")
            if to and (reader := users.find(repository, login)):
                content = mail | {
                    "text": f"{text.strip()}\n\n{data['url']}\n",
                    "reader": [project.name, login, reader.uid],
                }
                notifications.append(Notification(event=event, channel=Notification.MAIL, to=to, content=content))
    Notification.objects.bulk_create(notifications, ignore_conflicts=True)
