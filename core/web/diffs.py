"""Show diffs on a page. What is large is folded, behind a control that fetches it in parts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from core.accounts.people import Actor
from core.mirror.models import Project
from ocxlib.diffs import files, spans
from ocxlib.diffs.files import FileDiff
from ocxlib.diffs.hunks import Hunk, Line
from ocxlib.diffs.spans import Span
from ocxlib.errors import NotFound, OcxError
from ocxlib.fossil import checkins
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.strict_json import storable

from .pages import is_poll, project_page, show, whole_number

_PAGE_LINES = 1500
_FILES = 200
"""Listed at once."""
_OPEN_LINES, _OPEN_BYTES, _LOADED_BYTES = 500, 64 << 10, 512 << 10
"""A file is folded if its hunks pass the first two, or its size the third."""
_PART_LINES, _PART_BYTES = 2500, 1 << 20
_CLASSES = {"+": "plus", "-": "minus", " ": "same"}
_BLANKS = str.maketrans({" ": '<span class="space"> </span>', "\t": '<span class="tab">\t</span>'})


@dataclass(frozen=True)
class ShownFile:
    diff: FileDiff
    url: str
    """Of its lines, if it is folded."""

    @property
    def name(self) -> SafeString:
        paths = filter(None, (self.diff.old_path, self.diff.path))
        return mark_safe(" \u2192 ".join(_html(list(spans.visible(path))) for path in paths))

    @property
    def counts(self) -> tuple[int, int]:
        return self.diff.count("+"), self.diff.count("-")

    @property
    def rows(self) -> SafeString:
        return as_rows(self.diff.hunks)


@dataclass(frozen=True)
class ShownDiff:
    files: list[ShownFile]
    count: int
    more_url: str
    """Of the files after these, if there are any."""


def between(
    project: Project, repository: Repository, old: str | None, new: str, *, lines: int = _PAGE_LINES, start: int = 0
) -> ShownDiff:
    """About `lines` lines are open, and the files after those are folded."""
    diffs, shown = files.between(repository, old, new), []
    url = f"{reverse('diff', args=[project.name])}?{urlencode({'old': old or '', 'new': new})}"
    for diff in diffs[start : start + _FILES]:
        is_open = diff.has_same_content
        if not is_open and lines > 0 and _is_small(repository, diff):
            diff.load(repository)
            sizes = [len(line.content) for hunk in diff.hunks for line in hunk.lines]
            is_open = not diff.is_binary and len(sizes) <= _OPEN_LINES and sum(sizes) <= _OPEN_BYTES
            lines -= len(sizes) + 5 if is_open else 25
        shown.append(ShownFile(diff, "" if is_open else f"{url}&{urlencode({'path': diff.path, 'how': diff.how})}"))
    return ShownDiff(shown, len(diffs), f"{url}&start={start + _FILES}" if len(diffs) > start + _FILES else "")


def _is_small(repository: Repository, diff: FileDiff) -> bool:
    try:
        return diff.size(repository) <= _LOADED_BYTES
    except OcxError:
        return True  # loading it gives the error


@project_page
def part(request: HttpRequest, actor: Actor) -> HttpResponse:
    """More files of a diff, or with `path` more lines of one file."""
    actor.require("o")
    given = {name: storable(request.GET.get(name, "")) for name in ("old", "new", "path", "how")}
    start = whole_number(request.GET.get("start", ""))
    with actor.project.open() as repository:
        old, new = (
            given["old"] and checkins.resolve(repository, given["old"]),
            checkins.resolve(repository, given["new"]),
        )
        context: dict[str, object]
        if given["path"]:
            alike = files.between(repository, old, new, under=given["path"])
            diff = next((each for each in alike if (each.path, each.how) == (given["path"], given["how"])), None)
            if not diff:
                raise NotFound("These two check-ins do not differ in that file. Open their diff again.")
            diff.load(repository)
            hunks, end = _window(diff.hunks, start)
            more_url = f"{request.path}?{urlencode(given | {'start': end})}" if end else ""
            context = {"part": "diffs/_lines.html", "file": ShownFile(diff, ""), "rows": as_rows(hunks)}
            context["more_url"] = more_url
        else:
            context = {"part": "diffs/_files.html", "diff": between(actor.project, repository, old, new, start=start)}
    return show(request, actor, str(context["part"]) if is_poll(request) else "diffs/page.html", context)


def _window(hunks: list[Hunk], start: int) -> tuple[list[Hunk], int]:
    """The lines of one part, and where the next part starts, or 0."""
    sizes = [len(line.content) for hunk in hunks for line in hunk.lines]
    end = start + max(sum(total <= _PART_BYTES for total in accumulate(sizes[start : start + _PART_LINES])), 1)
    window, at = [], 0
    for hunk in hunks:
        if lines := hunk.lines[max(start - at, 0) : max(end - at, 0)]:
            window.append(Hunk(hunk.header if at >= start else "", lines))
        at += len(hunk.lines)
    return window, end if end < len(sizes) else 0


def as_rows(hunks: list[Hunk]) -> SafeString:
    """Built here, because a template takes a millisecond for every few lines."""
    return mark_safe("".join(row for hunk in hunks for row in _rows(hunk)))


def _rows(hunk: Hunk) -> Iterator[str]:
    if hunk.header:
        yield f'<div class="hunk">{hunk.header}</div>'
    for line, pieces in zip(hunk.lines, spans.of(hunk.lines), strict=True):
        numbers = f'<span data-number="{line.old or ""}"></span><span data-number="{line.new or ""}"></span>'
        yield f'<div class="{_CLASSES[line.sign]}">{numbers}<code>{line.sign}{_line(line, pieces)}</code></div>'


def _line(line: Line, pieces: list[Span]) -> str:
    html = _html(pieces)
    if line.sign != " ":
        plain = html.rstrip(" \t")
        html = plain + html[len(plain) :].translate(_BLANKS)
    return html if line.content.endswith(b"\n") else f'{html}<span class="code">no line break</span>'


def _html(pieces: list[Span]) -> str:
    parts = []
    for piece in pieces:
        html = str(escape(piece.text))
        if piece.is_code:
            html = f'<span class="code">{"CR" if piece.text == "<U+000D>" else html[4:-4]}</span>'
        elif piece.changed:
            html = re.sub(r"\A[ \t]+|(?<![ \t])[ \t]+\Z", lambda blanks: blanks[0].translate(_BLANKS), html)
        parts.append(f"<mark>{html}</mark>" if piece.changed else html)
    return "".join(parts)
