"""Which untracked files stay out of a check-in: those that ignore-glob or a .gitignore names."""

import os
import re
import string
import warnings
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

_NEVER = ("*.fslckout", "*_FOSSIL_", ".git", "*/.git")
_GLOBS = ".fossil-settings/ignore-glob"
# pathspec lets a pattern also match what is inside a folder, and git does not. This ends both pattern and path.
_END = "\0"
_CLASSES = {"alpha": "a-zA-Z", "digit": "0-9", "alnum": "a-zA-Z0-9", "lower": "a-z", "upper": "A-Z", "blank": " \t"}
_CLASSES |= {"xdigit": "0-9a-fA-F", "space": string.whitespace}

Reader = Callable[[str], bytes | None]
"""A plain file's content by its path, or None if there is none."""


class _Rule(NamedTuple):
    pattern: GitIgnoreSpecPattern
    only_folders: bool


class Rules:
    """Those of one state of the files. `setting` is the repository's ignore-glob, which a file overrides."""

    def __init__(self, read: Reader, setting: str) -> None:
        text = setting if (content := read(_GLOBS)) is None else content.decode("utf-8-sig", errors="replace")
        text = re.sub(r"(?m)^\s*#.*", "", text)
        words = re.findall(r""""([^"]*)"|'([^']*)'|([^\s,]+)""", text)
        self._globs = [*_NEVER, *("".join(word).replace("[^", "[!") for word in words)]
        self._read = read
        self._by_folder: dict[str, list[_Rule]] = {}

    def verdict(self, name: str, is_folder: bool) -> bool | None:
        """True to ignore it, False if a `!` brings it back, and None if no rule names it. Its folders do not count."""
        if any(fnmatchcase(each, glob) for glob in self._globs for each in (name, name + "/" * is_folder)):
            return True
        for start in reversed([0, *(slash.end() for slash in re.finditer("/", name))]):
            path = os.fsencode(name[start:]).decode("latin-1") + _END
            for rule in self._rules_in(name[:start]):
                if (is_folder or not rule.only_folders) and rule.pattern.match_file(path):
                    return rule.pattern.include
        return None

    def _rules_in(self, folder: str) -> list[_Rule]:
        """The last first, since it decides."""
        if folder not in self._by_folder:
            content = (self._read(f"{folder}.gitignore") or b"").removeprefix(b"\xef\xbb\xbf")
            lines = reversed(content.decode("latin-1").split("\n"))  # git matches bytes
            self._by_folder[folder] = [rule for line in lines if (rule := _rule(line))]
        return self._by_folder[folder]


def _rule(line: str) -> _Rule | None:
    """None for a line that matches nothing in git either."""
    found = re.fullmatch(r"((?:\\.|[^\\])*?) *", line.removesuffix("\r"), re.S)
    if not found or not (text := found[1].removesuffix("/")).removeprefix("!"):
        return None
    text = re.sub(r"\[:(\w+):\]", lambda name: _CLASSES.get(name[1], name[0]), text)
    with suppress(ValueError, re.error), warnings.catch_warnings(action="ignore"):
        pattern = GitIgnoreSpecPattern(text + "/*" * text.endswith("/**") + _END)
        return None if pattern.include is None else _Rule(pattern, found[1].endswith("/"))
    return None
