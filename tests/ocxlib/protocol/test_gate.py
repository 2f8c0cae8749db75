import pytest

from ocxlib.protocol import change_messages, gate
from ocxlib.protocol.constants import Role
from ocxlib.protocol.gate import CheckState, Opinion
from ocxlib.protocol.pages import Branch
from ocxlib.protocol.planner import Sender

PASSED, FAILED, RUNNING, NEEDS_GO, MISSING, BROKEN = CheckState
SENDERS = {
    "admin": Sender("admin", Role.ADMIN),
    "dev": Sender("dev", Role.DEVELOPER),
    "member": Sender("member", Role.MEMBER),
    "stranger": Sender("stranger", Role.STRANGER),
    **{login: Sender(login, Role.OWN) for login in ("ocx", "agent-a", "node-a")},
}


@pytest.mark.parametrize(
    ("states", "index"),
    [
        ([PASSED, FAILED], 0),
        ([FAILED, PASSED], 0),
        ([RUNNING, FAILED], 0),
        ([BROKEN, NEEDS_GO, FAILED], 2),
        ([BROKEN, NEEDS_GO], 1),
    ],
)
def test_a_run_with_no_verdict_hides_no_earlier_one(states, index):
    assert gate.deciding(states) == index


@pytest.mark.parametrize("outcome", ["lost", "refused", "stopped"])
def test_only_a_success_passes(outcome):
    assert gate.state_of(outcome, held=False) == BROKEN


@pytest.mark.parametrize(
    ("branch", "page"), [("Trunk", "trunk"), ("release-1", "release-*"), ("r", "r"), ("v[1]", "v[1]"), ("work", None)]
)
def test_a_branchs_own_page_comes_before_the_longest_glob(branch, page):
    assert gate.page_for(branch, ["trunk", "r", "r*", "release-*", "v[1]"]) == page


def test_only_another_developers_last_verdict_on_the_tip_stands():
    opinions = [Opinion(sender, "tip", "approve") for sender in SENDERS.values()]
    assert gate.standing(opinions, "tip", ["admin"]) == {"dev": "approve"}
    assert gate.standing(opinions, "later", []) == {}
    opinions += [
        Opinion(SENDERS["dev"], "tip", "changes"),
        *(Opinion(each, "tip", "comment") for each in SENDERS.values()),
    ]
    assert gate.standing(opinions, "tip", []) == {"admin": "approve", "dev": "changes"}


@pytest.mark.parametrize("state", CheckState)
def test_a_gate_lets_through_only_what_passed(state):
    decision = gate.decide(Branch(checks=["test"]), {"test": state, "other": FAILED}, {})
    assert bool(decision.waits) == (state in (RUNNING, MISSING))
    assert bool(decision.holds) == (state in (FAILED, NEEDS_GO, BROKEN))
    assert gate.decide(Branch(checks=["test"]), {"test": state}, {}, override=["test"]).holds


def test_a_gate_counts_approvals_and_heeds_a_request_for_changes():
    def holds(**verdicts):
        return " ".join(gate.decide(Branch(approvals=2), {}, verdicts).holds)

    assert "needs 2 approvals" in holds()
    assert "needs 1 more approval," in holds(a="approve")
    assert holds(a="approve", b="approve") == ""
    assert holds(a="approve", b="approve", c="changes").startswith("c asked for changes")


def test_with_no_gate_each_failure_needs_its_own_override():
    checks = {"test": FAILED, "lint": FAILED, "slow": RUNNING, "lost": BROKEN}
    assert [len(gate.decide(None, checks, {}, names).holds) for names in ([], ["test"], ["test", "lint"])] == [2, 1, 0]
    assert gate.decide(None, checks, {}).waits == ["The check slow has not ended."]


@pytest.mark.parametrize(
    ("kind", "fields", "who"),
    [
        ("propose", {}, "admin dev agent-a"),
        ("propose", {"author": "dev"}, ""),
        ("review", {"verdict": "approve"}, "admin dev member agent-a"),
        ("reply", {}, "admin dev member agent-a"),
        ("reply", {"resolve": True}, "admin dev"),
        *((kind, {}, "admin dev") for kind in ("resolve", "close", "reopen", "merge")),
        ("merged", {"change": "a" * 64, "result": "a" * 64, "by": "dev"}, ""),
        ("retarget", {"target": "main"}, ""),
        ("held", {"request": "a" * 64, "note": "No."}, ""),
    ],
)
def test_who_may_send_what(kind, fields, who):
    common = {"branch": "work", "checkin": "a" * 64, "comment": "0123456789-1", "text": "Words"}
    message = change_messages.ABOUT_CHANGE[kind].read(common | fields)
    assert {login for login, each in SENDERS.items() if not gate.objection(message, each)} == {"ocx", *who.split()}


@pytest.mark.parametrize(
    ("rounds", "were_automatic", "depth", "may"),
    [
        (0, [], 1, False),
        (2, [True], 1, True),
        (2, [True, True], 1, False),
        (2, [False, True, True], 1, True),
        (2, [], 2, False),
    ],
)
def test_an_agent_goes_on_alone_only_so_often_in_a_row(rounds, were_automatic, depth, may):
    assert gate.may_go_on_alone(rounds, were_automatic, depth) is may
