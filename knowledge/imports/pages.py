"""The name and the text of the wiki page for each document. No Django."""

import hashlib
import posixpath
import re
import unicodedata
from collections.abc import Iterable
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

from knowledge import front_matter, markup, texts
from ocxlib.errors import OcxError
from ocxlib.protocol import post_text
from ocxlib.protocol.constants import POST_BYTES, plain_name

from . import dialects, plain_text
from .conversion import TOO_LONG
from .files import format_of

_NAME_BYTES = 100
"""Fossil's limit."""
_BARE_ENDINGS = (".md", ".markdown")
_CODE_OR_LINK = re.compile(
    rf"{dialects.CODE}"
    r"|\[\[(?P<slug>[^\[\]|#\n]+)(?:#[^\[\]|\n]*)?(?:\|(?P<label>[^\[\]\n]*))?\]\]"
    r'|\[(?P<text>[^\[\]\n]*)\]\(<?(?P<address>(?:\([^()\n]{0,100}\)|[^)>#"\n]){1,400}+)'
    r'(?:[#">][^)\n]{0,400}+)?\)'
    r"|^(?P<definition> {0,3}\[[^\[\]^\n]+\]: +)<?(?P<target>[^\s>#]+)\S*",
    re.MULTILINE,
)


def names_of(pack: str, paths: Iterable[str], usual: str = "", given: dict[str, str] | None = None) -> dict[str, str]:
    """By path. They are under kb/, where no page can configure OCX. The folder `usual` is left out of them.

    `given` has paths by their names, which they keep. Or a link to one file would come to show another.
    """
    names = dict(given or {})
    for path in sorted(set(paths) - set(names.values()), key=lambda path: (not path.lower().endswith(".md"), path)):
        whole = f"kb/{pack}/{path.removeprefix(usual)}"
        bare = posixpath.splitext(whole)[0] if path.lower().endswith(_BARE_ENDINGS) else whole
        usable = (
            " ".join("".join(each if each.isprintable() else " " for each in name).split()) for name in (bare, whole)
        )
        name = next((each for each in usable if each not in names), None)
        if not name or len(name.encode()) > _NAME_BYTES:
            mark = "~" + hashlib.sha256(path.encode()).hexdigest()[:8]
            start = (name or f"kb/{pack}/").encode()[: _NAME_BYTES - len(mark)]
            name = start.decode(errors="ignore") + mark
        names[name] = path
    return {path: name for name, path in names.items()}


class Links:
    """Those between the documents lead to their pages."""

    def __init__(self, names: dict[str, str], usual: str = "") -> None:
        last_first = list(names.items())[::-1]
        by_path = {_bare(path): page for path, page in last_first} | names
        self._by_path = {_composed(path): page for path, page in by_path.items()}
        self._by_slug = {plain_name(posixpath.basename(_bare(path))): page for path, page in last_first}
        self._by_slug |= {plain_name(_bare(path.removeprefix(usual))): page for path, page in last_first}

    def rewritten(self, text: str, path: str) -> str:
        def link(found: re.Match[str]) -> str:
            slug, address = found["slug"], found["address"] or found["target"]
            page = self._by_slug.get(plain_name(slug)) if slug else address and self._at(path, address)
            if not page:
                return found[0]
            url, label = f"/wiki?name={quote(page)}", found["label"] or slug or found["text"] or ""
            return found["definition"] + url if found["definition"] else f"[{label.strip()}]({url})"

        return _CODE_OR_LINK.sub(link, text)

    def _at(self, path: str, address: str) -> str | None:
        """A site's link may have no ending, or that of the page that is built. Its root may be any folder above."""
        address = unquote(address.strip())
        folders = PurePosixPath(path).parents if address.startswith("/") else PurePosixPath(path).parents[:1]
        targets = (posixpath.normpath(f"{folder}/{address}") for folder in folders)
        spellings = (
            name for each in targets for name in (each, each.removesuffix(".html"), f"{each}/index", f"{each}/README")
        )
        return next(filter(None, map(self._by_path.get, map(_composed, spellings))), None)


def _composed(path: str) -> str:
    """macOS may store the accents of a file's name apart, while a link has them as they were typed."""
    return unicodedata.normalize("NFC", path)


def _bare(path: str) -> str:
    return posixpath.splitext(path)[0]


class Empty(OcxError):
    pass


def text_of(path: str, markdown: str, links: Links) -> str:
    """Its front matter becomes a heading, a first paragraph and a last section, which Fossil can show."""
    facts: dict[str, str] = {}
    if format_of(path) == "markdown":
        facts, markdown = front_matter.split(markdown)
        markdown = dialects.plain(markdown, is_mdx=path.lower().endswith(".mdx"))
    body = links.rewritten(markdown, path).strip("\n").rstrip()
    heading, start, end = texts.heading_of(body)
    if body[start:].lstrip().startswith("##"):  # a section
        heading, start, end = "", 0, 0
    stated = facts.pop("title", "")
    if heading and stated and markup.plain(heading, whole=body).casefold() not in stated.casefold():
        start = end = 0  # it says something of its own
    if not (body or facts or stated):
        raise Empty("It holds no text.")
    body = "\n\n".join(filter(None, (body[:start].strip(), body[end:].strip("\n"))))
    title = plain_text.escaped(stated) or " ".join(heading.split()) or plain_text.escaped(PurePosixPath(path).stem)
    summary = facts.pop("summary", "")
    about = "\n".join(f"- {post_text.as_text(f'{key}: {value}')}" for key, value in facts.items() if key != "slug")
    parts = [f"# {title}", "" if summary in body else summary, body, about and f"## About this page\n\n{about}"]
    if len((text := "\n\n".join(filter(None, parts)) + "\n").encode()) > POST_BYTES:
        raise OcxError(TOO_LONG)
    return text
