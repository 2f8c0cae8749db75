import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocxlib.fossil import artifacts
from ocxlib.fossil.cards import NotAnArtifact
from ocxlib.protocol import output
from ocxlib.protocol.constants import Role, State
from ocxlib.protocol.lifecycle import End, Offer, RunFacts, has_effect, next_act, objection
from ocxlib.protocol.messages import Ended, Start, Started, Stop
from ocxlib.protocol.planner import Sender

RUN = "a" * 64
START, STOP = Start(run=RUN), Stop(run=RUN)
STARTED, ENDED = Started(run=RUN, node="a", command=[], limits={}), Ended(run=RUN, outcome="succeeded")
RUNNING, OVER = {"state": State.RUNNING, "node": "a"}, {"state": State.ENDED}


def run(**facts):
    return RunFacts(asker="member", wait_seconds=10, **facts)


@pytest.mark.parametrize(
    ("recorded", "facts", "act"),
    [
        pytest.param({}, {}, "offer", id="new"),
        pytest.param({}, {"claimed": True, "waited": 11}, None, id="claimed"),
        pytest.param({}, {"claimed": True, "abandoned": "died"}, "offer", id="its node died before the start"),
        pytest.param(RUNNING, {"claimed": True, "abandoned": "died"}, "lost", id="its node died"),
        pytest.param(RUNNING, {"claimed": True, "waited": 11}, None, id="running"),
        pytest.param({"held": True}, {}, None, id="manual"),
        pytest.param({"stop": "by dev"}, {"claimed": True}, "stopped", id="stopped while claimed"),
        pytest.param(RUNNING | {"stop": "by dev"}, {}, None, id="stopped while its node answers"),
        pytest.param(OVER | {"stop": "by dev"}, {"abandoned": "died"}, None, id="already over"),
        pytest.param({"refusal": "bad", "stop": "by dev"}, {}, "refused", id="refused and stopped"),
        pytest.param({}, {"waited": 11}, "refused", id="waited too long"),
        pytest.param({"held": True}, {"waited": 11}, "refused", id="never started"),
    ],
)
def test_the_next_action_follows_from_the_facts(recorded, facts, act):
    found = next_act(run(**recorded), **{"waited": 0, **facts})
    assert (found.outcome if isinstance(found, End) else "offer" if found == Offer() else found) == act
    assert not isinstance(found, End) or found.note


@pytest.mark.parametrize(
    ("message", "allowed"),
    [(START, ["dev"]), (STOP, ["dev", "member", "ocx"]), (STARTED, ["ocx", "node-a"]), (ENDED, ["ocx", "node-a"])],
)
def test_only_the_right_senders_may_send_a_message(message, allowed):
    senders = [
        Sender("dev", Role.DEVELOPER),
        *(Sender(login, Role.MEMBER) for login in ("member", "other")),
        *(Sender(login, Role.OWN) for login in ("ocx", "node-a", "node-b")),
        *(Sender(login, Role.STRANGER) for login in ("ocx", "node-a")),
    ]
    assert [each.login for each in senders if not objection(run(**RUNNING), message, each)] == allowed


@pytest.mark.parametrize(
    ("recorded", "message"),
    [({}, START), ({"stop": "x"}, STOP), (OVER, STOP), (RUNNING, STARTED), (OVER, STARTED), (OVER, ENDED)],
)
def test_a_repeat_has_no_effect(recorded, message):
    assert not has_effect(run(**recorded), message)


@given(st.binary())
def test_wrapped_bytes_are_no_artifact(extra):
    content = artifacts.ForumPost(date=artifacts.next_date(), user="a", title="b", text=extra.hex()).encode()
    with pytest.raises(NotAnArtifact):
        artifacts.parse(output.wrap(content))
    assert output.unwrap(output.wrap(output.wrap(extra))) == output.wrap(extra)


def test_a_log_keeps_its_two_ends():
    half = 512 << 10
    assert output.clip(io.BytesIO(b"a" * 2 * half)) == b"a" * 2 * half
    clipped = output.clip(io.BytesIO(b"a" * half + b"12345" + b"z" * half))
    assert clipped == b"a" * half + b"\n[... 5 bytes cut ...]\n" + b"z" * half


def test_the_tail_is_short_plain_text():
    assert output.last_lines(b"".join(b"%d\n" % n for n in range(100))).split() == [str(n) for n in range(60, 100)]
    assert output.last_lines(b"\x1b[31mred\x1b[0m\r\n10%\r100%\n\xff\0") == "red\n100%\n\ufffd\ufffd"
    assert len(output.last_lines(b"\xff" * 100_000).encode()) <= 8 << 10
