"""Find the message in a text, or explain why something that looks like one is none."""

import difflib
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from . import strict_json
from .constants import BLOCK_BYTES, POST_BYTES, POSTED_REQUESTS, RESERVED_KINDS, VERSION, Kind, plain_name

_BLOCKS = MarkdownIt("commonmark", {"maxNesting": 100})
_STEPS = 200_000
_WORD = re.compile(r'ocx|"kind"|\\u', re.IGNORECASE)
_QUOTE = "[\"'\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb]"
_LOOKS_LIKE_ONE = re.compile(rf"[{{,]\s*+{_QUOTE}?ocx{_QUOTE}?\s*+:|{_QUOTE}ocx{_QUOTE}\s*+:", re.IGNORECASE)
_HAS_FIELDS = re.compile(rf'"kind"\s*+:\s*+"({"|".join(POSTED_REQUESTS)})"')
_USUAL = re.compile(r"[A-Za-z].*+\n\n```json\n([^`]*+)")
_CODE_SPAN = re.compile(r"(?<!`)`[^`]++`(?!`)")


@dataclass(frozen=True)
class Message:
    kind: str
    fields: dict[str, Any]
    lines: tuple[int, int]
    """Where the block is, fences included, as a slice of the text's lines."""
    fault: str = ""
    """The size limit that it breaks. Its fields are then left out."""


@dataclass(frozen=True)
class NearMiss:
    cause: str
    line: int

    def __str__(self) -> str:
        return f"at line {self.line}, {self.cause}"


@dataclass(frozen=True)
class Mention:
    name: str
    text: str
    answers: str = ""
    """The run to whose answer it is a plain reply."""


def mention(text: str) -> Mention | None:
    text = normalized(text)
    found = re.match(r"\s{0,100}@([\w./-]{0,99}\w)(?![\w@])[\s:,.]*", text)
    return Mention(plain_name(found[1]), text[found.end() :].strip()) if found else None


class _TooIntricate(Exception):
    pass


