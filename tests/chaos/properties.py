"""What must hold of the three parsers for any bytes. Each function raises if it does not."""

import hashlib
import json
import re
from contextlib import suppress
from datetime import UTC, datetime

from ocxlib.fossil import artifacts, cards, delta
from ocxlib.protocol import comparisons, message_finder, messages, pages, post_text, release_messages
from ocxlib.protocol.constants import JSON_DEPTH, POST_BYTES
from ocxlib.protocol.schemas import Invalid

SHAPES = {"run": messages.Request, "compare": comparisons.Compare} | messages.ABOUT_RUN
SHAPES |= release_messages.ASKING | release_messages.ANSWERS
PAGES = {page.kind: page for page in pages.Page.__subclasses__()}
SOURCE = bytes(range(256))
_DATE = datetime(2026, 1, 31, tzinfo=UTC)
_ENDED = messages.Ended(run="ab" * 32, outcome="succeeded")


def sealed(body):
    """No fuzzer would guess the checksum."""
    return body + b"Z %s\n" % hashlib.md5(body).hexdigest().encode()


def artifact(data):
    for content in (data, sealed(data)):
        try:
            parsed = artifacts.parse(content)
        except cards.NotAnArtifact:
            continue
        assert not _parses(content + b"x") or content.startswith(b"-----")
        if isinstance(parsed, artifacts.Artifact):
            assert parsed.date.tzinfo == UTC
            links = [getattr(parsed, name, "") for name in ("root", "parent", "previous", "baseline", "ticket")]
            assert all(re.fullmatch(r"|[0-9a-f]{40}|[0-9a-f]{64}", link) for link in links)
            # Building leaves out what is empty, and sorts, so only the second reading is bound to stay.
            if again := _parses(parsed.encode()):
                assert getattr(again, "text", None) == getattr(parsed, "text", None)
                assert artifacts.parse(again.encode()).encode() == again.encode()
    if text := data.decode(errors="ignore"):
        post = artifacts.ForumPost(date=_DATE, user=text[:20], title=text[-60:], text=text)
        assert artifacts.parse(post.encode()) == post
        assert not _parses(post.encode().replace(b"D 2026", b"D 2027", 1))
    _delta(data)


def _parses(content):
    with suppress(cards.NotAnArtifact):
        return artifacts.parse(content)


def _delta(data):
    with suppress(delta.BadDelta):
        target = delta.apply(SOURCE, data)
        assert data.lstrip(b"0").startswith(_number(len(target)).lstrip(b"0") + b"\n")
        assert _number(_checksum(target)) + b";" in data
    made, target = delta_of(data[:64])
    assert delta.apply(SOURCE, made) == target


def delta_of(plan):
    """A delta and its result. Each pair of the plan's bytes is one copy or one insert."""
    steps, target = b"", b""
    for at, count in zip(plan[::2], plan[1::2], strict=False):
        piece = (SOURCE if at % 2 else plan)[at : at + count]
        steps += _number(len(piece)) + (b"@%s," % _number(at) if at % 2 else b":" + piece)
        target += piece
    return b"%s\n%s%s;" % (_number(len(target)), steps, _number(_checksum(target))), target


def _number(value):
    digit = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz~"[value % 64 :][:1]
    return _number(value // 64) + digit if value >= 64 else digit


def _checksum(content):
    return sum(int.from_bytes(content[at : at + 4].ljust(4, b"\0")) for at in range(0, len(content), 4)) % 2**32


def message(data):
    text = data.decode(errors="replace")
    found = message_finder.find(text)
    plain = text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff")
    assert message_finder.find("\ufeff" + plain.replace("\n", "\r\n")) == found
    assert message_finder.find(post_text.as_prose(text)[0]) is None
    for post in (
        post_text.post(_ENDED) + each
        for each in (post_text.end_of_output(text), post_text.quoted_answer(post_text.clean(text)))
    ):
        assert message_finder.find(post).fields == _ENDED.fields()
    if isinstance(found, message_finder.NearMiss):
        assert 1 <= found.line <= plain.count("\n") + 2
        assert message_finder.find(_storable(post_text.explanation(_ENDED.run, str(found)))) is None
    if isinstance(found, message_finder.Message) and not found.fault:
        assert _depth(_storable(found.fields)) <= JSON_DEPTH
        assert message_finder.find(post_text.block(found.kind, found.fields)).fields == found.fields
        if found.kind in SHAPES and (read := _read(SHAPES[found.kind].read, found.fields)):
            again = message_finder.find(post_text.post(read), block_bytes=POST_BYTES)
            assert SHAPES[again.kind].read(again.fields).fields() == read.fields()


def page(data):
    text = data.decode(errors="replace")
    assert pages.key(key := pages.key(text[:40])) == key
    found = message_finder.find(text)
    shape = PAGES.get(getattr(found, "kind", ""), pages.Pattern)
    if settings := _read(shape.from_text, text):
        assert found.fields.keys() <= shape.model_fields.keys()
        assert (found.fields.get("limits") or {}).keys() <= pages.Limits.model_fields.keys()
        assert shape.read(_storable(settings.fields())) == settings
        assert shape.from_text(post_text.page(settings, "Some prose.")) == settings
        for path in [*getattr(settings, "files", ()), getattr(settings, "folder", ".")]:
            assert ".." not in path.split("/")
            assert not path.startswith("/")
        assert not any(name.startswith("OCX_") or "=" in name for name in getattr(settings, "env", ()))


def _read(reader, given):
    """A refusal must say something, and be fit to post."""
    try:
        return reader(given)
    except Invalid as error:
        fault = str(error)
    assert fault.strip()
    refusal = messages.Ended(run=_ENDED.run, outcome="refused", note=_storable(fault))
    assert message_finder.find(post_text.post(refusal)).fields["note"] == fault
    return None


def _storable(value):
    """As PostgreSQL's text and JSON columns need it."""
    written = json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    assert b"\\u0000" not in written.replace(b"\\\\", b"")
    return value


def _depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, inner), default=0) if isinstance(value, dict | list) else 0


PARSERS = {"artifacts": artifact, "messages": message, "pages": page}
