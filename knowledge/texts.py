"""Find a page's title, summary, See Also links and passages in its text."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import parse_qs, unquote, urlsplit

from ocxlib.errors import OcxError

from . import front_matter, markup
from .markup import Form

PASSAGE_CHARACTERS = 4000
_TITLE_WITHIN, _FRONT_MATTER_WITHIN = 4000, 20_000
_TITLE = re.compile(
    r"^ {0,3}(?:(?P<fence>```|~~~[a-z])"
    r"|#(?P<minor>#{1,5})?[ \t]+(?P<hashed>\S.*)"
    r"|(?:[-=~#*^]{3,}[ \t]*\n *|(?<![^\n]\n))(?P<underlined>[^\s<].*)\n(?:={2,}|[-~#*^]{3,})[ \t]*$"
    r"|(?i:<(?:title|h1)\b[^<>]*>(?P<tagged>(?s:.+?))</(?:title|h1)>)"
    r"|\A% +(?P<pandoc>\S.*))",
    re.MULTILINE,
)
_HEADING = re.compile(r"^#{1,6} +(.*)$", re.MULTILINE)
_SEE_ALSO = re.compile(r"^(?:#{1,6} *|\*\*|<h\d>)?see also\b(.*?)(?=^#|\Z)", re.IGNORECASE | re.MULTILINE | re.DOTALL)
_LINK = re.compile(r"\[\[([^\]|\n]{1,200})[^\]\n]{0,200}\]\]|\[([^\]\n]{1,200})\](?:\(<?([^)>\n]{1,400})>?\))?")


def title_of(text: str, otherwise: str, form: Form = Form.MARKDOWN) -> str:
    """That of its front matter, or else its first heading."""
    facts: dict[str, str] = {}
    whole = text
    if form == Form.MARKDOWN:
        with suppress(OcxError):
            facts, text = front_matter.split(text[:_FRONT_MATTER_WITHIN])
    heading, start, _ = heading_of(text)
    is_comment = form == Form.PLAIN and text[start:].lstrip().startswith(("# ", "##", "%"))
    shown = markup.plain(heading * (not is_comment), form, whole)
    return (facts.get("title") or " ".join(shown.split()))[:200] or otherwise


def heading_of(text: str) -> tuple[str, int, int]:
    """Its title as it is written, with where that begins and ends. Badges, a comment or the like may come before it."""
    found = _TITLE.search(text[:_TITLE_WITHIN])
    if not found or found["fence"]:
        return "", 0, 0
    if (found["minor"] or found[0].rstrip().endswith("---")) and text[: found.start()].strip():  # only a section
        return "", 0, 0
    title = found["hashed"] or found["underlined"] or found["tagged"] or found["pandoc"]
    return re.sub(r" (?:#+|\{#[\w-]+\})$", "", title.strip()), found.start(), found.end()


def summary_of(text: str) -> str:
    """Its first paragraph of prose, without markup."""
    whole, text = text, text[front_matter.length(text) :][:5000]
    _, start, end = heading_of(text)
    paragraphs = _HEADING.sub("", text[:start] + text[end:]).split("\n\n")
    prose = (
        markup.plain(each, whole=whole)
        for each in paragraphs
        if not each.lstrip().startswith(("|", "```", "![", "[!["))
    )
    return next(filter(None, (" ".join(each.split()) for each in prose)), "")[:300]


def see_also(text: str, name: str) -> list[list[str]]:
    """For each link in that section, the names that it may mean: the one beside this page first."""
    section = _SEE_ALSO.search(text)
    links = _LINK.findall(section[1][:20_000]) if section else []
    targets = [
        _target(address) if address else (slug or bare).partition("|")[0].strip() for slug, bare, address in links
    ]
    return [[beside(name, target), target] for target in dict.fromkeys(targets) if target][:20]


def beside(name: str, target: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), target))


def _target(address: str) -> str:
    try:
        url = urlsplit(address.strip())
    except ValueError:
        return ""
    if url.netloc:
        return ""
    return parse_qs(url.query).get("name", [""])[0] or unquote(url.path).removeprefix("/wiki/")


def passages(text: str) -> Iterator[tuple[int, str]]:
    """Each with its offset. One ends at a heading, a paragraph or a word, where it can."""
    start = 0
    while len(text) - start > PASSAGE_CHARACTERS:
        limit = start + PASSAGE_CHARACTERS
        ends = (text.rfind(gap, start + PASSAGE_CHARACTERS // 2, limit) + 1 for gap in ("\n#", "\n\n", "\n", " "))
        end = next(filter(None, ends), limit)
        yield start, text[start:end]
        start = end
    yield start, text[start:]
