"""Where the fuzzer starts, and a mutation that keeps a block's JSON whole."""

import json
import random
import re
from pathlib import Path

from ocxlib.fossil import artifacts as a
from ocxlib.protocol import program_io
from ocxlib.protocol.schemas import Limits
from tests.chaos.properties import PAGES, SHAPES, delta_of, sealed
from tests.support import block

_TOP = Path(__file__).parents[2]
_BLOCK = re.compile(r"```json\n(.*?)\n```\n", re.DOTALL)
_HASH = "ab" * 32
_SHAPES = [*PAGES.values(), *SHAPES.values(), Limits, program_io.Input, program_io.Answer]
_KEYS = sorted({name for shape in _SHAPES for name in shape.model_fields})
_TEXTS = ["", " ", "a", "run/", "./", "../", "/", ".", "\0", "\ud800", "\u0130", "\u00df", "\u2028", "\n", "```", _HASH]
_TEXTS += ["https://", "a.org", ":80", "[::1]", "agent-a", "OCX_", "{text}", "wrapped", "text", "cgi", "Admins"]
_PLAIN = [None, True, False, 0, 1, -1, 0.5, 1e308, 2**31, 2**64, [], {}]


def of(parser):
    return _artifacts() if parser == "artifacts" else _blocks(SHAPES if parser == "messages" else PAGES)


def _artifacts():
    now, tags = {"date": a.next_date(), "user": "dev"}, (a.Tag("*", "branch", "*", "a b"),)
    built = [
        a.ForumPost(**now, text="Hi", title="A thread"),
        a.ForumPost(**now, text="Hi", root=_HASH, parent=_HASH, previous=_HASH),
        a.TicketChange(**now, ticket=_HASH[:40], fields={"title": "A ticket", "+comment": "Hi"}),
        a.WikiPage(**now, name="run/a", text="Hi", previous=_HASH),
        a.Technote(**now, id=_HASH[:40], shown_at=now["date"], comment="Note", text="Hi", tags=tags),
        a.Attachment(**now, filename="f", target="Page", content=_HASH, comment="Hi"),
        a.Control(**now, tags=(a.Tag("+", "sym-v1", _HASH),)),
        a.Checkin(**now, comment="Hi", files=(a.File("a", _HASH, "x"),), parents=(_HASH,), baseline=_HASH, tags=tags),
    ]
    bodies = [each.encode()[:-35] for each in built] + [f"M {_HASH}\n".encode()]
    signed = b"-----BEGIN PGP SIGNED MESSAGE-----\n\n%s-----BEGIN PGP SIGNATURE-----\n" % sealed(bodies[0])
    return [*bodies, signed, delta_of(b"\1\5\0\4")[0], delta_of(b"")[0]]


def _blocks(kinds):
    texts = [path.read_text() for path in sorted([*_TOP.glob("docs/**/*.md"), *_TOP.glob("patterns/library/*.md")])]
    found = [each[0] for text in texts for each in _BLOCK.finditer(text) if len(each[0]) < 1000]
    found += [
        block(kind, run=_HASH, outcome="failed", command=["a"], limits={}) for kind in ("stop", "started", "ended")
    ]
    found += [
        block(kind, app="a", release=_HASH, replaces=None, request=_HASH) for kind in ("stage", "accept", "served")
    ]
    found += [block("node", slots=1), block("pack", pages={"a": _HASH}), block("task", check="a", protected=["a"])]
    found += [block("app", serve="service", command=["a"], folder="a", domain="a.org", health="/a")]
    found += [block("pattern", command=["a"], files={"a": "b"}, keep=["a"], limits={"network": ["a.org:1"]})]
    return [f"Hi.\n\n{each}".encode() for each in found if any(f'"kind": "{kind}"' in each for kind in kinds)]


def with_other_json(data, seed):
    """Pydantic checks in compiled code, where no coverage leads the way. Returns None if there is no block."""
    text, chance = data.decode(errors="replace"), random.Random(seed)
    try:
        found = _BLOCK.search(text)
        changed = json.dumps(_changed(json.loads(found[1]), chance))
    except (TypeError, ValueError, RecursionError):
        return None
    return (text[: found.start(1)] + changed + text[found.end(1) :]).encode()


def _changed(value, chance):
    if isinstance(value, dict):
        own = [key for key in value if key not in ("ocx", "kind")]
        shape = (PAGES | SHAPES).get(str(value.get("kind")))
        key = chance.choice(chance.choice([own or _KEYS, own or _KEYS, list(shape.model_fields) if shape else _KEYS]))
        if chance.random() < 0.1:
            return {_changed(name, chance) if name == key else name: each for name, each in value.items()}
        return value | {key: _changed(value.get(key), chance)}
    if isinstance(value, list) and chance.random() < 0.8:
        return [*value[: chance.randrange(3)], _changed(chance.choice(value or [""]), chance)]
    if isinstance(value, str) and chance.random() < 0.9:
        at = chance.choice([0, len(value), chance.randint(0, len(value))])
        return value[:at] + chance.choice(_TEXTS) * chance.choice([1, 1, 1, 2, 199]) + value[at:]
    return chance.choice([chance.choice(_PLAIN), chance.choice(_TEXTS), [chance.choice(_TEXTS)]])
