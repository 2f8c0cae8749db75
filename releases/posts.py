"""Where OCX writes about releases: one forum thread for each app, and each answer under its request."""

import logging

from core.accounts import audience
from core.mirror import outbox, transactions
from core.mirror.conversation import Topic, own_thread
from core.mirror.models import Project
from core.web.pages import public_url
from ocxlib.protocol import post_text
from ocxlib.protocol.constants import SERVER, Kind
from ocxlib.protocol.release_messages import Answer, Asking, Declined, Exec, Stage, Staged
from ocxlib.protocol.strict_json import storable

from .models import App, Release, Request

_NOTE_CHARACTERS = 2000
_CUT = " [This note is cut here. The server's output has all of it.]"

log = logging.getLogger(__name__)


def topic(root: str) -> Topic:
    return Topic(root, on_ticket=False)


def root_of(app: App) -> str:
    text = f"This thread records each release of {app.name}. [Open the review page.]({review_url(app)})\n"
    return own_thread(app.project, f"Releases of {app.name}", text)


def review_url(app: App) -> str:
    return public_url() + app.get_absolute_url()


def title_in(project: Project, where: Topic, message: Asking | Answer | Exec) -> str:
    """That of the message's release, if all who read there may also read the code."""
    if isinstance(message, Stage | Declined) or not audience.may_copy(project, needs="o", to=where.right):
        return ""
    if isinstance(message, Staged):
        return Release(**Release.copied_from(project.name, message.checkin)).title
    release = Release.objects.filter(project=project, hash=message.release or "").first()
    return release.title if release else ""


def is_open(request: Request) -> bool:
    """Whether it has no answer, not even one on its way. The outbox first: a row leaves it once it is mirrored."""
    unanswered = Request.objects.filter(project=request.project_id, hash=request.hash, answer="")
    return not outbox.holds(request.project, f"answer/{request.hash}") and unanswered.exists()


def answer(request: Request, message: Answer) -> None:
    """The one place that answers a request. The caller sends the outbox."""
    with transactions.of(request.project):
        if is_open(request):
            app = App.named(request.project_id, request.app)
            linked = app and not app.schema.name_error(app.project_id, app.name) and message.kind != Kind.SERVED
            title = title_in(request.project, request.topic, message)
            text = post_text.post(message, review=review_url(app) if app and linked else "", title=title)
            outbox.add(request.project, request.topic.reply(request.hash, SERVER, text), key=f"answer/{request.hash}")


def decline(request: Request, note: str) -> None:
    if len(note := storable(note)) > _NOTE_CHARACTERS:
        log.warning("Request %s is declined: %s", request.hash, note)
        note = note[: _NOTE_CHARACTERS - len(_CUT)] + _CUT
    answer(request, Declined(request=request.hash, note=note))
