"""Show diffs on a page. What is large is folded, behind a control that fetches it in parts."""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from itertools import accumulate, groupby, takewhile
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.safestring import SafeString, mark_safe

from core.accounts.people import Actor
from core.mirror.models import Project
from ocxlib.diffs import colours, files, spans
from ocxlib.diffs.colours import Stretch
from ocxlib.diffs.files import FileDiff
from ocxlib.diffs.hunks import Hunk, Line
from ocxlib.diffs.spans import Span
from ocxlib.errors import NotFound, OcxError
from ocxlib.fossil import checkins
from ocxlib.fossil.artifacts import File
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.strict_json import storable

from .pages import project_page, show, wants_part, whole_number

_PAGE_LINES, _PAGE_BYTES = 1500, 192 << 10
"""Of the hunks that come with a page, and of their files, which must be read for their colours."""
_FILES = 400
"""Listed at once."""
_OPEN_LINES, _OPEN_BYTES, _LOADED_BYTES = 500, 64 << 10, 512 << 10
"""A file is folded if its hunks pass the first two, or its size the third."""
_PART_LINES, _PART_BYTES = 2500, 1 << 20
_CLASSES = {"+": "plus", "-": "minus", " ": "same"}
_BLANKS = str.maketrans({" ": '<span class="space"> </span>', "\t": '<span class="tab">\t</span>'})

Colours = tuple[dict[int, list[Stretch]], dict[int, list[Stretch]]]
"""Of the old file's lines and the new one's, by number."""


@dataclass(frozen=True)
class ShownFile:
    diff: FileDiff
    diff_url: str
    rows: str = ""
    state: str = "open"
    """Or `folded`, or `later` if the browser fetches it as it comes into view."""

    @cached_property
    def url(self) -> str:
        return f"{self.diff_url}&{urlencode({'path': self.diff.path, 'how': self.diff.how})}"

    @cached_property
    def anchor(self) -> str:
        return f"file-{hashlib.sha256(self.url.encode()).hexdigest()[:12]}"

    @property
    def name(self) -> SafeString:
        return mark_safe(" \u2192 ".join(map(as_name, filter(None, (self.diff.old_path, self.diff.path)))))

    @property
    def counts(self) -> tuple[int, int]:
        return self.diff.count("+"), self.diff.count("-")


@dataclass(frozen=True)
class ShownDiff:
    files: list[ShownFile]
    count: int
    more_url: str
    """Of the files after these, if there are any."""

    @property
    def tree(self) -> SafeString:
        return mark_safe(_tree([(each.diff.path.split("/"), each) for each in self.files]))


def _tree(entries: list[tuple[list[str], ShownFile]], depth: int = 0) -> str:
    """A folder that holds only another shares its row. Past some depth there is no room, and paths are whole."""
    items = []
    for folder, grouped in groupby(entries, key=lambda each: each[0][0] if each[0][1:] and depth < 12 else ""):
        inside = list(grouped)
        if folder:
            levels = zip(*(parts[:-1] for parts, _ in inside), strict=False)
            shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
            below = _tree([(parts[len(shared) :], file) for parts, file in inside], depth + 1)
            items.append(f"<details open><summary>{as_name('/'.join(shared))}</summary>{below}</details>")
        else:
            link = '<a href="#{0.anchor}" class="{0.diff.how}" title="{0.diff.how}">{1}</a>'
            items += [link.format(file, as_name("/".join(parts))) for parts, file in inside]
    return "".join(items)


def _url(project: Project, old: str | None, new: str) -> str:
    return f"{reverse('diff', args=[project.name])}?{urlencode({'old': old or '', 'new': new})}"


def between(
    project: Project, repository: Repository, old: str | None, new: str, *, lines: int = _PAGE_LINES, start: int = 0
) -> ShownDiff:
    """About `lines` lines come with the page, and the files after those come later."""
    diffs, shown, url, room = files.between(repository, old, new), [], _url(project, old, new), _PAGE_BYTES
    for diff in diffs[start : start + _FILES]:
        if diff.has_same_content or (lines > 0 and room > 0):
            shown.append(file := _shown(repository, diff, url))
            lines -= 5 + sum(len(hunk.lines) for hunk in diff.hunks) if file.rows else 25 * bool(diff.hunks)
            room -= sum(diff.sizes) if file.rows else 0
        else:
            shown.append(ShownFile(diff, url, state="later"))
    return ShownDiff(shown, len(diffs), f"{url}&start={start + _FILES}" if len(diffs) > start + _FILES else "")


def _shown(repository: Repository, diff: FileDiff, url: str) -> ShownFile:
    if diff.has_same_content or _is_small(repository, diff):
        diff.load(repository)
        sizes = [len(line.content) for hunk in diff.hunks for line in hunk.lines]
        if not diff.is_binary and len(sizes) <= _OPEN_LINES and sum(sizes) <= _OPEN_BYTES:
            return ShownFile(diff, url, _coloured_rows(repository, diff, diff.hunks))
    return ShownFile(diff, url, state="folded")


