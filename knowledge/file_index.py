"""Keep the main branch's files in the index: its documents, and its code."""

import mimetypes
import time
from codecs import BOM_UTF16_LE
from contextlib import suppress
from urllib.parse import urlencode

from core.mirror.models import Project
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from ocxlib.fossil.repository import Blob, Repository
from ocxlib.protocol import message_finder
from ocxlib.protocol.constants import POST_BYTES
from ocxlib.protocol.strict_json import storable

from . import documents, markup, texts
from .documents import CUT, Document
from .index import Db
from .index_sync import Progress
from .markup import Form

_TURN_SECONDS = 2
"""The index is locked meanwhile, so a large checkout is read in turns."""
_LARGEST = 64 << 20
"""A file is read whole or not at all. A larger one is found by its path alone."""


def kind_of(path: str) -> str:
    return "file" if markup.form_of_file(path) != Form.PLAIN or path.lower().endswith(".txt") else "code"


def text_of(path: str, content: bytes) -> str:
    """Nothing, if it is no text."""
    text = content[:POST_BYTES].decode("utf-16" if content.startswith(BOM_UTF16_LE) else "utf-8", errors="replace")
    if "\0" in text[:8000] or mimetypes.guess_type(f"./{path}")[0] == "application/pdf":
        return ""
    return message_finder.normalized(text) + CUT * (len(content) > POST_BYTES)


def title_of(path: str, text: str) -> str:
    return texts.title_of(text, path, markup.form_of_file(path)) if kind_of(path) == "file" else path


def mark_due(db: Db) -> None:
    db.execute("REPLACE INTO cursors VALUES ('files', 'due')")


def update(db: Db, project: Project) -> Progress:
    if not db.execute("DELETE FROM cursors WHERE part = 'files'").rowcount:
        return Progress.DONE
    with project.open() as repository:
        tip = checkins.tip(repository, checkins.main_branch(repository))
        wanted, indexed = _wanted(repository, tip) if tip else {}, documents.versions(db, "file/")
        due = [path for path in wanted.keys() | indexed.keys() if wanted.get(path) != indexed.get(path)]
        blobs = {blob.hash: blob for blob in repository.blobs({wanted[path] for path in due if path in wanted})}
        progress, deadline = Progress.DONE, time.monotonic() + _TURN_SECONDS
        for path in sorted(due, key=lambda path: (kind_of(path), path)):
            if time.monotonic() > deadline:
                progress = Progress.BEHIND
                break
            shown, blob = [], blobs.get(wanted.get(path, ""))
            if path in wanted and not blob:
                progress = Progress.WAITING
            if blob and tip and not blob.shunned:
                with suppress(OcxError):
                    shown = [_document(repository, tip, path, blob)]
            documents.replace(db, f"file/{path}", shown)
    if progress != Progress.DONE:
        mark_due(db)
    return progress


def _wanted(repository: Repository, tip: str) -> dict[str, str]:
    """Each file's hash by its path."""
    try:
        files = checkins.files(repository, tip)
    except OcxError:
        return {}
    own = (file for file in files if file.plain_mode != "l" and "/node_modules/" not in f"/{file.path}")
    return {storable(file.path): file.hash for file in own}


def _document(repository: Repository, tip: str, path: str, blob: Blob) -> Document:
    text = text_of(path, repository.read(blob.hash)) if blob.size <= _LARGEST else CUT
    where = f"/file?{urlencode({'name': path, 'ci': tip})}"
    return Document(kind_of(path), path, title_of(path, text), blob.hash, where, text, form=markup.form_of_file(path))
