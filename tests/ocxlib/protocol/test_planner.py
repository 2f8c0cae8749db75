import pytest

from ocxlib.protocol import planner
from ocxlib.protocol.constants import Role
from ocxlib.protocol.pages import Node, Pattern
from ocxlib.protocol.planner import ActivePattern, Refusal, Sender
from ocxlib.protocol.schemas import Invalid
from tests.support import block

ADMIN, DEV, MEMBER = Sender("admin", Role.ADMIN), Sender("dev", Role.DEVELOPER), Sender("member", Role.MEMBER)


def plan(request, sender=DEV, **pattern):
    active = ActivePattern("f" * 64, Pattern.read({"command": ["true"], **pattern}))
    return planner.plan({"pattern": "test", **request}, sender, active)


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ({"pattern": None}, '"pattern" or "command"'),
        ({"pattern": 7}, '"pattern" must be text'),
        ({"prompt": ["x"]}, '"prompt" must be text'),
        ({"manual": "yes"}, '"manual" must be true or false'),
        ({"checkout": True}, '"checkout" must name'),
        ({"limits": 5}, '"limits" must be an object'),
        ({"limits": {"seconds": "5"}}, '"limits.seconds" must be a whole number'),
        ({"limits": {"seconds": 0}}, '"limits.seconds" should be greater'),
        ({"limits": {"second": 5}}, 'unknown key "second" (did you mean "seconds"?)'),
        ({"limits": {"no_password": True, "own_thread": True}}, '"no_password" and "own_thread"'),
        ({"limits": {"no_password": True, "branch": "ocx/a"}}, '"no_password" and "branch"'),
        ({"limits": {"branch": "trunk"}}, '"limits.branch" must begin with "ocx/"'),
        ({"pattern": None, "command": "make test"}, '"command" must be a list'),
        ({"env": {"A=B": "c"}}, '"env.A=B" is not a variable'),
        ({"env": {"OCX_RUN": "c"}}, "reserved"),
        ({"asker": "dev"}, 'Only OCX may set "asker"'),
    ],
)
def test_a_bad_field_is_named(request_, named):
    with pytest.raises(Refusal) as refusal:
        plan(request_, ADMIN)
    assert named in str(refusal.value)


@pytest.mark.parametrize("command", [[], [""], ["  "]])
def test_an_empty_command_is_refused(command):
    with pytest.raises(Refusal, match='"command" is empty'):
        planner.plan({"command": command}, ADMIN, None)


@pytest.mark.parametrize("fields", [{"pattern": None, "command": ["id"]}, {"env": {"A": "b"}}, {"user": "agent-a"}])
def test_some_fields_are_an_admins(fields):
    with pytest.raises(Refusal, match="Only an admin's request"):
        plan(fields)


@pytest.mark.parametrize(
    "looser", [{"seconds": 61}, {"memory_mb": 4096}, {"cpus": 2}, {"own_thread": False}, {"network": ["a"]}]
)
def test_only_an_admin_loosens_a_limit(looser):
    with pytest.raises(Refusal, match="looser"):
        plan({"limits": looser}, limits={"seconds": 60, "cpus": 1, "own_thread": True})


def test_a_request_is_laid_over_its_pattern():
    pattern = {"limits": {"seconds": 60, "disk_mb": 5}, "env": {"A": "1", "B": "1"}, "manual": True, "checkout": "a"}
    tight = plan({"limits": {"seconds": 5, "cpus": 1}, "manual": False, "checkout": False, "new": 1}, **pattern)
    assert tight.limits.seconds == 5
    assert tight.limits.disk_mb == 5
    assert tight.manual is True
    assert tight.checkout is False
    loose = plan({"pattern": " Run/TEST ", "limits": {"seconds": 99}, "env": {"B": "2"}}, ADMIN, **pattern)
    assert loose.pattern == "test"
    assert loose.limits.seconds == 99
    assert loose.env == {"A": "1", "B": "2"}


@pytest.mark.parametrize(
    ("ask", "allowed"),
    [
        (["developers"], ["admin", "dev"]),
        ([" Admins "], ["admin"]),
        (["member"], ["member"]),
        (["MEMBER", "anonymous"], []),
        (["anyone"], ["admin", "dev", "member", "admins"]),
    ],
)
def test_only_those_whom_ask_names_may_ask(ask, allowed):
    active = ActivePattern("", Pattern.read({"command": ["true"], "ask": ask}))
    senders = [ADMIN, DEV, MEMBER, Sender("admins", Role.MEMBER), Sender("anonymous", Role.STRANGER)]
    assert [each.login for each in senders if planner.may_ask(each, active)] == allowed


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("Only prose.", "no json block"),
        (block("node"), '"kind" must be "pattern"'),
        (block("pattern"), 'needs "command"'),
        (block("pattern", command=["x"], limit={}), 'unknown key "limit" (did you mean "limits"?)'),
        (block("pattern", command=["x"], files={"../x": ""}), "relative path"),
        (block("pattern", command=["x"]).replace("]", ",]"), "at line 2, it has a trailing comma"),
    ],
)
def test_a_broken_page_names_its_error(text, fault):
    with pytest.raises(Invalid) as invalid:
        Pattern.from_text(text)
    assert fault in str(invalid.value)


@pytest.mark.parametrize(
    ("node", "offers"),
    [({}, False), ({"labels": ["gpu", "big"]}, True), ({"labels": ["gpu"], "patterns": ["other"]}, False)],
)
def test_a_node_takes_only_runs_that_fit_its_page(node, offers):
    assert planner.offers("a", Node.read(node), plan({}, labels=["GPU"])) == offers
    assert not planner.offers("a", Node.read(node), plan({"node": "b"}))


@pytest.mark.parametrize(("typed", "name"), [("run/run/a", "a"), ("run/ run/ a", "a"), ("run/run/", "run/")])
def test_a_name_reads_the_same_however_often_its_prefix_was_typed(typed, name):
    assert [planner.pattern_named({"pattern": each}) for each in (typed, name)] == [name, name]
