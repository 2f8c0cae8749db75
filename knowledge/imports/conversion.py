"""Read each file as Markdown. The formats that need a parser are read in a container. No Django."""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ocxlib import site
from ocxlib.errors import OcxError
from ocxlib.protocol import message_finder, output, terminal
from ocxlib.protocol.constants import POST_BYTES
from ocxlib.protocol.schemas import Limits
from ocxlib.sandbox import probe, temp_workspace
from ocxlib.sandbox.container import Container

from . import plain_text
from .files import Files, format_of

TOO_LONG = f"Its text is longer than {POST_BYTES >> 20} MiB, which is the most for a page. Split it."

_USUAL_ENCODING = "windows-1252"
_WIDER = {"iso-8859-1": _USUAL_ENCODING, "latin1": _USUAL_ENCODING, "us-ascii": _USUAL_ENCODING, "iso-8859-9": "cp1254"}
_WIDER |= {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc-kr": "cp949", "tis-620": "cp874"}
"""What browsers read a declared encoding as, and so what web pages are written in."""
_BATCH_FILES, _BATCH_BYTES = 50, 200 << 20
_LIMITS = Limits(seconds=3600, memory_mb=2048, processes=32, disk_mb=1024, output_mb=512)
# They are pure Python, so the system's Python, which is the one that a container sees, can run them.
_LIBRARIES = ("beautifulsoup4", "cobble", "docutils", "mammoth", "markdownify", "six", "soupsieve", "typing_extensions")


@dataclass
class Document:
    text: str
    notes: list[str] = field(default_factory=list)


class _Parsed(BaseModel):
    file: str
    text: str = ""
    notes: list[str] = []
    error: str = ""


def check_encoding(name: str) -> None:
    try:
        b"text".decode(codecs.lookup(name or _USUAL_ENCODING).name, errors="ignore")
    except (LookupError, ValueError):
        raise OcxError(f'There is no encoding "{name[:40]}". Name one such as windows-1251 or shift_jis.') from None


def decoded(content: bytes, encoding: str = "", *, is_html: bool = False) -> Document:
    """`encoding` is for a file that is not Unicode, and does not say what it is."""
    from bs4.dammit import EncodingDetector, UnicodeDammit

    declared = EncodingDetector.find_declared_encoding(content, is_html=True) if is_html else None
    stated = ["utf-8", *filter(None, (_WIDER.get(declared or "", declared), encoding))]
    read = UnicodeDammit(content, user_encodings=[*stated, _USUAL_ENCODING]) if content else None
    text, used = (read.unicode_markup or "", read.original_encoding or "") if read else ("", "utf-8")
    if "\0" in text or (read and read.contains_replacement_characters):
        raise OcxError("It is not text, or not in a known encoding. Save it as UTF-8.")
    is_guess = not (used.startswith("utf") or used in (each.lower() for each in stated))
    note = f"It is not UTF-8, and was read as {used}. If its letters look wrong, name its encoding and import it again."
    return Document(message_finder.normalized(text), [note] * is_guess)


def documents(files: Files, encoding: str) -> dict[str, Document]:
    """By path. A file that cannot be read is left out of `files`, with the reason."""
    found, batch = dict[str, Document](), dict[str, bytes]()
    for path, read in sorted(files.readers.items()):
        try:
            format, content = format_of(path), read()
            if format in ("markdown", "text") and len(content) > 4 * POST_BYTES:
                raise OcxError(TOO_LONG)
            found[path] = (
                Document("") if format in ("pdf", "docx") else decoded(content, encoding, is_html=format == "html")
            )
        except OcxError as error:
            files.fail(path, str(error))
            continue
        if format == "text":
            found[path].text = plain_text.as_markdown(
                terminal.ESCAPE.sub("", found[path].text)
            )  # it may be a saved log
        elif format != "markdown":
            batch[path] = content if format in ("pdf", "docx") else found[path].text.encode()
        if len(batch) == _BATCH_FILES or sum(map(len, batch.values())) > _BATCH_BYTES:
            _parse(batch, found, files)
            batch = {}
    if batch:
        _parse(batch, found, files)
    return found


def _parse(batch: dict[str, bytes], found: dict[str, Document], files: Files) -> None:
    names = {f"{number}.{format_of(path)}": path for number, path in enumerate(batch)}
    try:
        results, ending = _run({name: batch[path] for name, path in names.items()})
    except OcxError as error:
        results, ending = {}, str(error)
    for name, path in names.items():
        result = results.get(name) or _Parsed(file=name, error=f"Its parser needs a container. {ending}")
        if result.error:
            del found[path]
            files.fail(path, _line(result.error))
        else:
            notes = found[path].notes + list(map(_line, result.notes[:10]))
            found[path] = Document(message_finder.normalized(result.text), notes)


def _line(said: str) -> str:
    return "".join(filter(str.isprintable, " ".join(said[:1000].split())))


def _run(contents: dict[str, bytes]) -> tuple[dict[str, _Parsed], str]:
    """What the parsers gave by name, and how their container ended. It has no network, and no other file."""
    printed, errors, results = io.BytesIO(), io.BytesIO(), {}
    command = ["python3", "-B", "-s", "-S", "-W", "ignore", "-m", "imports.parsers", *contents]
    sandbox = probe.sandbox_for(None)
    with temp_workspace.workspace() as workspace:
        for name, content in (*_program(), *contents.items()):
            workspace.put(workspace.src, name, content)
        container = Container(workspace, command, {}, _LIMITS, site.private_paths(), sandbox, is_logged=False)
        exit = container.run(io.BytesIO(), printed, str, errors=errors)
    for line in printed.getvalue().splitlines():
        with suppress(ValueError, ValidationError, RecursionError):
            result = _Parsed.model_validate(json.loads(line))
            results[result.file] = result
    return results, f"{exit.cause(_LIMITS)} {output.last_lines(errors.getvalue())[-300:]}"


def _program() -> Iterator[tuple[str, bytes]]:
    for name in ("__init__.py", "parsers.py", "plain_text.py"):
        yield f"imports/{name}", Path(__file__).with_name(name).read_bytes()
    for library in _LIBRARIES:
        for file in metadata.files(library) or ():
            if file.parts[0] != ".." and file.suffix != ".pyc":
                yield str(file), file.read_binary()
