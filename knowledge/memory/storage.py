"""What the memory stores in Fossil: evidence as a file, and each event about it as a tag of that file."""

import base64
import json
import os
from enum import StrEnum
from pathlib import Path
from typing import Literal

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox
from nacl.utils import random

from ocxlib import paths
from ocxlib.fossil.cards import name_of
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


def scope_of(level: str, context: dict[str, str]) -> dict[str, str]:
    """What a reader's context must name. One client's task 42 is not another's."""
    around = [each for each in LEVELS[LEVELS.index(level) + 1 :] if each != "session"]
    return {each: context[each] for each in (level, *around) if context.get(each) and each != "project"}


def key_path(project: str, item: str) -> Path:
    return paths.inside(f"keys/{project}") / item


def mark_reader(project: str, run: str) -> None:
    """This run was handed an item that is not public. The mark lies with the keys, and so outlives a rebuild."""
    key_path(project, f"read-by-{run}").touch(0o600)


def is_marked_reader(project: str, run: str) -> bool:
    return key_path(project, f"read-by-{run}").exists()


def store(project: str, evidence: Evidence, *, in_plain: bool) -> bytes:
    """Its file. Clones carry everything, so any other is encrypted with a key of its own."""
    fields = {"ocx": VERSION, "kind": "evidence", **evidence.fields()}
    if in_plain:
        return output.wrap(json.dumps(fields, indent=2).encode())
    key = random(SecretBox.KEY_SIZE)
    sealed = base64.b64encode(SecretBox(key).encrypt(json.dumps(fields).encode())).decode()
    content = output.wrap(json.dumps({"ocx": VERSION, "kind": "sealed", "box": sealed}).encode())
    paths.write_privately(path := key_path(project, name_of(content)), key)
    for each in (path, path.parent):  # before Fossil has the item, or a power cut could leave it with no key
        os.fsync(descriptor := os.open(each, os.O_RDONLY))
        os.close(descriptor)
    return content


def load(project: str, item: str, content: bytes) -> Evidence | None:
    """None if its key is gone."""
    try:
        fields = json.loads(output.unwrap(content))
        if fields["kind"] == "sealed":
            key = key_path(project, item).read_bytes()
            fields = json.loads(SecretBox(key).decrypt(base64.b64decode(fields["box"])))
        return Evidence.read(fields)
    except (FileNotFoundError, CryptoError, ValueError):
        return None


def destroy_key(project: str, item: str) -> None:
    key_path(project, item).unlink(missing_ok=True)