def _is_small(repository: Repository, diff: FileDiff) -> bool:
    try:
        return diff.size(repository) <= _LOADED_BYTES
    except OcxError:
        return True  # loading it gives the error


@project_page
def part(request: HttpRequest, actor: Actor) -> HttpResponse:
    """More files of a diff, or with `path` more lines of one file, or with `whole` too that file as it is listed.

    With `all`, the file's unchanged lines are shown too.
    """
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
            url = _url(actor.project, old, new)
            all_lines, part = "all" in request.GET, f"diffs/_{'file' if 'whole' in request.GET else 'lines'}.html"
            if "whole" in request.GET and not all_lines:
                context = {"part": part, "file": _shown(repository, diff, url)}
            else:
                diff.load(repository, all_lines=all_lines)
                hunks, end = _window(diff.hunks, start)
                file = ShownFile(diff, url, _coloured_rows(repository, diff, hunks))
                more_url = end and f"{file.url}&start={end}{'&all=1' * all_lines}"
                context = {"part": part, "file": file, "more_url": more_url, "all_lines": all_lines}
        else:
            context = {"part": "diffs/_files.html", "diff": between(actor.project, repository, old, new, start=start)}
    return show(request, actor, str(context["part"]) if wants_part(request) else "diffs/page.html", context)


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


def _coloured_rows(repository: Repository, diff: FileDiff, hunks: list[Hunk]) -> SafeString:
    def coloured(file: File | None, numbers: list[int]) -> dict[int, list[Stretch]]:
        is_code = file and numbers and not diff.is_binary and max(diff.sizes) <= _LOADED_BYTES
        return colours.of(file.path, repository.read(file.hash), numbers) if file and is_code else {}

    lines = [line for hunk in hunks for line in hunk.lines]
    old, new = [line.old for line in lines if line.old and not line.new], [line.new for line in lines if line.new]
    return as_rows(hunks, (coloured(diff.old, old), coloured(diff.new, new)))


def as_rows(hunks: list[Hunk], coloured: Colours = ({}, {})) -> SafeString:
    """Built here, because a template takes a millisecond for every few lines."""
    return mark_safe("".join(row for hunk in hunks for row in _rows(hunk, coloured)))


def as_name(path: str) -> SafeString:
    return mark_safe(_html(list(spans.visible(path))))


def _rows(hunk: Hunk, coloured: Colours) -> Iterator[str]:
    """Changed lines that follow each other are one `edit`, which the style sheet can lay out side by side."""
    if hunk.header:
        yield f'<div class="hunk">{hunk.header}</div>'
    lines = zip(hunk.lines, spans.of(hunk.lines), strict=True)
    for is_edit, grouped in groupby(lines, key=lambda each: each[0].sign != " "):
        yield '<div class="edit">' * is_edit
        for line, pieces in grouped:
            stretches = coloured[1].get(line.new, []) if line.new else coloured[0].get(line.old or 0, [])
            numbers = f'<span data-number="{line.old or ""}"></span><span data-number="{line.new or ""}"></span>'
            code = f"<code>{line.sign}{_line(line, pieces, stretches)}</code>"
            yield f'<div class="{_CLASSES[line.sign]}">{numbers}{code}</div>'
        yield "</div>" * is_edit


def _line(line: Line, pieces: list[Span], stretches: Sequence[Stretch]) -> str:
    html = _html(pieces, stretches)
    if line.sign != " ":
        plain = html.rstrip(" \t")
        html = plain + html[len(plain) :].translate(_BLANKS)
    return html if line.content.endswith(b"\n") else f'{html}<span class="code">no line break</span>'


def _html(pieces: list[Span], stretches: Sequence[Stretch] = ()) -> str:
    parts, at = [], 0
    for piece in pieces:
        if piece.is_code:
            html = f'<span class="code">{"CR" if piece.text == "<U+000D>" else escape(piece.text[1:-1])}</span>'
        else:
            html = "".join(_in_colour(piece.text, at, stretches))
            if piece.changed:
                html = re.sub(r"\A[ \t]+|(?<![ \t])[ \t]+\Z", lambda blanks: blanks[0].translate(_BLANKS), html)
        parts.append(f"<mark>{html}</mark>" if piece.changed else html)
        at += 1 if piece.is_code else len(piece.text)
    return "".join(parts)


def _in_colour(text: str, at: int, stretches: Sequence[Stretch]) -> Iterator[str]:
    """`text` begins at `at` in its line. Blanks at a stretch's ends stay outside it, where they can be marked."""
    done = 0
    for index in range(bisect_right(stretches, at, key=lambda each: each[1]), len(stretches)):
        start, end, kind = stretches[index]
        if (start := max(start - at, 0)) >= len(text):
            break
        if word := text[start : end - at].strip(" \t"):
            start = text.index(word, start)
            yield f'{escape(text[done:start])}<i class="{kind}">{escape(word)}</i>'
            done = start + len(word)
    yield escape(text[done:])
