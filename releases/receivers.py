"""Keep requests and releases in step with the messages in Fossil. This is the only way they change."""

from collections.abc import Collection
from typing import Any

from django.conf import settings

from core.mirror import outbox
from core.mirror.conversation import Topic
from core.mirror.models import Artifact, Checkin, Mirrored, Post, Project, Tag, TicketChange, WikiVersion
from core.mirror.reader import Arrival, add_finding
from ocxlib.fossil import artifacts
from ocxlib.protocol import message_finder, pages, post_text
from ocxlib.protocol.constants import SERVER, Kind, plain_name
from ocxlib.protocol.message_finder import Message
from ocxlib.protocol.release_messages import ANSWERS, ASKING, Answer, Declined, Exec, Rejected, Served, Stage, Staged
from ocxlib.protocol.schemas import Invalid
from runs import branches

from . import posts
from .host.spec import preview_label
from .models import App, Execution, Rejection, Release, Request, Serving

_EXEC_TAG = "ocx-exec"
"""OCX wrote this `exec`. It has no answer that could tell a rebuild so."""
_POSTED = "A post cannot accept or reject a release, or roll one back. A person does that on the review page."
_UNPROVED = "OCX has made its mirror afresh, and has no record that it wrote this. Ask again on the review page."


def arrived(arrival: Arrival) -> None:
    found = arrival.found
    if isinstance(found, Message) and not arrival.is_history:
        if found.kind in ASKING:
            _request(arrival, found)
        elif found.kind in ANSWERS:
            _answer(arrival, found)
        elif found.kind == Kind.EXEC:
            _exec(arrival, found)


def rebuilding(project: Project) -> None:
    trusted = Request.objects.filter(project=project, answer="", refusal="").exclude(kind=Kind.STAGE)
    outbox.remember_through_rebuild(trusted.values_list("hash", flat=True))


def checked_in(project: Project, checkin: Checkin) -> None:
    """Of several check-ins that arrive together on a branch, only the last is staged.

    An agent's code gets the previews' secrets only if a developer stages it.
    """
    is_agents = branches.is_ours(checkin.branch) or bool(checkin.run and checkin.artifact.own)
    for app in App.objects.filter(project=project, fault=""):
        if checkin.is_tip_of(app.rules.on) and not (is_agents and app.rules.preview_secrets):
            root = posts.root_of(app)
            text = post_text.post(Stage(app=app.name, checkout=checkin.artifact.hash))
            outbox.add(project, posts.topic(root).reply(root, SERVER, text))


def retagged(project: Project, names: Collection[str]) -> None:
    """A release is on its check-in's branch. So moving a check-in to `mistake` takes its release along."""
    releases = Release.objects.filter(project=project, checkin__in=names)
    for name in set(releases.values_list("checkin", flat=True)):
        releases.filter(checkin=name).update(**Release.copied_from(project.name, name))


def shunned(project: Project, artifact: Artifact, removed: list[Mirrored]) -> None:
    requests = Request.objects.filter(project=project, hash=artifact.hash)
    requests.filter(answer="").update(refusal="The request was shunned. Ask again.")
    requests.update(fields={})
    Execution.objects.filter(project=project, hash=artifact.hash).delete()
    retagged(project, [artifact.hash])
    for row in removed:
        if artifact.own and isinstance(row, Post | TicketChange):
            found = message_finder.find(row.text)
            if isinstance(found, Message) and found.kind in ANSWERS:
                _write_again(project, artifact, Topic.of(row), ANSWERS[found.kind].read(found.fields))


def _write_again(project: Project, artifact: Artifact, topic: Topic, message: Answer) -> None:
    """Once Fossil purges a shunned answer, a rebuild would otherwise serve another release, or none."""
    if Request.objects.filter(project=project, hash=message.request).exclude(answer_hash=artifact.hash).exists():
        return
    first = message.first or artifact.hash
    rows = (model.objects.filter(project=project, hash=first).first() for model in (Release, Serving, Rejection))
    again: dict[str, object] = {"first": first, "position": next((row.position for row in rows if row), None)}
    again |= {"note": "Its note was shunned."} if isinstance(message, Declined) else {}
    outbox.add(project, topic.reply(message.request, SERVER, post_text.post(message.model_copy(update=again))))


def settings_at(project: str, version: str) -> dict[str, Any] | None:
    page = WikiVersion.objects.filter(artifact__project=project, artifact__hash=version).first()
    try:
        return pages.App.from_text(page.text).fields() if page else None
    except Invalid:
        return None


