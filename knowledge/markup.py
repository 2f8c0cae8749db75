"""Hide a text's markup, so that its words are searched and quoted as a reader sees them. No Django.

Each mark is overwritten and nothing moves, so an offset in the result is one in the text. A parser would lose those.
"""

import html
import re
from collections.abc import Collection
from enum import StrEnum

from . import front_matter
from .words import BLANK


class Form(StrEnum):
    MARKDOWN = "markdown"
    FOSSIL = "fossil"
    """Fossil's own wiki markup, and HTML."""
    RST = "rst"
    PLAIN = "plain"


_INLINE_TAGS = "a|abbr|b|big|cite|code|del|em|font|i|ins|kbd|mark|nowiki|s|samp|small|span|strike|strong|sub|sup|tt|u"
_BLOCK_TAGS = (
    "article|aside|blockquote|br|caption|center|dd|details|div|dl|dt|figcaption|figure|h[1-6]|hr|img|li|ol|p|picture"
    "|pre|section|source|summary|table|tbody|td|tfoot|th|thead|title|tr|ul"
)
_TAGS = (
    rf"(?i:</?(?:{_INLINE_TAGS})(?:\s[^<>]{{0,2000}})?/?>)"
    rf"|(?P<gap>(?i:</?(?:{_BLOCK_TAGS})(?:\s[^<>]{{0,2000}})?/?>)|<!--[^<]{{0,5000}}?-->)"
    r"|(?P<entity>&#?\w{2,10};)"
)
# In each, the group that matched last is what a reader sees. With no group, nothing is.
_MARKS = {
    Form.MARKDOWN: re.compile(
        r"^ *(?P<fence>```+|~~~+)[^`\n]*\n(?P<block>(?s:.*?))(?:^ *(?P=fence)[`~]*[ \t]*$|\Z)"
        r"|(?P<ticks>`{1,3})(?P<code>[^`\n]+)(?P=ticks)"
        r"|\\(?P<escaped>[!-/:-@\[-`{-~])"
        r"|\[\[(?:[^\[\]|\n]{1,200}\|)?(?P<page>[^\[\]\n]{1,200})\]\]"
        r"|!?\[(?P<label>(?:[^\[\]]|\[[^\[\]]{0,200}\]){0,400}+)\](?:\((?:[^()\n]|\([^()\n]{0,200}\)){0,2000}+\))"
        r"|(?<!\w)\[(?P<reference>[^\[\]\n]{1,200})\]\[[^\[\]\n]{0,100}\]"
        r"|^ {0,3}\[[^\[\]^\n]{1,100}\]: +\S+(?: +[\"'(][^\n]*[\"')])?[ \t]*$"
        r"|^[ \t]*(?:[-=*_|:+] *){3,}+$|^ {0,3}#{1,6} +| #+$| \{#[\w-]+\}$|^:{3,}\w*"
        r"|^[ \t]*(?:> ?)*(?:[-*+] +(?:\[[ xX]\] )?|\[![A-Z]+\])|^[ \t]*(?:> ?)+"
        r"|^\|(?P<row>[^\n]*)\|[ \t]*$"
        r"|(?<![\w*])(?P<stars>\*{1,3}|_{1,3}|~~)"
        r"(?P<stressed>[^\s*_~](?:(?:(?!\s(?P=stars))[^\n]){0,400}?[^\s\\])??)(?P=stars)(?!\w)"
        r"|\*\*(?P<bold>[^\s*][^*]{0,400})\*\*"
        rf"|{_TAGS}",
        re.MULTILINE,
    ),
    Form.FOSSIL: re.compile(
        r"<verbatim[^<>]{0,200}>(?P<block>(?s:.*?))(?:</verbatim>|\Z)"
        r"|(?<!\w)\[(?:[^\[\]|\n]{1,400}\|)?(?P<label>[^\[\]]{1,400})\]"
        rf"|^[ \t]+[*#](?=[ \t])|{_TAGS}",
        re.MULTILINE,
    ),
    Form.RST: re.compile(
        r"``(?P<code>[^`\n]+)``"
        r"|(?::[\w:-]{1,40}:)?`(?P<label>[^`<]{1,400})(?:<[^<>`]{1,2000}>)?`_{0,2}"
        r"|^[ \t]*(?:[-=~^\"#*+] *){3,}+$|^[ \t]*\.\. (?:[\w:-]+::|_[^\n]*)|^[ \t]*[-*] +"
        r"|(?<![\w*])(?P<stars>\*{1,2})(?P<stressed>[^\s*][^*\n]{0,400})(?P=stars)",
        re.MULTILINE,
    ),
}
_NESTED = ("label", "reference", "stressed", "bold", "row")
_ENDINGS = dict.fromkeys(("md", "markdown", "mdx", "mdown", "mkd", "qmd", "rmd"), Form.MARKDOWN)
_ENDINGS |= {"rst": Form.RST, "rest": Form.RST, "wiki": Form.FOSSIL}
_MIMETYPES = {"text/x-markdown": Form.MARKDOWN, "text/markdown": Form.MARKDOWN, "text/plain": Form.PLAIN}


def form_of_file(path: str) -> Form:
    return _ENDINGS.get(path.rpartition(".")[2].lower(), Form.PLAIN) if "." in path else Form.PLAIN


def form_of_mimetype(mimetype: str) -> Form:
    return _MIMETYPES.get(mimetype, Form.FOSSIL)


def blanked(text: str, form: Form, whole: str = "") -> str:
    """As long as the text, and with its line breaks. `whole` is the document of which it is a part, if any."""
    if form == Form.PLAIN:
        return text
    head = front_matter.length(text) if form == Form.MARKDOWN else 0
    labels = (
        {each.lower() for each in re.findall(r"(?m)^ {0,3}\[([^\[\]\n]{1,200})\]:", whole or text)}
        if "][" in text
        else ()
    )
    facts = re.sub(r"(?m)^(?:[-+.]{3}|[\w-]+ *[:=])", lambda key: _hidden(key[0]), text[:head])
    return facts + _body(text[head:], form, labels)


def plain(text: str, form: Form = Form.MARKDOWN, whole: str = "") -> str:
    return blanked(text, form, whole).replace(BLANK, "")


def _hidden(text: str) -> str:
    return "\n".join(BLANK * len(line) for line in text.split("\n"))


def _is_defined(link: str, labels: Collection[str]) -> bool:
    text, _, label = link[1:-1].partition("][")
    return (label or text).lower() in labels


def _body(text: str, form: Form, labels: Collection[str], depth: int = 0) -> str:
    def shown(found: re.Match[str]) -> str:
        name, whole = found.lastgroup, found[0]
        if name == "reference" and not _is_defined(whole, labels):  # as in a log's [ERROR][worker]
            return whole
        if not name:
            return _hidden(whole)
        if name == "gap":
            return " " + _hidden(whole[1:])
        if name == "entity":
            return html.unescape(whole).replace("\n", " ").ljust(len(whole), BLANK)
        inner = _body(found[name], form, labels, depth + 1) if name in _NESTED and depth < 4 else found[name]
        start, end = (each - found.start() for each in found.span(name))
        return _hidden(whole[:start]) + (inner.replace("|", "·") if name == "row" else inner) + _hidden(whole[end:])

    return _MARKS[form].sub(shown, text)
