"""Collect the files of a folder or an upload, and say why any is left out. No Django."""

import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from pathspec import GitIgnoreSpec

from knowledge import markup
from ocxlib.errors import OcxError
from ocxlib.protocol.strict_json import storable

FILE_BYTES = 50 << 20
UPLOAD_BYTES = 200 << 20
"""Of all the documents of an upload, once they are unpacked."""
FORMATS = "Markdown, reStructuredText, plain text, HTML, PDF or DOCX"

_ARCHIVE_ENTRIES = 20_000
_UTF_8_FLAG = 0x800
_FORMATS = {".rst": "rst", ".rest": "rst", ".txt": "text", ".text": "text", ".pdf": "pdf", ".docx": "docx"}
_FORMATS |= dict.fromkeys((".html", ".htm", ".xhtml"), "html")
_TEXT_NAMES = ("readme", "changelog", "changes", "contributing", "install", "news", "notes", "faq", "todo")
_OTHERS_CODE = ("node_modules", "bower_components", "site-packages", "__pycache__", "__MACOSX")
_INSTALLED_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_VENDOR_MARKS = ("modules.txt", "autoload.php", "bundle")
_INSTALLED = "It holds installed or generated files."
_HIDDEN = "It is hidden."


@dataclass
class Files:
    readers: dict[str, Callable[[], bytes]] = field(default_factory=dict)
    """By path. Each raises OcxError if its file cannot be read."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The reasons by path. A folder's ends with a slash."""
    unread: set[str] = field(default_factory=set)
    """Those of them that may be readable another time."""

    def add(self, path: str, size: int, read: Callable[[], bytes]) -> None:
        if not format_of(path):
            self.left_out[path] = f"It is not {FORMATS}."
        elif size > FILE_BYTES:
            self.fail(path, f"It is larger than {FILE_BYTES >> 20} MiB. Split it.")
        else:
            self.readers[path] = read

    def fail(self, path: str, why: str) -> None:
        self.readers.pop(path, None)
        self.left_out[path] = why
        self.unread.add(path)


def format_of(path: str) -> str:
    """Nothing, if it is no document."""
    name = PurePosixPath(path.lower())
    if markup.form_of_file(name.name) == markup.Form.MARKDOWN:
        return "markdown"
    return "text" if name.name in _TEXT_NAMES else _FORMATS.get(name.suffix, "")


def _why_skipped(name: str) -> str:
    if name.startswith("~$"):
        return "It is Word's lock on an open document."
    return _HIDDEN if name.startswith(".") else _INSTALLED if name in _OTHERS_CODE else ""


def of_folder(top: Path) -> Files:
    files, waiting = Files(), [(top, list[tuple[Path, GitIgnoreSpec]]())]
    while waiting:
        folder, rules = waiting.pop()
        try:
            paths = sorted(folder.iterdir())
            if (ignored := folder / ".gitignore").is_file():
                lines = ignored.read_text("utf-8-sig", errors="replace").splitlines()
                rules = [(folder, GitIgnoreSpec.from_lines(lines)), *rules]
        except (OSError, ValueError) as error:
            files.fail(f"{storable(folder.relative_to(top).as_posix())}/", f"It cannot be read: {error}.")
            continue
        for path in paths:
            name = storable(path.relative_to(top).as_posix())
            try:
                end = "/" * path.is_dir()
                if why := _why_skipped(path.name) or _why_not_own(path, end, top, rules):
                    files.left_out[name + end] = why
                elif end:
                    waiting.append((path, rules))
                else:
                    files.add(name, path.stat().st_size, partial(read, path))
            except OSError as error:
                files.fail(name, f"It cannot be read: {error.strerror}.")
    return files


def _why_not_own(path: Path, end: str, top: Path, rules: list[tuple[Path, GitIgnoreSpec]]) -> str:
    if path.is_symlink() and (end or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(top))):
        return "It is a link to a folder, or to something outside this one."
    if not (end or path.is_file()):
        return "It is no ordinary file."
    marks = _INSTALLED_MARKS + _VENDOR_MARKS * (path.name == "vendor")
    if end and any((path / mark).exists() for mark in marks):
        return _INSTALLED
    verdicts = (spec.check_file(path.relative_to(folder).as_posix() + end).include for folder, spec in rules)
    return "A .gitignore lists it." if next((each for each in verdicts if each is not None), False) else ""


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise OcxError(f"It cannot be read: {error.strerror}.") from error


def of_upload(uploads: Iterable[tuple[str, int, IO[bytes]]], encoding: str = "") -> Files:
    """Each has a name and a size. A ZIP archive stands for its files."""
    files, total = Files(), 0
    for name, size, file in uploads:
        try:
            entries = _unpacked(file, encoding) if name.lower().endswith(".zip") else [(name, size, file.read)]
        except OcxError as error:
            files.fail(name, str(error))
            continue
        for path, length, read_it in entries:
            parts = path.split("/")
            if at := next((number for number, part in enumerate(parts, 1) if _why_skipped(part)), 0):
                files.left_out["/".join(parts[:at]) + "/" * (at < len(parts))] = _why_skipped(parts[at - 1])
            elif path in files.readers:
                files.left_out[f"{path} (the second)"] = "Another file of this upload has that name."
            else:
                files.add(path, length, read_it)
                total += length * (path in files.readers)
    if total > UPLOAD_BYTES:
        raise OcxError(
            f"These documents have over {UPLOAD_BYTES >> 20} MiB, so none was imported. Upload them in parts."
        )
    return files


def _unpacked(file: IO[bytes], encoding: str) -> list[tuple[str, int, Callable[[], bytes]]]:
    """Nothing is written to disk, and zipfile gives no more of an entry than the size that it states."""
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise OcxError(f"It cannot be read as a ZIP archive: {error}. Pack it again.") from error
    if len(archive.filelist) > _ARCHIVE_ENTRIES:
        raise OcxError(f"It has over {_ARCHIVE_ENTRIES:,} files. Pack only the documents.")

    def read_entry(entry: zipfile.ZipInfo) -> bytes:
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise OcxError("It is a link. Pack the file itself.")
        if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise OcxError("It has a password or an unusual compression. Pack it as a plain ZIP archive.")
        try:
            with archive.open(entry) as opened:
                return opened.read(entry.file_size + 1)
        except (zipfile.BadZipFile, NotImplementedError, EOFError, OSError, ValueError, zlib.error) as error:
            raise OcxError(f"It cannot be unpacked: {error}. Pack it again.") from error

    named = [(_parts(_name_of(each, encoding)), each) for each in archive.filelist if not each.is_dir()]
    # People pack a folder, or what is in it. Either gives the same pages.
    own = [parts for parts, _ in named if parts and not _why_skipped(parts[0])]
    top = own[0][0] if own and all(len(parts) > 1 and parts[0] == own[0][0] for parts in own) else None
    return [
        ("/".join(parts[parts[0] == top :]), each.file_size, partial(read_entry, each))
        for parts, each in named
        if parts
    ]


def _name_of(entry: zipfile.ZipInfo, encoding: str) -> str:
    """macOS writes UTF-8 without saying so, and Windows its own code page. zipfile takes both for code page 437."""
    if not entry.flag_bits & _UTF_8_FLAG:
        for each in filter(None, ("utf-8", encoding)):
            with suppress(UnicodeError):
                return entry.filename.encode("cp437").decode(each)
    return entry.filename


def _parts(name: str) -> list[str]:
    return [part for part in storable(name).replace("\\", "/").split("/") if part not in ("", ".", "..")]
