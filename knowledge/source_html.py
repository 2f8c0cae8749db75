"""Show a source with a query's words marked, and one place of it as the element `passage`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt
from markdown_it.token import Token

from . import excerpts, front_matter, markup
from .excerpts import CLOSE, OPEN
from .markup import Form
from .query import Query
from .words import BLANK

_AROUND = 100_000
"""Characters that are shown on either side of the passage."""
_BLOCKS = ("paragraph_open", "heading_open", "list_item_open", "tr_open", "fence", "code_block", "html_block")


@dataclass(frozen=True)
class Shown:
    html: SafeString
    """Of Markdown."""
    lines: list[tuple[int, SafeString]]
    """Of anything else, with their numbers."""
    line: int
    is_whole: bool


def with_marks(excerpt: str) -> SafeString:
    return SafeString(escape(excerpt).replace(OPEN, "<mark>").replace(CLOSE, "</mark>"))


def show(text: str, form: Form, query: Query, line: int, link: Callable[[str], str]) -> Shown:
    """`link` gives the address of a link's target."""
    line = min(line, text.count("\n") + 1)
    at = sum(len(each) + 1 for each in text.split("\n", line)[: line - 1]) if line else 0
    start = text.rfind("\n", 0, max(at - _AROUND, 0)) + 1
    end = text.find("\n", at + _AROUND) + 1 or len(text)
    is_whole = not start and end == len(text)
    if form == Form.MARKDOWN and is_whole:
        return Shown(_markdown(text, query, line, link), [], line, is_whole)
    part = markup.blanked(text, form)[start:end].removesuffix("\n")
    lines = enumerate(_marked(part, query).split("\n"), text.count("\n", 0, start) + 1)
    return Shown(SafeString(), [(number, SafeString(each)) for number, each in lines], line, is_whole)


def _marked(text: str, query: Query) -> str:
    """No mark spans lines."""
    text = text.replace(OPEN, " ").replace(CLOSE, " ")
    first, *pieces = excerpts.marked(text, query.places_in(text) if query.terms else [], 0, len(text)).split(OPEN)
    for piece in pieces:
        match, _, rest = piece.partition(CLOSE)
        first += OPEN + match.replace("\n", f"{CLOSE}\n{OPEN}") + CLOSE + rest
    return with_marks(first.replace(BLANK, ""))


def _markdown(text: str, query: Query, line: int, link: Callable[[str], str]) -> SafeString:
    """Raw HTML gives only its words, and markdown-it refuses javascript: links."""
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])

    def rule(template: str, form: Form = Form.PLAIN) -> Callable[..., str]:
        def render(renderer: Any, tokens: Sequence[Token], at: int, *_: object) -> str:
            id = ' id="passage"' * ("id" in tokens[at].attrs)
            return template.format(id=id, text=_marked(markup.blanked(tokens[at].content, form), query))

        return render

    for name in ("fence", "code_block"):
        parser.add_render_rule(name, rule('<pre tabindex="0"{id}><code>{text}</code></pre>'))
    parser.add_render_rule("text", rule("{text}"))
    parser.add_render_rule("code_inline", rule("<code>{text}</code>"))
    parser.add_render_rule("image", rule("{text}"))
    parser.add_render_rule("html_inline", rule("{text}", Form.FOSSIL))
    parser.add_render_rule("html_block", rule("<p{id}>{text}</p>", Form.FOSSIL))
    if head := front_matter.length(text):  # as a block of code, on the same lines
        inner = text[:head].rstrip("\n").split("\n")[1:-1]
        text = "\n".join(["````", *inner, "````", text[head:]])
    tokens = parser.parse(text)
    blocks = [each for each in tokens if each.type in _BLOCKS and not each.hidden and each.map and each.map[0] < line]
    if blocks:
        blocks[-1].attrSet("id", "passage")
    for token in _with_children(tokens):
        token.attrs.pop("style", None)  # the page's policy forbids it
        if token.type == "link_open":
            token.attrSet("href", link(str(token.attrs["href"])))
        elif token.type in ("heading_open", "heading_close"):  # the page has its own first heading
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
    return SafeString(parser.renderer.render(tokens, parser.options, {}))


def _with_children(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from token.children or ()