def _request(arrival: Arrival, found: Message) -> None:
    artifact, sender = arrival.artifact, arrival.sender
    name = plain_name(str(found.fields.get("app") or "")).removeprefix("app/").strip()[:200]
    app = App.named(arrival.project.name, name)
    request = Request(
        **arrival.as_request(),
        kind=found.kind,
        app=name,
        role=artifact.role,
        app_version=app.version if app else "",
        denied=not (sender.role.develops or sender.is_server or (app and app.accepts(sender))),
    )
    forgery = arrival.forgery()
    if request.denied and arrival.floods(Request.objects.filter(denied=True)):
        return
    try:
        if found.fault:
            raise Invalid(found.fault)
        request.fields, error = ASKING[found.kind].read(found.fields).fields(), ""
    except Invalid as invalid:
        request.fields, error = {}, f"The {found.kind} is not valid: {invalid}. Correct it and post it again."
    if forgery:
        request.refusal = f"{forgery} Ask under your own login."
    elif found.kind != Kind.STAGE and not (outbox.wrote(artifact) or outbox.wrote_before_rebuild(artifact)):
        request.refusal = _POSTED if arrival.project.ready else _UNPROVED
    elif found.kind == Kind.STAGE and not (sender.role.develops or sender.is_server):
        request.refusal = f"{sender.login or 'A visitor'} may not stage. An admin can grant the capability to check in."
    elif error:
        request.refusal = error
    elif not app:
        request.refusal = f'There is no app "{name}". Check the name, or have an admin define it.'
    elif app.fault and found.kind == Kind.STAGE:
        request.refusal = f"The page {app.key} is broken: {app.fault}. An admin must correct it."
    request.save()


def _exec(arrival: Arrival, found: Message) -> None:
    project, artifact = arrival.project, arrival.artifact
    if not Tag.objects.filter(project=project, target=artifact.hash, name=_EXEC_TAG, artifact__own=True).exists():
        if not outbox.wrote(artifact):
            add_finding(artifact, "ignored", "An `exec` that OCX did not write.")
            return
        tag = artifacts.Tag("+", _EXEC_TAG, artifact.hash)
        outbox.add(project, artifacts.Control(date=artifacts.next_date(), user=SERVER, tags=(tag,)))
    where = {"project": project, "hash": artifact.hash, "position": artifact.position}
    Execution.objects.create(**where, **Exec.read(found.fields).fields(), person=artifact.sender, at=artifact.heard_at)


def _answer(arrival: Arrival, found: Message) -> None:
    artifact = arrival.artifact
    if not arrival.sender.is_server:
        add_finding(artifact, "ignored", f"A `{found.kind}` that OCX did not write.")
        return
    message = ANSWERS[found.kind].read(found.fields)
    # A request that was shunned is gone after a rebuild. Its answer still stands.
    request = Request.objects.filter(project=arrival.project, hash=message.request).first()
    if request and request.answer and not message.first:
        add_finding(artifact, "two_answers", f"Request {request.hash[:10]} already had its `{request.answer}`.")
        return
    _record(arrival, message, request)
    if request:
        request.answer, request.answer_hash, request.refusal = message.kind, artifact.hash, ""
        request.note = message.note if isinstance(message, Declined) else ""
        request.save()


def _record(arrival: Arrival, message: Answer, request: Request | None) -> None:
    artifact, asker = arrival.artifact, request.asker if request else ""
    name, at = message.first or artifact.hash, artifact.receipt.at
    if isinstance(message, Staged):
        fixed = message.model_dump(exclude={"first", "position"}) | {"run": message.run or "", "at": at, "asker": asker}
        fixed["position"] = message.position or (request or artifact).position
        fixed["settings"] = settings_at(arrival.project.name, message.app_version)
        fixed |= Release.copied_from(arrival.project.name, message.checkin)
        fixed["label"] = preview_label(settings.SECRET_KEY, name)
        Release.objects.get_or_create(project=arrival.project, hash=name, defaults=fixed)
    elif isinstance(message, Served):
        switch = {"app": message.app, "release": message.release, "position": message.position or artifact.position}
        asked = {"kind": request.kind if request else Kind.ACCEPT, "person": asker, "at": at}
        Serving.objects.get_or_create(project=arrival.project, hash=name, defaults=switch | asked)
    elif isinstance(message, Rejected):
        what = {"app": message.app, "release": message.release, "position": message.position or artifact.position}
        asked = {"request": message.request, "person": asker, "at": at}
        Rejection.objects.get_or_create(project=arrival.project, hash=name, defaults=what | asked)
