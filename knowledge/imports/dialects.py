"""Rewrite what site generators add to Markdown as the plain kind, which Fossil shows. No Django."""

import re
from textwrap import dedent

from markdown_it import MarkdownIt

CODE = r"^(?P<indent>[ \t]*)(?P<fence>```+|~~~+)(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)|`[^`\n]*`"
"""A block or a span of code, in which nothing is rewritten."""

_DEEPEST = 8
_ANY = re.compile(
    rf"{CODE}"
    r'|^(?:!!!|\?\?\?\+?|===) +(?P<kind>[\w-]+)?(?P<words>[\w -]*+)(?:"(?P<title>[^"\n]*)")? *\n'
    r"(?P<body>(?:[ \t]*\n|(?: {4}|\t).*\n?)*)"
    r"|^:{3,} *\{?(?P<box>[a-zA-Z][\w-]*)?\}?[ \[]*(?P<label>[^\]\n]*)\]?$"
    r"|^(?P<quote>> *)\[!(?P<callout>\w+)\][-+]?"
    r"|^(?P<heading>#{1,6} .*?) *\{ ?#[\w-]+ ?\}[ \t]*$",
    re.MULTILINE,
)
_MDX = re.compile(
    rf"{CODE}"
    r"""|^import (?:[\w\s{},*$]+ from )?["'][^"'\n]+["'];?[ \t]*$"""
    r"|^export (?:const|let|var|function|default)\b.*(?:\n.+)*"
    r"|\{/\*(?s:.{0,5000}?)\*/\}"
    r"""|[ \t]*</?[A-Z][\w.]*(?P<properties>(?:"[^"]*"|'[^']*'|\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}|[^<>"'{]){0,500}+)>""",
    re.MULTILINE,
)


def plain(text: str, *, is_mdx: bool) -> str:
    return _ANY.sub(_rewritten, _unindented(_MDX.sub(_without_program, text)) if is_mdx else text)


def _unindented(text: str) -> str:
    """MDX has no indented code, so people indent a component's children, which plain Markdown would show as code."""
    lines, parser = text.split("\n"), MarkdownIt("commonmark").disable("inline")
    for _ in range(_DEEPEST):
        blocks = [each.map for each in parser.parse("\n".join(lines)) if each.type == "code_block" and not each.level]
        if not blocks:
            break
        for start, end in filter(None, blocks):
            lines[start:end] = dedent("\n".join(lines[start:end])).split("\n")
    return "\n".join(lines)


def _is_code(found: re.Match[str]) -> bool:
    return bool(found["fence"]) or found[0].startswith("`")


def _without_program(found: re.Match[str]) -> str:
    """A component's title and its children are text."""
    if _is_code(found):
        return found[0]
    title = re.search(r"""\b(?:title|label|caption)=["']([^"'\n]+)""", found["properties"] or "")
    return f"**{title[1]}**\n" if title else " " * found[0].startswith(" ")


def _rewritten(found: re.Match[str]) -> str:
    if _is_code(found):
        return found[0]
    if found["heading"]:
        return found["heading"]
    if found["callout"]:
        return f"{found['quote']}{_label(found['callout'], '')}"
    if found["body"] is not None:
        are_classes = found["title"] is not None or found["words"].strip() in ("inline", "inline end")
        kind = (found["kind"] or "") + ("" if are_classes else found["words"].rstrip())
        return f"{_label(kind, found['title'])}\n\n{dedent(found['body']).strip()}\n\n"
    return f"{_label(found['box'], found['label'])}\n"


def _label(kind: str | None, title: str | None) -> str:
    first, space, rest = (kind or "").partition(" ")
    words = ": ".join(filter(None, (first.capitalize() + space + rest, (title or "").strip())))
    return words and f"**{words}**"
