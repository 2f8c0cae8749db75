"""Apply a unified diff, from git or from Fossil, to a check-in's files. git does it, in a folder of its own."""

import os
import re
import subprocess
from pathlib import Path

from ocxlib import atomic_files, git_program
from ocxlib.errors import OcxError

from . import checkins
from .repository import Repository

Files = dict[str, tuple[bytes, str]]
"""Content and mode, by path."""

_HUNK = re.compile(
    r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@.*\n((?:(?!--- .*\n\+\+\+ .*\n@@|-- ?\n\d)(?:[-+ \\].*)?\n)*)", re.M
)
_AFTER_HUNK = re.compile(r"\Z|@@ |diff |--|Index: |ADDED|DELETED|MISSING")
_LEFT_OUT = re.compile(r"^(?:cannot compute difference|Binary files |Only in |\+.*\ufffd).*", re.M)
_GIT_HEADER = re.compile(
    r"^diff --git ([^\r\n]+)\r?\n(?:\w+ mode .*\n)*(?:similarity .*\n(?:rename|copy) from ([^\r\n]+))?", re.M
)
_NO_PLAIN_FILE = re.compile(r"^(?:new file mode 160000|(?:deleted file mode|index \S+) 1[26]0000)$", re.M)
_PREFIXED = re.compile(r'^--- "?a/|^\+\+\+ "?b/', re.M)
_TWO_FOLDERS = re.compile(r"^--- ([^/\s]+)/([^\t\n]+)\t.*\n\+\+\+ (?!\1/)([^/\s]+)/\2\t", re.M)
"""As `diff -ruN old new` names a file."""
_NAMED = re.compile(r"^(ADDED\w*|DELETED|MISSING) +(.+)\n(Index: \2\n)?", re.M)


def apply(repository: Repository, checkin: str, patch: str, home: Path) -> tuple[Files, set[str]]:
    """The changed files, and the removed ones. Links are left as they are."""
    patch = patch.removeprefix("\ufeff").lstrip("\r\n")
    if re.match(r".*\r\n", patch):  # it was pasted
        patch = patch.replace("\r\n", "\n")
    if found := _LEFT_OUT.search(patch):
        raise OcxError(
            f"The patch lacks a file, or has one that is binary or not UTF-8 ({found[0][:100]}). "
            "Make it with git diff --binary, or hand in a check-in."
        )
    if "\n" not in patch.strip():
        raise OcxError("That is no patch. Give the diff itself, and not its file's name, as with --patch - <FILE.")
    if found := _NO_PLAIN_FILE.search(patch):
        what = "adds or moves a git repository" if "160000" in found[0] else "changes or removes a link"
        raise OcxError(f"The patch {what}, which a patch cannot do here. Hand in a check-in instead.")
    files = checkins.files(repository, checkin)
    strip = "-p1" if _has_prefixes(patch, {each.path.partition("/")[0] for each in files}) else "-p0"
    # git writes a name that is not ASCII in octal.
    named = [each for each in files if each.path in patch or not each.path.isascii()]
    before = {each.path: (repository.read(each.hash), each.plain_mode) for each in named if each.plain_mode != "l"}
    patch = _HUNK.sub(_recounted, patch + "\n" * 4)  # its last lines may have been blank, and trimmed
    options = [strip, *["--unidiff-zero"] * _lacks_context(patch, before, strip)]
    try:
        after = _run(patch, before, home, *options)
    except OcxError as error:
        try:
            after = _run_loosely(patch, before, home, *options)
        except OcxError:
            raise error from None
    _add_empty_files(patch, after)
    return {name: each for name, each in after.items() if each != before.get(name)}, before.keys() - after.keys()


def _lacks_context(patch: str, before: Files, strip: str) -> bool:
    """git takes a hunk with none to be at the end of its file, which is right if it holds the whole file."""

    def is_whole(hunk: re.Match[str]) -> bool:
        header = patch[patch.rfind("\n+++ ", 0, hunk.start()) + 5 : hunk.start()]
        name = re.split(r"[\t\n]", header, maxsplit=1)[0].split("/", strip == "-p1")[-1]
        lines = len(before[name][0].splitlines()) if name in before else 0
        return int(hunk[1]) + (hunk[2] == "0") <= 1 and int(hunk[2] or 1) >= lines

    hunks = list(_HUNK.finditer(patch))
    bare = [hunk for hunk in hunks if not re.search(r"(?m)^(?: |$)", hunk[5].rstrip("\n"))]
    return bare == hunks or not all(map(is_whole, bare))


