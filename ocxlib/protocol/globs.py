"""Globs of branches, tags and files. One may hold several, as `*.{py,js}` and `trunk, release-*` do."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

import bracex

MOST = 100


def split(typed: str, separators: str = "") -> list[str]:
    """At each of `separators`, and at each comma that is in no braces and no brackets."""
    parts, depth = [""], 0
    for each in typed:
        depth = max(depth + (each in "{[") - (each in "}]"), 0)
        if each in separators or (each == "," and not depth):
            parts.append("")
            depth = 0
        else:
            parts[-1] += each
    return [part.strip() for part in parts if part.strip()]


def parts(glob: str) -> list[str]:
    """A comma parts it only where that can hardly be one file's name."""
    return split(glob) if "*" in glob or ", " in glob else [glob]


@lru_cache(1024)
def alternatives(glob: str) -> tuple[str, ...]:
    """None at all if there are too many."""
    try:
        tight = [re.sub(r",\s+", ",", part) for part in parts(glob)]
        found = [each for part in tight for each in bracex.expand(part, keep_escapes=True, limit=MOST)]
    except bracex.ExpansionLimitException:
        return ()
    return tuple(each.removeprefix("./") for each in found) if len(found) <= MOST else ()


def expanded(globs: Iterable[str]) -> list[str]:
    """In order. Each also stands for itself, since a name may hold a brace or a comma."""
    return [each for glob in globs for each in dict.fromkeys((glob, *alternatives(glob)))]


def matches(name: str, globs: Iterable[str], *, any_case: bool = False) -> bool:
    fold = str.casefold if any_case else str
    return any(fnmatchcase(fold(name), fold(glob)) for glob in expanded(globs))
