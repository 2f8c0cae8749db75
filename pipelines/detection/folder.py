"""A folder of a check-in as the detectors see it, and the job that one of them drafts for it."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

_NO_PROJECT = re.compile(
    r"(docs?|examples?|samples?|demos?|tests?|bench\w*|scripts|tools|vendor|third.?party|node_modules|venv|env|fuzz)",
    re.IGNORECASE,
)
_MANIFEST = re.compile(
    r"(\w[\w .-]*(?<=\w))/(pyproject\.toml|setup\.py|requirements.*|Pipfile|package\.json|go\.mod|Cargo\.toml)"
)


@dataclass(frozen=True)
class Folder:
    """A file that is missing or malformed reads as empty. The job's own tools will then say what is wrong with it."""

    names: frozenset[str]
    """Of all the files beneath it, at any depth."""
    read: Callable[[str], bytes]
    """Takes a path from the top of the check-in."""
    path: str = ""

    @property
    def prefix(self) -> str:
        return f"{self.path}/" if self.path else ""

    def projects(self, most: int) -> list["Folder"]:
        """The folders just beneath it that look like projects of their own."""
        paths = {found[1] for name in self.names if (found := _MANIFEST.fullmatch(name))}
        return [self._inner(path) for path in sorted(each for each in paths if not _NO_PROJECT.fullmatch(each))[:most]]

    def _inner(self, path: str) -> "Folder":
        names = (name.removeprefix(f"{path}/") for name in self.names if name.startswith(f"{path}/"))
        return Folder(frozenset(names), self.read, path)

    def command(self, step: str) -> str:
        return f"cd {shlex.quote(self.path)} && {step}" if self.path else step

    def has(self, *names: str) -> bool:
        return not self.names.isdisjoint(names)

    def has_any(self, *globs: str) -> bool:
        """Whether a file at any depth has such a name."""
        return any(fnmatchcase(name.rpartition("/")[2], glob) for glob in globs for name in self.names)

    def text(self, *names: str) -> str:
        contents = (self.read(self.prefix + name) for name in names if name in self.names)
        return "\n".join(each.decode("utf-8-sig", "replace") for each in contents)

    def data(self, name: str) -> "Table":
        try:
            return Table((json.loads if name.endswith(".json") else tomllib.loads)(self.text(name)))
        except (ValueError, RecursionError):
            return Table(None)


@dataclass(frozen=True)
class Table:
    """A value of a manifest, which may be of any type."""

    value: Any

    def __getitem__(self, key: str) -> "Table":
        return Table(self.value.get(key) if isinstance(self.value, dict) else None)

    def __bool__(self) -> bool:
        return self.value is not None

    @property
    def keys(self) -> list[str]:
        return list(self.value) if isinstance(self.value, dict) else []

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""


@dataclass(frozen=True)
class Draft:
    language: str
    folder: Folder
    packages: list[str]
    steps: list[str]
    hosts: tuple[str, ...] = ()
    """Its public registry."""
    env: dict[str, str] = field(default_factory=dict)
    cache: list[str] = field(default_factory=list)
    cache_key: list[str] = field(default_factory=list)
    """Those that the folder lacks are left out."""
    reports: list[str] = field(default_factory=list)
    needs_git: bool = False
    has_tests: bool = True


def first(pattern: str, text: str) -> str:
    """The first group of the first match, where ^ is a line's beginning. Or nothing."""
    found = re.search(pattern, text, re.MULTILINE | re.ASCII)
    return found[1] if found else ""