def _recounted(hunk: re.Match[str]) -> str:
    """A model miscounts, and git drops the lines past the count without a word. Last blank lines may be context."""
    body = hunk[5].rstrip("\n")
    signs = [line[:1] for line in body.split("\n") if not line.startswith("\\")]
    old, new = len(signs) - signs.count("+"), len(signs) - signs.count("-")
    lacking = {int(hunk[2] or 1) - old, int(hunk[4] or 1) - new}
    is_right = len(lacking) == 1 and 0 <= max(lacking) < len(hunk[5]) - len(body)
    is_damaged = max(lacking) > 0 and not _AFTER_HUNK.match(hunk.string, hunk.end())
    if is_right or is_damaged:
        return hunk[0]
    return f"@@ -{hunk[1]},{old} +{hunk[3]},{new} @@\n{hunk[5]}"


def _run_loosely(patch: str, before: Files, home: Path, *options: str) -> Files:
    """Pasting changes line ends, and Fossil does not mark a missing last one. Each file keeps those that it had."""
    is_marked = "\n\\ " in patch
    open_ended = {name for name, (text, _) in before.items() if text and not text.endswith(b"\n") and not is_marked}
    plain = {
        name: (text.replace(b"\r\n", b"\n") + b"\n" * (name in open_ended), mode)
        for name, (text, mode) in before.items()
    }
    after = _run(patch.replace("\r\n", "\n"), plain, home, *options, "--ignore-whitespace")
    for name in after.keys() & before.keys():
        (old, _), (text, mode) = before[name], after[name]
        if text == plain[name][0]:
            text = old
        else:
            text = text.removesuffix(b"\n") if name in open_ended else text
            text = text.replace(b"\n", b"\r\n") if old.count(b"\r\n") * 2 > old.count(b"\n") else text
        after[name] = text, mode
    return after


def _add_empty_files(patch: str, after: Files) -> None:
    """Fossil only names a new or removed file that is empty, and without -N every one."""
    named = _NAMED.findall(patch)
    if named and not any(index for _, _, index in named):
        raise OcxError(
            f"The patch names {named[0][1][:200]}, and lacks its lines. "
            "Make it with fossil diff -N, or hand in a check-in."
        )
    for how, name, _ in named:
        if how.startswith("ADDED"):
            after.setdefault(name, (b"", ""))
        else:
            after.pop(name, None)


def _has_prefixes(patch: str, top_names: set[str]) -> bool:
    """Such as a/ and b/. Fossil writes none, and nor does git with `diff.noprefix`."""
    if f"\n{'=' * 66}\n" in patch:
        return False
    if header := _GIT_HEADER.search(patch):
        names, half = header[1], len(header[1]) // 2
        return not names.startswith(f"{header[2]} ") if header[2] else names[:half] != names[half + 1 :]
    if _PREFIXED.search(patch):
        return True
    if not (folders := _TWO_FOLDERS.search(patch)) or folders[3] in top_names:
        return False
    if folders[1] in top_names:
        raise OcxError(f"The patch's new files are under {folders[3][:200]}. Make it against a copy of the old ones.")
    return True


def _run(patch: str, before: Files, home: Path, *options: str) -> Files:
    words = ["apply", "--whitespace=nowarn", *options]
    with atomic_files.temporary(home, is_folder=True) as top:
        try:
            for name, (content, mode) in before.items():
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                (top / name).write_bytes(content)
                (top / name).chmod(0o755 if mode == "x" else 0o644)
            # The files could make up a git repository, whose settings name programs to run.
            done = git_program.run(git_program.NO_REPOSITORY, *words, stdin=patch.encode(), cwd=top)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise OcxError(f"The server cannot apply a patch ({error}). Hand in a check-in instead.") from error
        if done.returncode:
            cause = " ".join(done.stderr.decode(errors="replace").replace("error: ", "").split())[:300]
            raise OcxError(f"The patch does not apply ({cause}). Make a unified diff against the run's check-in.")
        paths = (Path(parent, name) for parent, folders, names in os.walk(top) for name in (*names, *folders))
        return {str(path.relative_to(top)): _read(path) for path in paths if path.is_symlink() or path.is_file()}


def _read(path: Path) -> tuple[bytes, str]:
    if path.is_symlink():
        return bytes(path.readlink()), "l"
    return path.read_bytes(), "x" * bool(path.stat().st_mode & 0o100)
