"""An agent's steps on its run's page, replies that continue it, and the checks that it may try."""

import json

import pytest

from nodes import wire
from ocxlib.protocol import agent_steps
from ocxlib.protocol.messages import Ended
from runs.models import Run
from tests.support import as_read
from tests.support.server import finished, mirror

RULES = [
    {"said": "say"},
    {"said": "piece", "joins": True},
    {
        "each": "calls",
        "tool": "each.name",
        "id": "each.id",
        "input": "each.input",
        "old": "each.old",
        "new": "each.new",
    },
    {"where": {"type": "result"}, "id": "id", "result": "output", "failed": {"bad": True}},
]


@pytest.fixture
def watch(server, begin):
    """Prints lines, and returns the steps on the page."""
    lease_id, browser, sent = begin(answer={"steps": RULES}), server.browser("dev"), bytearray()

    def watch(*lines):
        data = b"".join(each if isinstance(each, bytes) else json.dumps(each).encode() + b"\n" for each in lines)
        server.node.call("log", wire.Output(lease_id=lease_id, offset=len(sent), data=data))
        sent.extend(data)
        page = browser.get(f"/projects/demo/runs/{lease_id.run}/").text
        assert '<details id="raw-log">' in page
        return page.partition("Raw log</a>")[2].partition("</section>")[0]

    return watch


def test_steps_show_as_they_arrive(watch):
    assert as_read(watch()).strip() == "It has taken no step yet."
    calls = [{"name": "shell", "id": 1, "input": "ls"}, {"name": "trial", "id": 2, "input": {"pattern": "ci"}}]
    shown = as_read(
        watch(b"A warning\n", {"piece": "I will "}, {"piece": "**look**."}, {"calls": calls}, b'{"type": "res')
    )
    assert "I will look. shell ls running There is no result yet. trial pattern: ci running" in shown.replace(" .", ".")
    assert "Printed A warning" in shown
    assert "type" not in shown
    output = json.dumps({"ok": False, "note": None, "text": "1 failed"})
    shown = as_read(watch(b'ult", "id": 2, "output": %s}\n' % json.dumps(output).encode()))
    assert "shell ls running There is no result yet. trial pattern: ci failed ok: false text: 1 failed" in shown
    edit = {"name": "edit", "input": "a.py", "old": "same\nold", "new": "same\nnew"}
    shown = as_read(watch({"type": "result", "id": 1, "output": [{"text": "a.py"}], "bad": True}, {"calls": [edit]}))
    assert "shell ls failed a.py" in shown
    assert "edit a.py same - old + new" in shown


def test_whatever_a_program_prints_stays_text(watch):
    tag = "<img src=x>"
    odd = [b"{broken\n", b"\xff\0\x1b[31m\n", b'{"say": ' + b"[" * 100_000 + b"\n", b'{"say": "\\ud800"}\n', b"{}\n"]
    odd += [{"calls": 7}, {"calls": [None, 1]}, {"say": {"a": 1}}, {"type": "result", "id": "none"}]
    call = dict.fromkeys(("name", "id", "input", "old"), tag) | {"new": "\ud800"}
    html = watch(
        *odd, tag.encode() + b"\n", {"say": tag}, {"calls": [call]}, {"type": "result", "id": tag, "output": tag}
    )
    assert "<img" not in html
    assert "&lt;img" in html


def test_a_long_stream_says_what_is_left_out(watch):
    shown = as_read(watch({"say": "The first"}, *[{"say": "More"}] * agent_steps.MOST_STEPS, {"say": "x" * 7000}))
    assert "The first" not in shown
    assert "The earlier steps are only in the raw log" in shown
    assert "1,000 characters are only in the raw log" in shown


@pytest.fixture
def answered(repo, server, begin):
    """An agent's run that has ended with a check-in."""
    lease_id = begin(mention=True, ask=["developers"])
    finished(server, lease_id, {"new": b"x"})
    return server.run(lease_id.run)


