"""Runs that a check-in or a mention starts."""

import pytest

from ocxlib.fossil import checkins
from patterns import library
from patterns.models import Pattern
from runs import badges, stdin
from runs.models import Run
from tests.support import block
from tests.support.server import mirror


def causes(server):
    server.sync()
    return list(Run.objects.order_by("position").values_list("cause", flat=True))


def test_a_branchs_new_tip_starts_one_run_and_shows_in_the_timeline(each_fossil, repo, server, client):
    repo.commit({"a": "before the pattern"})
    repo.pattern("test", command=["true"], on=["trunk", "fix-*"], ask=["admins"])
    assert causes(server) == []
    tips = [
        [repo.commit({"a": str(number)}, sender="dev2") for number in range(8)][-1],
        repo.commit({"a": "b"}, branch="Fix-1"),
    ]
    repo.commit({"a": "c"}, branch="other")
    assert causes(server) == tips
    runs = Run.objects.order_by("position")
    assert [run.asker for run in runs] == ["dev2", "dev"]
    assert len({run.thread for run in runs}) == 1
    badge = badges.url("demo", "test")
    assert ">no run<" in client.get(badge).text
    server.carry_out(), server.carry_out(outcome="failed")
    assert "sym-test-succeeded" in checkins.tags(repo.repository, tips[0])
    assert "test-failed" in repo.fossil("timeline", "-t", "ci", "-R", repo.path, "-W", "0").decode()
    assert ">succeeded<" in client.get(badge).text
    assert ">failed<" in client.get(f"{badge}&branch=Fix-1").text
    assert client.get(badge[:-1]).status_code == 404
    before = mirror()
    server.lose_database()
    assert mirror() == before


def test_check_ins_wait_for_the_rest_of_their_push(repo, server):
    repo.pattern("test", command=["true"], on=["*"])
    server.sync()
    repo.commit({"a": "the first round trip"})
    repo.sql("INSERT INTO blob(rcvid, size, uuid) VALUES (0, -1, ?)", "a" * 64)
    repo.sql("INSERT INTO phantom SELECT max(rid) FROM blob")
    assert causes(server) == []
    tip = repo.commit({"a": "the second"})
    repo.sql("DELETE FROM phantom WHERE rid IN (SELECT rid FROM blob WHERE uuid = ?)", "a" * 64)
    assert causes(server) == [tip]


@pytest.mark.parametrize(("ask", "runs"), [(["developers"], 1), (["agent-a"], 4)])
def test_an_agents_check_ins_cannot_start_it_for_ever(repo, server, ask, runs):
    repo.pattern("agent", command=["true"], on=["*"], user="agent-a", ask=ask)
    repo.commit({"a": "b"})
    server.sync()
    while Run.objects.filter(state="waiting").exists():
        lease_id = server.begin()
        server.node.push(lease_id, {"a": lease_id.run.encode()})
        server.node.finish(lease_id)
    assert [run.outcome for run in Run.objects.order_by("position")] == ["succeeded"] * min(runs, 3) + ["refused"] * (
        runs > 3
    )


def test_a_mention_from_someone_who_may_ask_starts_one_run(repo, server):
    repo.pattern("fix-it", command=["true"], mention=True)
    repo.pattern("quiet", command=["true"])
    plain = repo.post("Nothing")
    for text in ("Ask @fix-it", "> @fix-it", "@fix-it-now", "@quiet", "@fix-it@example.org"):
        repo.post(text)
    repo.post("@fix-it please", "member")
    repo.post("@fix-it please", previous=plain, root=plain)
    wanted = [repo.post("\ufeff @Fix-It: the\r\nbug"), repo.ticket("dev2", icomment="@fix-it.")[1]]
    assert causes(server) == wanted
    assert [(run.asker, run.prompt, run.on_ticket) for run in Run.objects.order_by("position")] == [
        ("dev", "the\nbug", False),
        ("dev2", "", True),
    ]
    repo.post("@fix-it\n\n" + block("run", pattern="quiet"))
    assert causes(server) == [*wanted, ""]
    repo.grant("member", "4i")
    server.lose_database()
    assert causes(server) == [*wanted, ""]


def test_a_session_that_listens_gets_the_mention_instead(repo, server):
    repo.pattern("chat", command=["true"], mention=True, session=True)
    thread = repo.post("@chat hello")
    server.begin()
    repo.post("@chat again", to=thread)
    assert causes(server) == [thread]


def test_every_ready_pattern_installs_and_replaces_nothing(repo, server):
    admin = server.browser("admin")
    repo.pattern("test", command=["mine"])
    statuses = {
        name: admin.post("/projects/demo/install-pattern/", {"name": name}).status_code for name in library.texts()
    }
    assert statuses == dict.fromkeys(["ask", "claude", "codex", "gemini", "local-model", "person"], 302) | {"test": 400}
    assert [each.fault for each in Pattern.objects.all()] == [""] * 7
    assert Pattern.schema.from_text(library.texts()["test"]).on


def test_mentions_that_arrive_together_are_one_session_and_none_is_lost(repo, server):
    repo.pattern("chat", command=["true"], mention=True, session=True, stdin={"form": "text", "template": "{prompt}"})
    thread = repo.post("@chat one")
    repo.post("@chat two", to=thread)
    assert causes(server) == [thread]
    told = server.node.claim()
    assert told.stdin == "one\n"
    assert stdin.later(Run.objects.get(), told.turn)[0] == "@chat two\n"


def test_running_a_check_again_corrects_its_tag_and_badge(repo, server, client):
    repo.pattern("test", command=["true"], on=["trunk"])
    tip = repo.commit({"a": "b"})
    server.browser("dev").post(f"/projects/demo/runs/{server.carry_out(outcome='failed')}/again/")
    server.carry_out()
    assert [name for name in checkins.tags(repo.repository, tip) if "test" in name] == ["sym-test-succeeded"]
    assert ">succeeded<" in client.get(badges.url("demo", "test")).text


def test_the_badge_counts_a_run_that_a_person_asked_for_on_the_newest_check_in(repo, server, client):
    def badge_after(outcome, **request):
        repo.ask(pattern="test", **request)
        server.carry_out(outcome=outcome)
        return client.get(badges.url("demo", "test")).text

    old = repo.commit({"a": "before the pattern"})
    repo.pattern("test", command=["true"], on=["trunk"])
    assert ">failed<" in badge_after("failed")
    repo.commit({"a": "b"}, tags=[("+", "sym-v1", "*")])
    server.carry_out(outcome="failed")
    assert ">succeeded<" in badge_after("succeeded", checkout="trunk")
    for request in ({"checkout": old}, {"checkout": "v1"}, {"limits": {"seconds": 1}}):
        assert ">succeeded<" in badge_after("failed", **request)
    assert ">failed<" in badge_after("failed", checkout=None)


def test_a_mention_of_a_broken_pattern_is_told_its_fault(repo, server):
    repo.pattern("helper", command=["true"], mention=True, user="helper")
    post = repo.post("@helper hi")
    server.sync()
    assert "must be a run user" in server.refusal(Run.objects.get(cause=post).hash)
