"""The words of a query that are too common to say what it is about. No Django."""

import re
from collections.abc import Collection
from functools import cache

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


@cache
def _lists() -> dict[str, set[str]]:
    import stopwordsiso

    return {language: stopwordsiso.stopwords(language) for language in sorted(stopwordsiso.langs())}


def among(written: Collection[str]) -> tuple[set[str], set[str]]:
    """Those to leave out, and those that may still help the ranking.

    The query is taken to be in the language whose list holds the most of it. The published lists also hold words
    such as "time" and "work", so only their short words are left out.
    """
    english = {each for each in written if each.lower() in ENGLISH}
    if len(written) < 2:
        return english, set()
    known = {language: {each for each in written if each.lower() in listed} for language, listed in _lists().items()}
    common = max(known.values(), key=len) | set(filter(_JAPANESE_ENDING.fullmatch, written))
    if all(map(str.isascii, common)) and len(common) <= max(len(known["en"]), 1):
        return english, set()
    short = {each for each in common if len(each) <= _SHORT}
    return short, common - short
