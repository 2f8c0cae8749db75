"""Turn documents into Markdown. This is a program for a container, since a parser must not be trusted with a file.

Its arguments are files named NUMBER.FORMAT, and it prints a line of JSON for each.
"""

import json
import os
import re
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from io import BytesIO
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import mammoth
from bs4 import BeautifulSoup, Declaration, ProcessingInstruction, Tag
from docutils import core, nodes
from docutils.parsers.rst import Directive, directives, roles
from docutils.readers import standalone
from markdownify import MarkdownConverter

from . import plain_text

_SECONDS = 60
_MEMORY_BYTES = 1 << 30
_CHARACTERS = 4 << 20
"""More than a page can hold, so a text that is cut here is refused."""
_NOT_CONTENT = "script, style, template, nav, [role=navigation], svg, a.headerlink, a.hash-link, [aria-hidden=true]"
_NOT_CONTENT += ", iframe, noframes, colgroup, col"
_BLOCKS = "address article aside blockquote details div dl fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6"
_BLOCKS += " header hr main menu nav ol p pre section table ul"
_ENDS = {  # the open tags that each of these start tags ends
    name: ended.split()
    for names, ended in {
        _BLOCKS: "p",
        "li": "li",
        "dt dd": "dt dd",
        "option": "option",
        "td th": "td th colgroup",
        "tr": "tr caption colgroup",
        "colgroup thead tbody tfoot": "tr caption colgroup thead tbody",
    }.items()
    for name in names.split()
}
_SCOPES = ("table", "ul", "ol", "dl", "template", "svg")  # nothing inside one ends a tag outside it
_HIDDEN_RUN = re.compile(
    rb"""(?s)<w:r(?: [^>]*)?>\s*<w:rPr>(?:(?!</w:rPr>|<w:rPrChange).)*?<w:vanish(?: w:val="(?:1|true|on)")? ?/>"""
    rb"(?:(?!<w:r[ >]|<w:fldChar).)*?</w:r>"
)
_RST: dict[str, object] = {"file_insertion_enabled": False, "raw_enabled": False, "report_level": 5, "halt_level": 5}
_RST |= {"doctitle_xform": False, "docinfo_xform": False, "syntax_highlight": "none", "_disable_config": True}
_RST |= {"line_length_limit": _CHARACTERS, "embed_stylesheet": False, "initial_header_level": 1}
_RST |= {"math_output": "LaTeX"}  # MathML would give each letter a line
_RST_CODE = ("code-block", "sourcecode", "doctest", "testcode", "testoutput", "ipython")
_RST_ELSEWHERE = ("include", "literalinclude", "raw")
_RST_UNSEEN = (
    "index",
    "highlight",
    "currentmodule",
    "tabularcolumns",
    "testsetup",
    "contents",
    "rst-class",
    "default-role",
)
_RST_AS_IN_SPHINX = ("code", "toctree", "class")

Notes = list[str]
"""Sentences on what a page lacks of its file."""


class Unreadable(Exception):
    pass


class _Soup(BeautifulSoup):
    """html.parser nests the elements that have no end tag. A browser's parser would misread XHTML."""

    def handle_starttag(self, name: str, *more: Any, **named: Any) -> Tag | None:
        if ends := _ENDS.get(name):
            scopes = _SCOPES + ("button", "object") * (ends == ["p"]) + ("a",) * (ends == ["p"] and name != "p")
            inside = takewhile(lambda tag: tag.name not in scopes, reversed(self.tagStack))
            if ended := [tag.name for tag in inside if tag.name in ends]:
                self.handle_endtag(ended[-1])
        if name in ("td", "th") and self.tagStack[-1].name in ("table", "thead", "tbody", "tfoot"):
            super().handle_starttag("tr", None, None, {})
        return super().handle_starttag(name, *more, **named)


