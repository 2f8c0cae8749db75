"""A run lasts only as long as the rights of the person behind it."""

import pytest

from core.accounts import people
from nodes import wire
from ocxlib.fossil import administration, checkins
from ocxlib.protocol.messages import Ended
from runs import human_runs, trials
from runs.models import Trial
from tests.support import block
from tests.support.server import mirror


def pass_on(repo):
    repo.sql("UPDATE user SET login = 'former' WHERE login = 'dev'")
    administration.set_user(repo.repository, "dev", "4ijknrw", "a newcomer's")


ENDINGS = {
    "was deleted": lambda repo: repo.sql("DELETE FROM user WHERE login = 'dev'"),
    "has no capability": lambda repo: repo.grant("dev", ""),
    "has no password": lambda repo: repo.sql("UPDATE user SET pw = '' WHERE login = 'dev'"),
    "has expired": lambda repo: repo.sql("UPDATE user SET info = 'expires 2025-01-31' WHERE login = 'dev'"),
    "may no longer ask": lambda repo: repo.grant("dev", "4o"),
    "another person": pass_on,
}
each_ending = pytest.mark.parametrize("cause", ENDINGS)


@pytest.fixture(autouse=True)
def agent(repo, server):
    repo.commit({"a": "a\n"})
    repo.pattern("agent", command=["true"], user="agent-a", mention=True)
    server.sync()


def asked_by_ocx(repo, server):
    server.keep()
    return next(each.hash for each in reversed(repo.said()) if (each.sender, each.fields.get("kind")) == ("ocx", "run"))


@each_ending
def test_a_waiting_run_is_refused_at_its_claim(repo, server, cause):
    run = repo.ask(pattern="agent")
    server.sync()
    ENDINGS[cause](repo)
    assert server.node.claim() is None
    assert cause in server.refusal(run)
    before = mirror()["Run"]
    server.lose_database()
    assert mirror()["Run"] == before


@pytest.mark.parametrize("cause", ["has expired", "may no longer ask", "another person"])
@pytest.mark.parametrize("way", ["mention", "check-in", "stage"])
def test_a_run_that_ocx_asked_for_on_their_behalf_is_refused(repo, server, way, cause):
    repo.pattern("test", command=["true"], on=["work"])
    repo.app("site", build="test")
    server.sync()
    match way:
        case "mention":
            repo.post("@agent please")
        case "check-in":
            repo.commit({"a": "b\n"}, branch="work")
        case "stage":
            repo.stage("site")
    run = asked_by_ocx(repo, server)
    ENDINGS[cause](repo)
    assert server.node.claim() is None
    assert cause in server.refusal(run)


def test_a_check_in_starts_a_pattern_that_its_sender_may_not_ask_for(repo, server):
    repo.pattern("test", command=["true"], on=["work"], ask=["admins"])
    server.sync()
    repo.commit({"a": "b\n"}, branch="work")
    assert server.run(server.carry_out()).outcome == "succeeded"


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_run_of_an_agents_check_in_follows_the_agents_person(repo, server, is_gone):
    repo.pattern("test", command=["true"], on=["ocx/*"], ask=["agent-a"])
    repo.ask(pattern="agent")
    lease_id = server.begin()
    server.node.push(lease_id, {"a": b"b"})
    server.node.finish(lease_id)
    run = asked_by_ocx(repo, server)
    if is_gone:
        pass_on(repo)
    server.node.claim()
    assert server.run(run).outcome == ("refused" if is_gone else "")


def test_a_demoted_admins_own_command_is_refused(repo, server):
    repo.grant("dev", "a")
    run = repo.ask(command=["true"])
    server.sync()
    repo.grant("dev", "4i")
    assert server.node.claim() is None
    assert "may no longer ask" in server.refusal(run)


def test_a_claimed_run_is_refused_at_its_start(repo, server):
    run = repo.ask(pattern="agent")
    server.sync()
    lease_id = server.node.claim().lease_id
    ENDINGS["was deleted"](repo)
    assert server.node.call("start", lease_id).status_code == 410
    assert "was deleted" in server.refusal(run)


@pytest.mark.parametrize("cause", ["has expired", "may no longer ask"])
def test_a_manual_run_is_refused_without_waiting_for_its_start(repo, server, cause):
    run = repo.ask(pattern="agent", manual=True)
    server.sync()
    ENDINGS[cause](repo)
    server.sweep()
    assert cause in server.refusal(run)


def test_a_start_ends_with_the_person_who_gave_it(repo, server):
    run = repo.ask("dev2", pattern="agent", manual=True)
    repo.tell("start", run)
    server.sync()
    ENDINGS["was deleted"](repo)
    assert server.node.claim() is None
    assert "dev was deleted" in server.refusal(run)


@each_ending
def test_a_running_agent_is_stopped_and_writes_nothing_more(repo, server, cause):
    run = repo.ask(pattern="agent")
    lease_id = server.begin()
    ENDINGS[cause](repo)
    push = wire.Push(lease_id=lease_id, comment="A change", files={"a": wire.Change(content=b"b", mode="")})
    assert server.node.tool(lease_id, "post", text="Still here")[0] == 403
    assert cause in server.node.call("push", push).text
    assert cause in server.node.call("log", wire.Output(lease_id=lease_id, offset=0, data=b"")).json()["stop"]
    ended = Ended(run=run, outcome="succeeded")
    result = wire.Result(lease_id=lease_id, ended=ended, log=b"", files={}, push=push, answer="Still here")
    assert server.node.call("finish", result).status_code == 200
    assert server.run(run).outcome == "stopped"
    assert not checkins.tip(repo.repository, f"ocx/{run[:10]}")
    assert not [each for each in repo.said() if "Still here" in each.text]


def test_removing_its_pattern_stops_no_run(repo, server):
    repo.pattern("open", command=["true"], ask=["anyone"])
    run = repo.ask("member", pattern="open")
    lease_id = server.begin()
    repo.wiki("run/open", "")
    server.sync()
    server.node.finish(lease_id)
    assert server.run(run).outcome == "succeeded"


def test_a_persons_run_and_its_trial_end_with_the_one_who_took_it(repo, server):
    repo.pattern("by hand", person=True)
    repo.pattern("test", command=["true"])
    run, dev = server.run(repo.ask("dev2", pattern="by hand")), people.actor(server.project, "dev")
    human_runs.take(dev, run)
    trials.ask(dev, run, "test")
    ENDINGS["has expired"](repo)
    assert server.node.claim() is None
    assert "has expired" in Trial.objects.get().note
    server.sweep()
    assert server.run(run.hash).outcome == "stopped"


@pytest.mark.parametrize("cause", ["may no longer ask", "another person"])
def test_the_attempts_of_their_comparison_are_refused(repo, server, cause):
    repo.pattern("test", command=["true"])
    repo.wiki("task/fix", "Fix it.\n\n" + block("task", check="test"))
    repo.post(block("compare", task="fix", patterns=["agent"]))
    run = asked_by_ocx(repo, server)
    ENDINGS[cause](repo)
    assert server.node.claim() is None
    assert cause in server.refusal(run)