def test_a_plain_reply_to_the_answer_continues_the_agent_once(repo, server, answered):
    reply = repo.post("Now add a test", to=answered.ended_hash, root=answered.thread)
    repo.post("Now add two tests", to=answered.ended_hash, root=answered.thread, previous=reply)
    server.sync()
    later = Run.objects.get(pattern="agent", state="waiting")
    assert (later.prompt, later.asker, later.cause) == ("Now add a test", "dev", reply)
    assert later.planned.checkout == later.planned.limits.branch == f"ocx/{answered.hash[:10]}"
    before, said = mirror(), len(repo.said())
    server.lose_database()
    assert (mirror(), len(repo.said())) == (before, said)


def test_other_replies_are_only_posts(repo, server, answered):
    before = len(repo.said())
    repo.post("On the request", to=answered.hash)
    repo.post("On the start", to=answered.started_hash, root=answered.thread)
    repo.post("@dev2 What do you think?", to=answered.ended_hash, root=answered.thread)
    repo.pattern("open", command=["true"], ask=["anyone"])
    repo.post("I may not ask", "member", to=answered.ended_hash, root=answered.thread)
    repo.pattern("agent", command=["true"], user="agent-a")
    repo.post("It takes no mentions now", to=answered.ended_hash, root=answered.thread)
    server.sync()
    assert len(repo.said()) == before + 5


def test_the_reply_box_continues_the_agent_or_only_posts(server, answered):
    dev, page = server.browser("dev"), answered.get_absolute_url()
    assert "data-may-answer" in dev.get(page).text
    assert "data-may-answer" not in server.browser("member").get(page).text
    assert dev.post(f"{page}reply/", {"text": "A remark"}).url == page
    going_on = dev.post(f"{page}reply/", {"text": "More", "to_agent": ""}).url
    later = Run.objects.get(pattern="agent", state="waiting")
    assert (later.get_absolute_url(), later.planned.checkout) == (going_on, f"ocx/{answered.hash[:10]}")


def test_only_the_projects_checks_keep_their_named_hosts_in_an_agents_trial(repo, server, begin):
    limits = {"network": ["packages.example.org", "*"]}
    repo.pattern("a-release", command=["true"], on=["release"], secrets=["KEY"], limits=limits)
    repo.pattern("by-hand", command=["true"], limits=limits)
    lease_id = begin(toolchain_of="*")
    repo.pattern("ci", command=["true"], on=["trunk"], limits=limits)
    server.sync()
    networks = {
        name: server.node.tool(lease_id, "read_plan", pattern=name)[1]["plan"]["limits"]["network"]
        for name in ("a-release", "by-hand", "ci")
    }
    assert networks == {"a-release": [], "by-hand": [], "ci": ["packages.example.org"]}


def test_a_reply_continues_the_run_that_it_answers_and_not_the_threads_last(repo, server, answered):
    repo.ask(pattern="agent", to=answered.hash)
    finished(server, server.begin(), {"other": b"y"})
    repo.post("Fix yours", to=answered.ended_hash, root=answered.thread)
    server.sync()
    assert Run.objects.get(state="waiting").planned.checkout == f"ocx/{answered.hash[:10]}"


@pytest.mark.parametrize("was_heard", [False, True])
def test_a_mention_that_a_session_never_got_starts_the_next_on_its_branch(repo, server, was_heard):
    repo.commit({"a": "1\n"})
    repo.pattern("chat", command=["true"], user="agent-a", mention=True, session=True)
    thread = repo.post("@chat Hello")
    server.sync()
    told = server.node.claim()
    server.node.call("start", told.lease_id)
    server.node.push(told.lease_id, {"b": b"2"})
    for text, sender in (("Only a remark", "dev"), ("@chat Me too", "member"), ("@chat Again", "dev")):
        repo.post(text, sender, to=thread)
    server.sync()
    fetched = server.node.call("log", wire.Output(lease_id=told.lease_id, offset=0, data=b"", after=told.turn))
    heard = fetched.json()["turn"] if was_heard else told.turn
    ended = Ended(run=told.lease_id.run, outcome="succeeded")
    server.node.call("finish", wire.Result(lease_id=told.lease_id, ended=ended, heard=heard))
    waiting = [(run.prompt, run.planned.checkout) for run in Run.objects.filter(state="waiting")]
    assert waiting == [("Again", f"ocx/{told.lease_id.run[:10]}")] * (not was_heard)
