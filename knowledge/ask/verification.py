"""Check by code that an answer's citations, quotations and numbers are in the pages that it cites."""

import re
import unicodedata

from .sources import UNSPACED, unlinked, words_of

_CITATION = re.compile(r"\[(\d{1,4}(?: *, *\d{1,4})*)\](?!\()")
_CITATIONS = r"(?: *\[\d[\d, ]*\])*"
_QUOTED = r'"[^"\n]*"|[“„][^“„”\n]*[”“]|«[^«»\n]*»|「[^「」\n]*」|`[^`\n]*`|^>.*'
_QUOTATION = re.compile(rf"(?m){_QUOTED}|(?<!\w)['\u2018](?:[^'\u2018\u2019\n]|\b['\u2019]\b){{4,}}['\u2019](?!\w)")
_ADDRESS = re.compile(r"https?://[^\s<>\"`)\]]*[\w/]")
_NUMBER = re.compile(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)*")
_SIGNED_OR_DECIMAL = re.compile(rf"(?:(?<![^\s(])-)?(?:(?<![\d,])\d+,\d\d?(?!,?\d)|{_NUMBER.pattern})")
"""A comma before one or two digits is a decimal point."""
_GAPS = re.compile(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])")
_ITEM = re.compile(r"^[\s#]*\d+[.)] ")
# A sentence takes the citations after its full stop along, and does not end inside a quotation.
_ENDING = rf'(?:[.!?]|(?<=[.!?]["”]))(?<!e\.g\.)(?<!i\.e\.){_CITATIONS}\.?(?= +[^a-z \[]| *$)'
_ENDING += rf"|[。\uff01\uff1f।؟]{_CITATIONS}"
_SENTENCE = re.compile(rf"(?m)(?=\S)(?:\d+[.)] )?(?>{_QUOTED}|[^\n])+?(?:{_ENDING}|$)")
_FENCE = re.compile(r"^( *```[^\n]*\n.*?^ *```)", re.MULTILINE | re.DOTALL)
_UNITS = "zero one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(f"{_UNITS} {_TEENS}".split())}
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_VALUES |= {"hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9}
_IN_WORDS = re.compile(rf"\b(?:(?:{_TENS})-(?:{_UNITS})|{'|'.join(_VALUES)})\b".replace(" ", "|"))


def sentences(text: str) -> list[str]:
    return [found[0].strip() for found in _SENTENCE.finditer(text) if re.search(r"\w", found[0])]


def citations(text: str) -> set[int]:
    """An index in code, as in `rows[0]`, is none."""
    plain = re.sub(r"`[^`\n]*`", "", _FENCE.sub("", text))
    return {int(number) for found in _CITATION.findall(plain) for number in found.split(",")}


def _plain(text: str) -> str:
    """Letters and digits alone, so that line breaks, case and Markdown make no difference."""
    folded = unicodedata.normalize("NFKC", unlinked(text)).casefold().replace("_", " ")
    words = words_of(re.sub(f"[{UNSPACED}]", r" \g<0> ", folded))
    return f" {' '.join(words)} "


def _code(text: str) -> str:
    """Its signs count too, but not the marks of Markdown, nor the spaces around an operator."""
    plain = re.sub(r"[\\`]|\*\*", "", unicodedata.normalize("NFKC", unlinked(text))).casefold()
    return re.sub(r" ?([=<>!+*,:;(){}\[\]]) ?", r"\1", " ".join(plain.split()))


def _numbers(text: str, shape: re.Pattern[str] = _SIGNED_OR_DECIMAL) -> dict[str, str]:
    """Each as it is written, with its digits."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("\u2212", "-")
    in_words = {each: str(sum(_VALUES[word] for word in each.split("-"))) for each in _IN_WORDS.findall(plain)}
    return {each: re.sub(r",(?=\d{3})", "", each).replace(",", ".") for each in shape.findall(plain)} | in_words


class _Page:
    def __init__(self, text: str) -> None:
        self.text, self.words, self.code = text, _plain(text), _code(text)
        # What looks like a sign or a decimal comma may be a dash, or part a list.
        self.numbers = {*_numbers(re.sub(r"(?<!\d)[-\u2013]", " -", text)).values(), *_numbers(text, _NUMBER).values()}


def checked(answer: str, texts: list[str], flagged: list[str]) -> str:
    """The answer with a mark after each sentence that fails."""
    pages = dict(enumerate(map(_Page, texts), 1))
    anywhere = [pages[number] for number in citations(answer) & pages.keys()]
    doubted = {_plain(_CITATION.sub("", each)) for each in flagged}

    def mark(text: str, problems: list[str], gap: str) -> str:
        return f"{text}{gap}**⚠ {'; '.join(problems)}.**" if problems else text

    def sentence(found: re.Match[str]) -> str:
        cited, bare = citations(found[0]), _ITEM.sub("", found[0])
        own = [pages[number] for number in cited & pages.keys()] if cited else anywhere or list(pages.values())
        problems = [f"There is no source {number}" for number in sorted(cited - pages.keys())]
        quotations = [each if each[0] == "`" else _CITATION.sub("", each) for each in _QUOTATION.findall(bare)]
        absent = [f"“{_GAPS.sub('', _plain(each)).strip()[:60]}”" for each in quotations if not _is_quoted(each, own)]
        absent += [each for each in quotations if each[0] == "`" and _is_quoted(each, own) and not _is_code(each, own)]
        absent += [
            written
            for written, digits in _numbers(_CITATION.sub("", bare)).items()
            if written != "one" and not any(digits in page.numbers for page in own)  # as in "no one"
        ]
        absent += [f"`{each}`" for each in _ADDRESS.findall(bare) if not any(each in page.text for page in own)]
        problems += [f"Not in the cited source: {', '.join(absent)}"] if absent else []
        problems += ["The Critic found no support for this"] * (_plain(_CITATION.sub("", found[0])) in doubted)
        return mark(found[0], problems, " ")

    def code(block: str) -> str:
        own = anywhere or list(pages.values())
        is_quoted = all(_is_quoted(line, own) and _is_code(line, own) for line in block.splitlines()[1:-1])
        return mark(block, [] if is_quoted else ["This code is not in the cited sources"], "\n\n")

    parts = [
        code(part) if number % 2 else _SENTENCE.sub(sentence, part) for number, part in enumerate(_FENCE.split(answer))
    ]
    return mark("".join(parts), [] if anywhere else ["This answer cites no source"], "\n\n")


def _is_quoted(quotation: str, pages: list[_Page]) -> bool:
    pieces = [_plain(each) for each in re.split(r"\.\.\.|…", quotation) if _plain(each).strip()]
    return not pieces or any(_has_in_order(page.words, pieces) for page in pages)


def _is_code(quotation: str, pages: list[_Page]) -> bool:
    """From its first word to its last, so that `connect()` may name a function."""
    pieces = [found[0] for each in re.split(r"\.\.\.|…", quotation) if (found := re.search(r"\w(.*\w)?", _code(each)))]
    return not pieces or any(all(each in page.code for each in pieces) for page in pages)


def _has_in_order(words: str, pieces: list[str]) -> bool:
    for piece in pieces:
        _, found, rest = words.partition(piece)
        if not found:
            return False
        words = f" {rest}"
    return True
