"""A run's words that not every reader of a thread may read. They are stored as a file, and the post links to them."""

from django.urls import reverse

from core.mirror import sealed_files
from core.mirror.models import Project
from core.web.pages import public_url
from ocxlib.errors import NotFound
from ocxlib.fossil.cards import name_of


def _first_line(run: str) -> bytes:
    return f"Text of run {run}\n".encode()


def store(project: Project, run: str, text: str, *, sealed: bool) -> tuple[str, bytes]:
    """The address of its page, and the file to write with the post."""
    content = sealed_files.pack(project.name, _first_line(run) + text.encode(), sealed=sealed)
    return public_url() + reverse("run-text", args=[project.name, run, name_of(content)]), content


def load(project: Project, run: str, name: str) -> str:
    """The caller checks who may read that run's output."""
    with project.open() as repository:
        is_there = any(not (blob.shunned or blob.held) for blob in repository.blobs([name]))
        content = sealed_files.unpack(project.name, name, repository.read(name)) if is_there else b""
    if not content.startswith(_first_line(run)):
        raise NotFound("This run has no such text, or it was shunned. Follow the link in its post.")
    return content.removeprefix(_first_line(run)).decode(errors="replace")