class _Markdown(MarkdownConverter):
    def escape(self, text: str, parent_tags: object) -> str:
        return plain_text.escaped(text)

    def convert_sup(self, element: Tag, text: str, parent_tags: object) -> str:
        """Or ten to the sixth would read as 106."""
        around = str(element.previous_sibling or "")[-1:] + str(element.next_sibling or "")[:1]
        is_in_name = re.fullmatch("[A-Z]{2}", around)  # as in I2C
        return "^" * bool(re.match(r"[-+\u2212(]?\d|[a-z]\b", element.get_text()) and not is_in_name) + text

    # Fossil's Markdown has no lists of definitions.
    def convert_dt(self, element: Tag, text: str, parent_tags: object) -> str:
        return f"\n\n{' '.join(text.split())}\n\n"

    def convert_dd(self, element: Tag, text: str, parent_tags: object) -> str:
        return f"\n\n{text.strip()}\n\n"


def _repeat_merged_cells(table: Tag) -> None:
    """Markdown has no merged cells, and the cells beside one would move into its column."""
    for _, group in groupby(table.find_all("tr"), lambda row: id(row.parent)):
        above: list[tuple[int, Tag, int]] = []  # the column, the cell, and the rows that it still covers
        for row in group:
            cells, column, covering = row.find_all(("td", "th")), 0, above
            above = []
            row.clear()
            while cells or covering:
                if covering and (covering[0][0] <= column or not cells):
                    _, cell, rows = covering.pop(0)
                    cell = copy(cell)
                else:
                    rows = _span(cell := cells.pop(0), "rowspan")
                row.append(cell)
                above += [(column, cell, rows - 1)] * (rows > 1)
                column += _span(cell, "colspan")


def _span(cell: Tag, name: str) -> int:
    return int(typed) if (typed := str(cell.get(name, "")).strip()[:6]).isdecimal() else 1


def _html(path: Path, notes: Notes) -> str:
    return _from_html(path.read_text("utf-8"), notes)


def _from_html(html: str, notes: Notes) -> str:
    soup = _Soup(html, "html.parser")
    title = soup.select_one("title:not(svg title)")
    named = " ".join(title.get_text().split()) if title else ""
    for head in soup.select("head"):  # where it was never closed, it holds the body
        head.unwrap()
    for unseen in soup.select(f"title, {_NOT_CONTENT}"):
        unseen.extract()
    for declaration in [each for each in soup.descendants if isinstance(each, Declaration | ProcessingInstruction)]:
        declaration.extract()
    # A cell of Markdown is one line, so a table that only lays the page out must go.
    for table in soup.select("table[role=presentation], table:has(table, h1, h2, h3, pre)"):
        for part in table.find_all(("thead", "tbody", "tfoot", "tr", "th", "td")):
            part.name = "div" if part.find_parent("table") is table else part.name
        table.name = "div"
    for caption in soup.select("table > caption"):  # a row after one would not be taken for the first
        caption.name = "p"
        next(caption.parents).insert_before(caption)
    for table in soup.select("table:has([rowspan])"):
        _repeat_merged_cells(table)
    mains = soup.select("main, [role=main]")
    content: Tag = mains[0] if len(mains) == 1 else soup
    if images := content.select("img"):
        notes.append(f"Its images are left out: {len(images):,}.")
    for image in images:
        image.replace_with(str(image.get("alt") or "") * (image.get("alt") != image.get("src")))
    for literal in content.select("span.literal"):  # docutils writes code so
        literal.name = "code"
    for link in content.select("a[href^='#']"):
        link.unwrap()
    converter = _Markdown(heading_style="ATX", bullets="-", table_infer_header=True, autolinks=False)
    text = re.sub(r"\n{3,}", "\n\n", converter.convert_soup(content)).strip()
    return f"# {plain_text.escaped(named)}\n\n{text}" if named and text and not content.find("h1") else text


