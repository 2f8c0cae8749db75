"""The program behind `colours.py`. It reads a request on each line, and answers on one."""

import json
import signal
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

_KINDS = {
    Comment.Preproc: "keyword",
    Comment: "comment",
    String: "string",
    Number: "value",
    Keyword.Constant: "value",
    Keyword: "keyword",
    Operator.Word: "keyword",
    Name.Tag: "keyword",
    Name.Builtin: "value",
    Name.Attribute: "value",
    Name.Function: "name",
    Name.Class: "name",
    Name.Decorator: "name",
    Generic.Heading: "name",
    Generic.Subheading: "name",
}
_SECONDS, _SECONDS_A_CHARACTER = 0.5, 1e-5
"""Of the processor's time, so that a busy machine gives the same answer."""


@lru_cache(1024)
def _kind(token: Any) -> str:
    return next((kind for parent, kind in _KINDS.items() if token in parent), "")


@lru_cache(1024)
def _lexer(name: str) -> Lexer | None:
    found = find_lexer_class_for_filename(name)
    return found() if found else None


@lru_cache(128)
def _answer(request: str) -> str:
    name, text, numbers = json.loads(request)
    found: dict[int, list[tuple[int, int, str]]] = {number: [] for number in numbers}
    number, column, last = 1, 0, max(numbers)
    # Whatever a lexer trips on, the lines after it only stay plain.
    with suppress(Exception):
        lexer = _lexer(name)
        signal.setitimer(signal.ITIMER_PROF, _SECONDS + len(text) * _SECONDS_A_CHARACTER)
        try:
            for _, token, value in lexer.get_tokens_unprocessed(text) if lexer else ():
                for index, part in enumerate(value.split("\n")):
                    number, column = (number + 1, 0) if index else (number, column)
                    if part and number in found and (kind := _kind(token)):
                        stretches = found[number]
                        is_more = stretches and stretches[-1][1:] == (column, kind)
                        stretches.append((stretches.pop()[0] if is_more else column, column + len(part), kind))
                    column += len(part)
                if number > last:
                    break
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return json.dumps(list(found.items()))


def _give_up(*_: object) -> NoReturn:
    raise TimeoutError


if __name__ == "__main__":
    signal.signal(signal.SIGPROF, _give_up)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for line in sys.stdin:
        print(_answer(line), flush=True)
