"""Which runs may write which cache."""

import pytest

from core.accounts import people
from nodes import registry
from ocxlib.fossil import artifacts
from ocxlib.protocol.caches import BRANCH, MAIN, NO_CHECKOUT
from runs import trials
from tests.support import block

CACHE = {"paths": ["deps"]}
TRUNK = f"{MAIN}trunk"


@pytest.fixture
def first(repo, server):
    repo.pattern("test", command=["true"], cache=CACHE, ask=["developers", "agent-a"])
    repo.pattern("agent", command=["true"], cache=CACHE, user="agent-a")
    registry.configure("local", user="admin", slots=9)
    return repo.commit({"a": "1", "ci.yml": "jobs: {one: {steps: [make], cache: {paths: [deps]}}}"})


def begun(server):
    server.sync()
    given = server.node.claim()
    assert server.node.call("start", given.lease_id).status_code == 200
    return given


def access(server, **request):
    if request:
        server.repo.ask(**{"pattern": "test"} | request)
    server.node.finish((given := begun(server)).lease_id)
    return given.plan.cache_access.scopes, given.plan.cache_access.writes


def test_only_the_tip_of_the_main_branch_writes_its_cache(repo, server, first):
    assert access(server, checkout="trunk") == ([TRUNK], True)
    other = repo.commit({"a": "evil"}, branch="feature")
    repo.commit({"a": "evil"}, branch="Trunk")
    repo.commit({"a": "2"})
    assert access(server, checkout=first) == ([TRUNK], False)
    assert access(server, checkout="Trunk") == ([f"{BRANCH}Trunk", TRUNK], True)
    assert access(server, checkout=False) == ([NO_CHECKOUT, TRUNK], True)
    relabel = (artifacts.Tag("*", "branch", other, "trunk"), artifacts.Tag("*", "sym-trunk", other))
    repo.push("dev", artifacts.Control(date=artifacts.next_date(), user="dev", tags=relabel))
    assert access(server, checkout=other) == ([TRUNK], False)
    repo.tag(repo.commit({"a": "evil too"}, branch="tagged"), "trunk")
    assert access(server, checkout="trunk") == ([f"{BRANCH}tagged", TRUNK], True)


def test_agents_their_check_ins_and_trials_only_read(repo, server, first):
    repo.ask(pattern="agent")
    agent = begun(server)
    assert not agent.plan.cache_access.writes
    assert server.node.tool(agent.lease_id, "create", pattern="test", checkout="trunk")[0] == 200
    assert access(server) == ([TRUNK], False)
    pushed = server.node.push(agent.lease_id, {"a": b"2"})
    assert access(server, checkout=pushed["checkin"]) == ([BRANCH + pushed["branch"], TRUNK], False)
    tried = trials.plan_for(people.actor(server.project, "dev"), "test", "dev").cache_access
    assert (tried.scopes, tried.writes) == ([TRUNK], False)


@pytest.mark.parametrize("check", ["test", "ci"])
def test_a_tasks_checks_only_read(repo, server, first, check):
    repo.pattern("ci", pipeline="ci.yml")
    assert access(server, pattern=check) == ([TRUNK], True)
    repo.pattern("person", person=True)
    repo.wiki("task/fix", "Fix a.\n\n" + block("task", check=check))
    server.sync()
    dev = server.api("dev")
    dev.call("compare", task="fix", patterns="person")
    assert access(server) == ([TRUNK], False)
    dev.call("hand_in", run=dev.call("take")["run"]["id"], checkin=repo.commit({"a": "2"}, branch="mine"))
    assert access(server) == ([f"{BRANCH}mine", TRUNK], False)


def test_a_pipeline_with_a_limit_on_tokens_is_tried_without_it(repo, server):
    repo.pattern("ci", pipeline="ci.yml", apis={"URL": {"url": "https://api.test"}}, limits={"tokens": 5, "seconds": 7})
    server.sync()
    tried = trials.plan_for(people.actor(server.project, "dev"), "ci", "dev")
    assert tried.limits.fields() == tried.pattern_limits.fields() == {"seconds": 7}
