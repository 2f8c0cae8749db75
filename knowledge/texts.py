"""Find a page's title, summary, See Also links and passages in its Markdown."""

import posixpath
import re
from collections.abc import Iterator
from urllib.parse import parse_qs, unquote, urlsplit

PASSAGE_CHARACTERS = 4000
_HEADING = re.compile(r"^#{1,6} +(.*)$", re.MULTILINE)
_SEE_ALSO = re.compile(r"^(?:#{1,6} *|\*\*|<h\d>)?see also\b(.*?)(?=^#|\Z)", re.IGNORECASE | re.MULTILINE | re.DOTALL)
_LINK = re.compile(r"\[\[([^\]|\n]{1,200})[^\]\n]{0,200}\]\]|\[([^\]\n]{1,200})\](?:\(<?([^)>\n]{1,400})>?\))?")


def title_of(text: str, otherwise: str) -> str:
    found = _HEADING.match(text.lstrip())
    return (re.sub(r" #+$", "", found[1][:300].strip()) if found else "")[:200] or otherwise


def summary_of(text: str) -> str:
    """Its first paragraph of prose."""
    paragraphs = (" ".join(each.split()) for each in _HEADING.sub("", text[:5000]).split("\n\n"))
    return next((each for each in paragraphs if each and not each.startswith(("|", "```"))), "")[:300]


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
