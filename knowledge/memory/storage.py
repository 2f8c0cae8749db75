"""What the memory stores in Fossil: evidence as a file, and each event about it as a tag of that file."""

import base64
import json
import unicodedata
from enum import StrEnum
from typing import Literal

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from core.mirror import sealed_files
from ocxlib.protocol import output
from ocxlib.protocol.constants import VERSION
from ocxlib.protocol.schemas import Schema

TAG = "ocx-memory"
WHOLE_PROJECT = output.wrap(b"The whole of this project's memory.\n")
"""What a tag is on when it is about every item."""

Visibility = Literal["public", "internal", "confidential"]
LEVELS = ("task", "session", "repo", "client", "project")
"""The narrowest first."""
WEIGHTS = {"helpful": 2, "used": 1, "ignored": -0.5, "irrelevant": -1.5, "harmful": -4}


class Action(StrEnum):
    INGEST = "ingest"
    FEEDBACK = "feedback"
    WITHDRAW = "withdraw"
    ASK_TO_FORGET = "ask_to_forget"
    PROMOTE = "promote"
    DISMISS = "dismiss"
    WIDEN = "widen"
    ALLOW = "allow"
    WITHHOLD = "withhold"
    DESTROY = "destroy"


class Event(Schema):
    """A tag's value. It never holds an item's words, or the name of its scope."""

    act: str
    by: str
    to: str = ""
    """The level for `widen`, the outcome for `feedback`, and the source's version for `promote`."""


class Citation(Schema):
    kind: str
    name: str
    version: str


class Evidence(Schema):
    text: str
    visibility: Visibility
    level: str
    context: dict[str, str]
    needs: str
    """The capabilities that its reader must have."""
    by: str
    writer: str = ""
    """The hosted token or pattern that wrote it, and so may read it."""
    source: Citation | None = None
    corrects: str = ""
    nonce: str = ""


def label(typed: str) -> str:
    """One spelling for a name in a context."""
    return " ".join(unicodedata.normalize("NFC", typed.casefold()).split())


def scope_of(level: str, context: dict[str, str]) -> dict[str, str]:
    """What a reader's context must name. One client's task 42 is not another's."""
    around = [each for each in LEVELS[LEVELS.index(level) + 1 :] if each != "session"]
    return {each: label(context[each]) for each in (level, *around) if context.get(each) and each != "project"}


def store(project: str, evidence: Evidence, *, in_plain: bool) -> bytes:
    """Its file. Clones carry everything, so any other is encrypted with a key of its own."""
    fields = {"ocx": VERSION, "kind": "evidence", **evidence.fields()}
    if in_plain:
        return output.wrap(json.dumps(fields, indent=2).encode())
    return sealed_files.seal(project, json.dumps(fields).encode(), _framed)


def _framed(box: bytes) -> bytes:
    return output.wrap(json.dumps({"ocx": VERSION, "kind": "sealed", "box": base64.b64encode(box).decode()}).encode())


def load(project: str, item: str, content: bytes) -> Evidence | None:
    """None if its key is gone."""
    try:
        fields = json.loads(output.unwrap(content))
        if fields["kind"] == "sealed":
            key = sealed_files.key_path(project, item).read_bytes()
            fields = json.loads(SecretBox(key).decrypt(base64.b64decode(fields["box"])))
        return Evidence.read(fields)
    except (FileNotFoundError, CryptoError, ValueError):
        return None


def destroy_key(project: str, item: str) -> None:
    sealed_files.key_path(project, item).unlink(missing_ok=True)
