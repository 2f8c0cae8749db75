"""What the audit checks about releases."""

from core.mirror import audit
from core.mirror.models import Artifact, Finding, Project
from ocxlib.protocol.constants import Kind, State
from ocxlib.protocol.message_finder import Message
from ocxlib.protocol.release_messages import ASKING

from .models import Rejection, Release, Request, Serving
from .services import LONGEST_ANSWER_SECONDS


def findings(project: Project, messages: list[tuple[Artifact, Message]]) -> list[Finding]:
    known = {
        name
        for model in (Request, Release, Serving, Rejection)
        for name in model.objects.filter(project=project).values_list("hash", flat=True)
    }
    found = [
        audit.differs(project, artifact.hash, artifact.sender, f"The mirror lacks this `{message.kind}`.")
        for artifact, message in messages
        if ((artifact.own and message.fields.get("first")) or artifact.hash) not in known
        and (message.kind in ASKING or (artifact.own and message.kind in (Kind.STAGED, Kind.SERVED, Kind.REJECTED)))
    ]
    for request in Request.objects.filter(project=project, answer=""):
        building = (build := request.build) and build.state != State.ENDED
        if not building and request.is_older_than(60 if request.refusal else LONGEST_ANSWER_SECONDS):
            note = f"This `{request.kind}` should have had its answer. Run `ocx doctor`."
            found.append(audit.finding(project, "no_answer", request.hash, request.asker, note))
    return found
