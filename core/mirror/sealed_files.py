"""Files in Fossil that only this server can read. A clone carries everything, so each has a key of its own, here."""

from collections.abc import Callable, Iterable
from pathlib import Path

from nacl.secret import SecretBox
from nacl.utils import random

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.fossil.cards import name_of
from ocxlib.protocol import output

from .models import Project

_SEALED = b"#ocx sealed\n"


def key_path(project: str, name: str) -> Path:
    return paths.inside(f"keys/{project}") / name


def seal(project: str, content: bytes, frame: Callable[[bytes], bytes] = _SEALED.__add__) -> bytes:
    """The file to write. `frame` makes it of the ciphertext."""
    key = random(SecretBox.KEY_SIZE)
    file = frame(SecretBox(key).encrypt(content))
    # Before Fossil has the file, or a power cut could leave it with no key.
    paths.write_privately(key_path(project, name_of(file)), key, durable=True)
    return file


def pack(project: str, content: bytes, *, sealed: bool) -> bytes:
    """A program's bytes as a file for Fossil."""
    return seal(project, content) if sealed else output.wrap(content)


def unpack(project: str, name: str, file: bytes) -> bytes:
    if not file.startswith(_SEALED):
        return output.unwrap(file)
    try:
        key = key_path(project, name).read_bytes()
    except FileNotFoundError:
        raise OcxError("This output is encrypted, and its key is gone. Restore the keys from a backup.") from None
    return SecretBox(key).decrypt(file.removeprefix(_SEALED))


def read(project: Project, name: str) -> bytes:
    """What was packed. The caller checks who may have it."""
    with project.open() as repository:
        if name in repository.shunned():
            raise OcxError("This output was shunned in Fossil, and is no longer shown.")
        return unpack(project.name, name, repository.read(name))


def note_items_read(project: str, run: str, items: Iterable[str]) -> None:
    """This run was handed items of the memory that are not public. The note lies with the keys to outlive a rebuild."""
    (path := key_path(project, f"read-by-{run}")).touch(0o600)
    with path.open("a") as file:
        file.writelines(f"{item}\n" for item in items)


def has_read_items(project: str, run: str) -> bool:
    return key_path(project, f"read-by-{run}").exists()


def items_read(project: str, run: str) -> set[str]:
    return set(key_path(project, f"read-by-{run}").read_text().split()) if has_read_items(project, run) else set()