def _docx(path: Path, notes: Notes) -> str:
    if path.read_bytes().startswith(b"\xd0\xcf\x11\xe0"):
        raise Unreadable("It has a password, or is in Word's old format. Save it as a DOCX without one.")
    with _as_word_shows_it(path, notes) as file:
        converted = mammoth.convert_to_html(
            file,
            style_map="p[style-name='Title'] => h1.title:fresh\ncomment-reference => sup",
            convert_image=mammoth.images.img_element(lambda image: {"src": ""}),
        )
    html = converted.value
    # Word's first level is for sections, unless a lone one opens the document.
    if not (html.startswith("<h1>") and html.count("<h1") == 1):
        for level in range(5, 0, -1):
            html = re.sub(rf"<h{level}>(.*?)</h{level}>", rf"<h{level + 1}>\1</h{level + 1}>", html)
    return _from_html(html, notes)


def _as_word_shows_it(path: Path, notes: Notes) -> BytesIO:
    """mammoth keeps hidden text, and drops equations and the values of simple fields."""
    shown = BytesIO()
    with ZipFile(path) as stored, ZipFile(shown, "w") as changed:
        for name in stored.namelist():
            content = b"" if name.startswith("word/media/") else stored.read(name)  # images are left out
            if re.fullmatch(r"word/(document|footnotes|endnotes)\d*\.xml", name):
                content = re.sub(rb"</?w:fldSimple\b[^>]*>", b"", _HIDDEN_RUN.sub(b"", content))
                if equations := len(re.findall(rb"<m:oMath[ >]", content)):
                    notes.append(f"Its equations are left out: {equations:,}.")
            changed.writestr(name, content)
    return shown