def _count_step(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Each level of quotation reads its lines again, so a short post can keep the parser busy for minutes."""
    state.env["steps"] += 1
    if state.env["steps"] > _STEPS:
        raise _TooIntricate
    return False


_BLOCKS.block.ruler.before("table", "count", _count_step, {"alt": ["paragraph", "reference", "blockquote", "list"]})


def normalized(text: str) -> str:
    return strict_json.storable(text).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def worth_searching(text: str) -> bool:
    """A quick test that spares most posts the parser."""
    return "{" in text and bool(_WORD.search(text))


def find(text: str, *, block_bytes: int = BLOCK_BYTES) -> Message | NearMiss | None:
    if not worth_searching(text):
        return None
    if len(text.encode(errors="replace")) > POST_BYTES:
        too_large = NearMiss(f"the post is larger than the limit of {POST_BYTES >> 20} MiB", 1)
        return too_large if _LOOKS_LIKE_ONE.search(text) else None
    text = normalized(text)
    found: Message | NearMiss | None
    if (usual := _usual_block(text)) and isinstance(found := _read_fence(usual, block_bytes), Message):
        return _with_known_kind(found)
    first_miss = None
    tokens, whole = _top_level_blocks(text)
    for block in tokens:
        found = _read_fence(block, block_bytes) if block.type == "fence" else _unfenced(block)
        if isinstance(found, Message):
            return _with_known_kind(found)
        first_miss = first_miss or found
    if not whole and _LOOKS_LIKE_ONE.search(text):
        return NearMiss("the post has too many lines or levels of quotation to be searched to its end", 1)
    return first_miss


def prose(text: str) -> str:
    """The text without its message."""
    found, lines = find(text), normalized(text).split("\n")
    if isinstance(found, Message):
        del lines[slice(*found.lines)]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip("\n").rstrip()


def _usual_block(text: str) -> Token | None:
    """Spares the parser a block that follows one plain line, as in all that OCX writes."""
    if not (found := _USUAL.match(text)) or not found[1].endswith("\n") or not text.startswith("```\n", found.end()):
        return None
    lines = [2, 4 + found[1].count("\n")]
    return Token("fence", "code", 0, map=lines, content=found[1], markup="```", info="json")


def _top_level_blocks(text: str) -> tuple[list[Token], bool]:
    """Also whether they are all of them."""
    tokens: list[Token] = []
    env = {"steps": 0}
    with suppress(_TooIntricate):
        _BLOCKS.block.parse(text, _BLOCKS, env, tokens)
    top = [token for token in tokens if token.level == (1 if token.type == "inline" else 0)]
    return [token for token in top if token.content or token.info], env["steps"] <= _STEPS


def _read_fence(block: Token, block_bytes: int) -> Message | NearMiss | None:
    start, end = block.map or (0, 0)
    text = "\n".join(line.rstrip() for line in block.content.split("\n")).removeprefix("\ufeff")
    language = plain_name(block.info)
    if block.markup != "```" or language not in ("", "json"):
        return _wrong_fence(block, text, language)
    try:
        fields = strict_json.loads(text)
    except strict_json.BadJson as error:
        return NearMiss(error.cause, start + 1 + error.line) if _LOOKS_LIKE_ONE.search(text) else None
    if not isinstance(fields, dict):
        meant = text.lstrip().startswith("[") and _LOOKS_LIKE_ONE.search(text)
        return NearMiss("the block holds a list, where one object is needed", start + 2) if meant else None
    if type(fields.get("ocx")) is not int or fields["ocx"] != VERSION:
        meant_one = any(plain_name(key) == "ocx" for key in fields) or _HAS_FIELDS.search(text)
        cause = f'the version must be written exactly "ocx": {VERSION}'
        return NearMiss(cause, start + 2) if meant_one else None
    kind = strict_json.storable(plain_name(fields["kind"])) if isinstance(fields.get("kind"), str) else ""
    if len(block.content.encode()) > block_bytes:
        return Message(kind, {}, (start, end), f"its block is larger than {BLOCK_BYTES >> 10} KiB")
    if strict_json.nests_too_deep(fields):
        return Message(kind, {}, (start, end), strict_json.TOO_DEEP)
    del fields["ocx"]
    fields.pop("kind", None)
    return Message(kind, strict_json.cleaned(fields), (start, end))


def _wrong_fence(block: Token, text: str, language: str) -> NearMiss | None:
    line = (block.map or [0])[0] + 1
    if _LOOKS_LIKE_ONE.search(block.info):
        return NearMiss("the JSON begins on the fence's line, and must begin on the next", line)
    # A fence around another fence, or around a program's source, is an example.
    if not text.lstrip().startswith("{") or not _LOOKS_LIKE_ONE.search(text):
        return None
    if block.markup.startswith("~"):
        return NearMiss("the block is fenced with tildes, and needs three backticks", line)
    if block.markup != "```":
        return NearMiss(f"the fence has {len(block.markup)} backticks, and needs exactly three", line)
    return NearMiss(f'the fence is marked "{language[:40]}", and must be marked json', line)


def _unfenced(block: Token) -> NearMiss | None:
    text = block.content
    if not _CODE_SPAN.fullmatch(text):
        text = _CODE_SPAN.sub(lambda span: "\n" * span[0].count("\n"), text)
    found = _LOOKS_LIKE_ONE.search(text)
    if not found or "{" not in text:
        return None
    line = (block.map or [0])[0] + 1 + text.count("\n", 0, found.end())
    if "```" not in text:
        return NearMiss("the JSON has no fence of three backticks around it", line)
    if block.type == "code_block":
        return NearMiss("the fence is indented, and must begin at the left margin", line)
    return NearMiss("each fence must be on a line of its own, with an empty line before the first", line)


def _with_known_kind(message: Message) -> Message | NearMiss:
    line = message.lines[0] + 2
    if not message.kind:
        return NearMiss('the message has no "kind" in lower case, such as "kind": "run"', line)
    if message.kind in (*Kind, *RESERVED_KINDS):
        return message
    meant = difflib.get_close_matches(message.kind[:40], [*POSTED_REQUESTS, Kind.PATTERN], 1, 0.66)
    return NearMiss(f'the kind "{message.kind[:40]}" is unknown, and may mean "{meant[0]}"', line) if meant else message
