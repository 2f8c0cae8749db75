"""The words of a query that are too common to say what it is about. No Django."""

import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

ENGLISH = frozenset(
    re.findall(
        r"\w+",
        """a an and are as at be been but by can could did do does for from had has have he her his how i if in into is
        it its me my of on or our s she so than that the their them then there these they this to was we were what when
        where which who whom whose why will with would you your""",
    )
)
_SHORT = 3
_JAPANESE_ENDING = re.compile(r"[\u3041-\u3096]{1,2}")


class Common(NamedTuple):
    dropped: set[str]
    minor: set[str]
    """They may still help the ranking."""
    language: str = "en"


@cache
def _lists() -> dict[str, set[str]]:
    import stopwordsiso

    return {language: stopwordsiso.stopwords(language) for language in sorted(stopwordsiso.langs())}


def among(written: Collection[str]) -> Common:
    """The query is taken to be in the language whose list holds the most of it.

    The published lists also hold words such as "time" and "work", so only their short words are dropped.
    """
    english = {each for each in written if each.lower() in ENGLISH}
    if len(written) < 2:
        return Common(english, set())
    known = {language: {each for each in written if each.lower() in listed} for language, listed in _lists().items()}
    language = max(known, key=lambda each: len(known[each]))
    common = known[language] | set(filter(_JAPANESE_ENDING.fullmatch, written))
    if all(map(str.isascii, common)) and len(common) <= max(len(known["en"]), 1):
        return Common(english, set())
    short = {each for each in common if len(each) <= _SHORT}
    return Common(short, common - short, language)
