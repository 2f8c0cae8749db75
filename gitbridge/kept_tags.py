"""Git's own tags, where Fossil's says less or there is none. Settings of the repository list them."""

from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from pydantic import TypeAdapter

from ocxlib.fossil import administration
from ocxlib.fossil.repository import Repository

IMPORTED, PUSHED = "ocx-git-tags", "ocx-git-pushed-tags"


class KeptTag(NamedTuple):
    id: str
    commit: str
    """Empty for a tag of a tree or a file."""
    objects: list[str]
    """Their hashes in Fossil."""
    in_fossil: bool
    """Fossil has a tag of this name too, and so decides whether and where it stands."""


_STORED = TypeAdapter(dict[str, KeptTag])


def read(repository: Repository, setting: str) -> dict[bytes, KeptTag]:
    """By name."""
    return {
        unquote_to_bytes(name): tag for name, tag in _STORED.validate_json(repository.setting(setting) or "{}").items()
    }


def write(repository: Repository, setting: str, tags: dict[bytes, KeptTag]) -> None:
    if tags != read(repository, setting):
        stored = _STORED.dump_json({quote(name): tag for name, tag in tags.items()})
        administration.set_setting(repository, setting, stored.decode())
