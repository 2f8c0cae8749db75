"""The files that a pattern's `keep` names, and a note on what was not kept."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from ocxlib.archives import Entry
from ocxlib.errors import OcxError
from ocxlib.fossil.cards import name_of
from ocxlib.protocol.constants import KEPT_BYTES, KEPT_FILES
from ocxlib.protocol.globs import expanded, parts
from ocxlib.protocol.strict_json import storable
from ocxlib.sandbox.base import SRC
from ocxlib.sandbox.masking import Mask
from ocxlib.sandbox.workspace import Workspace

_NAME_LENGTH = 300
_MOST_NAMED = 10


class TooMuchKept(OcxError):
    pass


def matching(workspace: Workspace, globs: list[str]) -> tuple[list[Entry], list[str], list[str]]:
    """The files and links that the globs name, the other things that they name, and the globs that name nothing."""
    if not globs:
        return [], [], []
    rules = [(named, not each.startswith("!"), _spellings(each)) for glob in globs for named, each in _rules(glob)]
    unmatched = dict.fromkeys(part for glob in globs for part in parts(glob) if not part.startswith("!"))

    def is_named(path: str) -> bool:
        """Itself, or by one of its folders. The last glob that matches decides."""
        paths = [path, *(path[: slash.start()] for slash in re.finditer("/", path))]
        is_wanted = False
        for named, includes, forms in rules:
            if any(fnmatchcase(each, form) for form in forms for each in paths):
                is_wanted = includes
                for part in named:
                    unmatched.pop(part, None)
        return is_wanted

    others: list[str] = []
    # A cached folder may have tens of thousands of files.
    beginnings = tuple(re.split(r"[*?\[]", form)[0] for _, includes, forms in rules if includes for form in forms)
    entries = [entry for entry in workspace.entries(others, beginnings) if is_named(entry.name)]
    others = list(filter(is_named, others))
    return sorted(entries, key=lambda entry: entry.name), others, list(unmatched)


def kept(workspace: Workspace, globs: list[str], mask: Mask) -> tuple[dict[str, bytes], str]:
    """Call it only once the container is gone."""
    entries, others, unmatched = matching(workspace, globs)
    others += [entry.name for entry in entries if entry.mode == "l"]
    sizes = {entry.name: entry.size for entry in entries if entry.mode != "l"}
    if len(sizes) > KEPT_FILES or sum(sizes.values()) > KEPT_BYTES:
        raise TooMuchKept(f"The files to keep are more than {KEPT_FILES} or larger than {KEPT_BYTES >> 20} MiB")
    files: dict[str, bytes] = {}
    for name in sorted(sizes):
        try:
            files[free_name(mask.hide_in(storable(name)), files)] = mask.hide((workspace.src / name).read_bytes())
        except OSError:
            others.append(name)
    notes = [f'No file matches {listed(unmatched, mask)} in "keep".'] if unmatched else []
    if others:
        notes.append(f"Only plain files that can be read are kept, so not {listed(sorted(others), mask)}.")
    return files, " ".join(notes)


def _rules(glob: str) -> list[tuple[list[str], str]]:
    """Plain globs, each after the parts that it stands for. The whole is one too, since a name may hold a comma."""
    whole = [(parts(glob), glob)] * (len(parts(glob)) > 1)
    return whole + [([part], each) for part in parts(glob) for each in expanded([part])]


def _spellings(glob: str) -> set[str]:
    plain = str(PurePosixPath(re.sub(f"^{SRC}(/|$)", "", glob.removeprefix("!"))))
    return {"*"} if plain == "." else {plain, plain.replace("**/", "")}


def free_name(name: str, taken: dict[str, bytes]) -> str:
    """Two names may become one when they are masked or shortened."""
    if len(name) > _NAME_LENGTH or name in taken:
        return f"{name_of(f'{len(taken)}{name}'.encode())[:8]}...{name[11 - _NAME_LENGTH :]}"
    return name


def listed(names: Iterable[str], mask: Mask) -> str:
    """For a note. A name is masked before it is shortened, which could cut a secret in two."""
    names = list(names)
    shown = (mask.hide_in(storable(name)) for name in names[:_MOST_NAMED])
    text = ", ".join(f'"{name[:200]}{"..." * (len(name) > 200)}"' for name in shown)
    return f"{text} and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else text