def _pdf(path: Path, notes: Notes) -> str:
    try:
        done = subprocess.run(["pdftotext", "-enc", "UTF-8", "-htmlmeta", path, "-"], capture_output=True)
    except FileNotFoundError:
        raise Unreadable("A PDF needs pdftotext. Install poppler-utils on the server.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        if "password" in said.lower():
            raise Unreadable("It has a password. Save it without one.")
        raise Unreadable(f"It cannot be read as a PDF ({said}). Save it again.")
    # Poppler escapes the head, and not the text.
    head, _, text = done.stdout.decode(errors="replace").partition("<pre>\n")
    pages = text.rpartition("</pre>")[0].split("\f")[:-1]
    empty = [str(number) for number, page in enumerate(pages, 1) if not page.strip()]
    if len(empty) == len(pages):
        raise Unreadable("It holds no text. A scan needs OCR first.")
    notes += [f"These pages hold no text, and may be scans: {', '.join(empty)}."] * bool(empty)
    title = " ".join(found.get_text().split()) if (found := BeautifulSoup(head, "html.parser").title) else ""
    is_titled = title and not re.search(r"(?i)^untitled|^about:|\.\w{3,4}$", title)  # programs fill it in
    return f"# {plain_text.escaped(title)}\n\n" * bool(is_titled) + plain_text.as_markdown("\n\n".join(pages))


def _rst(path: Path, notes: Notes) -> str:
    text = path.read_text("utf-8")
    # Sphinx and its extensions add directives and roles, whose text docutils would drop.
    for name in {each.lower() for each in re.findall(r"(?m)^\s*\.\. +([\w:.+-]+?) ?::", text)}:
        if name in (*_RST_CODE, *_RST_ELSEWHERE, *_RST_UNSEEN, *_RST_AS_IN_SPHINX) or not _is_known(name):
            directives.register_directive(name, _AnyDirective)
        notes += [f'What its "{name}" directives bring in is left out.'] * (name in _RST_ELSEWHERE)
    for name in set(re.findall(r":([\w:.+-]+):`", text)):
        roles.register_local_role(name, _any_role)  # type: ignore[arg-type]
    parts = core.publish_parts(text, reader=(reader := _KeepingReader()), writer="html5", settings_overrides=_RST)
    if reader.refused:
        notes.append(f"Blocks whose markup cannot be read are kept as they were typed: {reader.refused:,}.")
    return _from_html(str(parts["body"]), notes)


class _KeepingReader(standalone.Reader):  # type: ignore[type-arg]
    """Docutils moves a block that it refuses, such as a crooked table, into a message that is never written."""

    refused = 0

    def parse(self) -> None:
        super().parse()
        for message in list(self.document.findall(nodes.system_message)) if self.document else ():
            source = message.next_node(nodes.literal_block)
            # A mere warning quotes a title that is kept, or a directive that is not.
            if source and (message["type"] in ("ERROR", "SEVERE") or source.astext().startswith(".. ")):
                message.parent.replace(message, source)
                self.refused += 1


def _is_known(directive: str) -> bool:
    return directive in directives._directive_registry  # type: ignore[attr-defined]


class _AnyDirective(Directive):
    has_content = True

    def run(self) -> list[nodes.Node]:
        name, lines = self.name.lower(), list(self.content)
        # With no arguments declared, the content begins with them and the options.
        has_argument = bool(self.block_text.partition("\n")[0].partition("::")[2].strip())
        argument, start = (lines[0], 1) if has_argument else ("", 0)
        while start < len(lines) and re.match(r":[\w-]+:(\s|$)", lines[start]) and self._follows_head(start):
            start += 1
        if name in (*_RST_UNSEEN, *_RST_ELSEWHERE):
            return []
        if name in (*_RST_CODE, "code"):
            return [nodes.literal_block(text="\n".join(lines[start:]).strip("\n"))]
        if name == "toctree":
            return [nodes.paragraph("", "", _link_to(each.strip())) for each in lines[start:] if each.strip()]
        block = nodes.container()
        label = {"seealso": "See also"}.get(name, name.rpartition(":")[2].capitalize())
        block += nodes.paragraph("", "", nodes.strong(text=label), nodes.Text(f" {argument}".rstrip()))
        self.state.nested_parse(self.content[start:], self.content_offset, block)
        return [block]

    def _follows_head(self, line: int) -> bool:
        """Options do so with no blank line between."""
        return bool(self.content[line].strip()) and self.content[line] in self.block_text.partition("\n\n")[0]


def _labelled(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"(?s)(.+?)\s*<([^<>]+)>", text)
    return (found[1], found[2]) if found else (text.lstrip("~!"), text)


def _link_to(document: str) -> nodes.Node:
    label, target = _labelled(document)
    return nodes.reference(text=label, refuri=target)


def _any_role(name: str, written: str, text: str, *_: Any, **__: Any) -> tuple[list[nodes.Node], list[nodes.Node]]:
    text = nodes.unescape(text)
    if name == "doc":
        return [_link_to(text)], []
    label = f"{name.upper()} {text}" if name in ("pep", "rfc") else _labelled(text)[0]
    if name in ("sup", "superscript"):
        return [nodes.superscript(text=label)], []
    return [nodes.Text(label) if name in ("ref", "term", "pep", "rfc", "sub") else nodes.literal(text=label)], []


_PARSERS: dict[str, Callable[[Path, Notes], str]] = {".html": _html, ".docx": _docx, ".pdf": _pdf, ".rst": _rst}


def _converted(path: Path) -> dict[str, object]:
    notes: Notes = []
    try:
        return {"text": _PARSERS[path.suffix](path, notes)[:_CHARACTERS], "notes": notes}
    except Unreadable as error:
        return {"error": str(error)}
    except (MemoryError, RecursionError):
        return {"error": "It is too large or too deeply nested to be read. Split it."}
    except Exception as error:  # the parsers' errors have no common base
        return {"error": f"It cannot be read as {path.suffix[1:].upper()} ({str(error)[:200]}). Save it again."}


def main() -> None:
    """Each file has a process of its own, so that one which hangs or crashes takes no other along."""
    for name in sys.argv[1:]:
        if not (child := os.fork()):
            os.setsid()
            signal.alarm(_SECONDS)
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
            print(json.dumps({"file": name, **_converted(Path(name))}), flush=True)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
            cause = f"took over {_SECONDS} s" if os.WTERMSIG(status) == signal.SIGALRM else "crashed"
            print(
                "\n" + json.dumps({"file": name, "error": f"Its parser {cause}. Split it, or save it again."}),
                flush=True,
            )


if __name__ == "__main__":
    main()
