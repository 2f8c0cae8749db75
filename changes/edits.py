"""What becomes of a review or a reply whose post is edited or deleted in Fossil."""

from core.mirror import authority
from core.mirror.conversation import Topic
from core.mirror.models import Artifact, Post, Project
from core.mirror.reader import explain, replaced_text
from ocxlib.protocol import message_finder
from ocxlib.protocol.constants import Role
from runs.models import Run

from .models import DELETED, Change, Mention, Reply, Review
from .receivers import JUDGED_TAG

_NO_TEXT = "(Deleted)"


def edited(project: Project, artifact: Artifact, post: Post) -> None:
    noted = authority.noted(project, artifact, JUDGED_TAG)
    key = Run.key_of(project.name, first := noted or _first_version(project, post))
    said = Review.objects.filter(pk=key).first() or Reply.objects.filter(pk=key).first()
    if said and noted is None:  # or a rebuild would go by a later role, and miss a version that was shunned
        authority.note(project, artifact, JUDGED_TAG, first)
    if not said or (artifact.sender != said.sender and artifact.role != Role.ADMIN):  # anyone can push an edit
        return
    if post.text.strip():
        if _fields(post.text) != _fields(replaced_text(post) or ""):
            explain(project, artifact, Topic.of(post), "an edit does not change what a review or a reply says")
        return
    Mention.objects.filter(project=project, hash=first).delete()
    if isinstance(said, Review):
        said.verdict = "comment" if said.verdict == "comment" else DELETED
        said.comments.update(text=_NO_TEXT, suggestion=None, resolved_by=artifact.sender)  # others' replies stay
        Change.objects.filter(pk=said.change_id).update(due=True)
    said.text = _NO_TEXT
    said.save()


def _first_version(project: Project, post: Post) -> str:
    versions = Post.objects.filter(project=project, thread=post.thread).exclude(previous="")
    previous, name = dict(versions.values_list("artifact__hash", "previous")), post.previous
    while name in previous:
        name = previous[name]
    return name


def _fields(text: str) -> object:
    return found.fields if isinstance(found := message_finder.find(text), message_finder.Message) else None
