"""The texts in which a secret may leave a program: whole, unescaped, encoded, and in parts."""

import base64
import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from urllib.parse import quote, quote_plus

SHORTEST = 4
LONG_LINE = 8
_BASE64_COLUMNS = 76
_ESCAPE = re.compile(r"\\(?:0([0-7]{0,3})|([1-7][0-7]{0,2})|([abefnrtv\\]))")
_ESCAPED = dict(zip("abefnrtv\\", "\a\b\x1b\f\n\r\t\v\\", strict=True))
_LINE_BREAK = re.compile(r"[\r\n]|\\+[nrc]")  # at \c, a shell's echo stops
_TRIVIAL = re.compile(
    r"""-+(BEGIN|END)\ [A-Z0-9\ ]+-+["',\s}]*
      | (?![\w+/]+=+$)(\W*\w){0,3}\W*
      | (-\ )?"?[\w.-]{1,30}"?\s*:\s*([\[\]{}|>-]*|""|true|false|null|\d{1,3}),?
      | "?(type|kind|(api)?[vV]ersion)"?\s*:\s*"?[a-zA-Z_./]*[\d.]{0,5}"?,?
      | (true|false|null),?""",
    re.X,
)
_SECRET_FIELD = re.compile(r"(key|secret|token|pass|pwd|auth|credential)(?!.*(uri|url|type|method)$)", re.I)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?=([\w.-]++)["']?(?:\s*+[:=]\s*+|\s++)["']?(?!(?:true|false|null)\b)[^\s"']{4})"""
)
_PASSWORD_IN_URL = re.compile(r"://[^\s/@:]*+:[^\s/@]++@")
_TOKEN = re.compile(r"[\w+/-]{16,}")
# A random token often turns from small letters to capitals, and between letters and digits. Names seldom do.
_TURN = re.compile(r"[a-z](?=[A-Z])|[A-Za-z](?=\d)|\d(?=[A-Za-z])")
_FEWEST_TURNS = 4
_UNBROKEN_TOKEN = re.compile(r"[A-Za-z0-9]{24}")
# What JSON encoders write as \uXXXX to be safe in HTML: Go's, Gson, and .NET's.
_HTML_UNSAFE = ("<>&\u2028\u2029", "<>&='\u2028\u2029", "<>&'+`")
# What XML and HTML writers make of each character.
_IN_MARKUP = {
    "&": ("&amp;",),
    "<": ("&lt;",),
    ">": (">", "&gt;"),
    '"': ('"', "&quot;", "&#34;"),
    "'": ("'", "&apos;", "&#39;", "&#039;", "&#x27;"),
}
# What the usual encoders leave as it is: strict ones, Python's, forms', and JavaScript's two.
_URL_SAFE = ("", "/", "*", "!*'()", "!*'();/?:@&=+$,#")


def wholes(value: str) -> set[str]:
    """The value and the secret fields of one that is JSON, also as `echo` and `read` leave them."""
    found = {value}
    with suppress(ValueError, RecursionError):
        found.update(_secret_fields(json.loads(value)))
    changed = {form for each in found for form in (_echoed(each), re.sub(r"\\(.)", r"\1", each), each.strip())}
    return found | {each for each in changed if len(each) >= SHORTEST}


def _echoed(text: str) -> str:
    return _ESCAPE.sub(lambda m: _ESCAPED[m[3]] if m[3] else chr(int(m[1] or m[2] or "0", 8) & 255), text)


def _secret_fields(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else ((name, each) for each in value):
            yield from _secret_fields(each, key)
    elif isinstance(value, str) and len(value) >= LONG_LINE and _SECRET_FIELD.search(name):
        yield value


def lines(text: str) -> set[str]:
    """Without those that any file of its kind has, such as a brace or the frame of a PEM key."""
    found = {line.strip() for line in (*text.splitlines(), *_LINE_BREAK.split(text))}
    return {line for line in found if not _TRIVIAL.fullmatch(line)}


def looks_secret(line: str) -> bool:
    """It sets a field with a secret's name, or holds a URL's password or a long random token."""
    return (
        any(map(_SECRET_FIELD.search, _ASSIGNMENT.findall(line)))
        or bool(_PASSWORD_IN_URL.search(line) or _UNBROKEN_TOKEN.search(line))
        or any(len(_TURN.findall(token)) >= _FEWEST_TURNS for token in _TOKEN.findall(line))
    )


def quoted(text: str) -> set[str]:
    """As JSON, XML, HTML and a shell's trace write it."""
    in_shell = shlex.quote(text)[1:-1].replace("'\"'\"'", "'\\''") if "'" in text else text
    in_json = {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
    in_json |= {
        each.translate({ord(character): rf"\u{ord(character):04x}" for character in unsafe})
        for each in in_json
        for unsafe in _HTML_UNSAFE
    }
    in_json |= {re.sub(r"(?<=\\u)[0-9a-f]{4}", lambda code: code[0].upper(), each) for each in in_json}
    return {text, in_shell, *in_json, *_in_markup(text)}


def _in_markup(text: str) -> set[str]:
    choices = ([(ord(each), form) for form in forms] for each, forms in _IN_MARKUP.items() if each in text)
    found = {text.translate(dict(chosen)) for chosen in product(*choices)}
    return found | {each.encode("ascii", "xmlcharrefreplace").decode() for each in found}


def encoded(text: str) -> set[str]:
    data = text.encode(errors="replace")
    found = set(_in_base64(data))
    found |= {each.replace("+", "-").replace("/", "_") for each in found}
    found |= _in_urls(data) | _in_urls(base64.b64encode(data))
    return {each for each in found if len(each) >= SHORTEST}


def _in_base64(data: bytes) -> Iterator[str]:
    for before in range(3):
        # The characters at each end also hold bits of what surrounds the value.
        start, end = (8 * before + 5) // 6, 8 * (before + len(data)) // 6
        for after in (b"", b"\n"):
            text = base64.b64encode(bytes(before) + data + after).decode()
            yield from (text[start:end], text[start:])
            if not before:
                wrapped = (text[at : at + _BASE64_COLUMNS] for at in range(0, len(text), _BASE64_COLUMNS))
                yield from (line for line in wrapped if len(line) >= LONG_LINE)


def _in_urls(data: bytes) -> set[str]:
    found = {encode(data, safe) for encode in (quote, quote_plus) for safe in _URL_SAFE}
    found |= {each.replace("~", "%7E") for each in found} | {"%" + data.hex("%").upper()}
    return found | {re.sub("%[0-9A-F]{2}", lambda code: code[0].lower(), each) for each in found}
