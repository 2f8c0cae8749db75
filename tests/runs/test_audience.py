"""A run's words reach no one who may not read what the run was given."""

import json
import re

import pytest

from changes import services as changes
from core.accounts import people
from nodes import registry, wire
from ocxlib.errors import OcxError
from ocxlib.protocol.messages import Ended
from runs import stdin
from runs.models import Lease
from tests.support import block
from tests.support.server import mirror

SECRET = "The vault opens with marmot"


def answer(server, lease_id, text):
    result = wire.Result(
        lease_id=lease_id, ended=Ended(run=lease_id.run, outcome="succeeded"), log=text.encode(), answer=text
    )
    assert server.node.call("finish", result).status_code == 200


def link_in(post):
    return re.search(r"\]\(http://[^/]+(/\S+)\)", post.text)[1]


@pytest.fixture
def reader(repo, begin):
    """A run that has read a wiki page."""
    repo.wiki("SecretStore", SECRET)
    return begin


def test_an_answer_is_posted_where_every_reader_may_read_its_sources(repo, server, reader):
    server.node.tool(lease_id := reader(), "read_wiki", page="SecretStore")
    answer(server, lease_id, SECRET)
    assert f"> {SECRET}" in repo.said()[-1].text


@pytest.mark.parametrize("who", ["member", "nobody", "anonymous"])
def test_an_answer_from_the_wiki_is_a_link_where_a_reader_lacks_j(repo, server, reader, who):
    repo.grant("member", "2o" if who == "member" else "p")
    repo.grant(who, "2o")
    server.node.tool(lease_id := reader(), "read_wiki", page="SecretStore")
    server.node.tool(lease_id, "post", text=SECRET)
    server.node.tool(lease_id, "post", text=SECRET, title=SECRET)
    answer(server, lease_id, SECRET)
    assert not [each for each in repo.said() if "marmot" in f"{each.text} {each.artifact.title}"]
    before = mirror()
    server.lose_database()
    assert mirror() == before
    member, dev = server.browser("member"), server.browser("dev2")
    for post in repo.said()[-3:]:
        assert SECRET in dev.get(link_in(post)).text
        assert member.get(link_in(post)).status_code == 403
    assert "marmot" not in member.get(f"/projects/demo/runs/{lease_id.run}/").text
    assert "the wiki (j)" in server.api("member").error("log", 403, run=lease_id.run)


def test_a_live_log_is_closed_from_the_moment_of_the_read(repo, server, reader):
    repo.grant("member", "2o")
    lease_id, member = reader(), server.api("member")
    assert member.send("log", run=lease_id.run).status_code == 200
    server.node.tool(lease_id, "read_wiki", page="SecretStore")
    assert member.send("log", run=lease_id.run).status_code == 403
    Lease.objects.all().delete()
    server.sweep()
    assert member.send("log", run=lease_id.run).status_code == 403


def test_output_from_a_checkout_is_a_link_where_a_reader_may_not_read_code(repo, server):
    repo.grant("member", "2")
    repo.shell("true", checkout="trunk")
    run = server.carry_out(log=b"def secret():\n")
    assert "secret" not in repo.said()[-1].text
    assert link_in(repo.said()[-1]) == f"/projects/demo/runs/{run}/"
    repo.shell("true", checkout=False)
    server.carry_out(log=b"harmless\n")
    assert "harmless" in repo.said()[-1].text


def test_a_run_on_a_ticket_does_not_quote_it_to_the_forum(repo, server, begin):
    repo.grant("member", "4jo")
    repo.pattern("agent", command=["true"], user="agent-a", ask=["developers", "agent-a"])
    thread = repo.post("Open to all")
    repo.ticket(title=SECRET, icomment=block("run", pattern="agent"))
    lease_id = server.begin()
    server.node.tool(lease_id, "post", text=SECRET, thread=thread)
    assert SECRET not in repo.said()[-1].text
    assert server.node.tool(lease_id, "create", pattern="agent", prompt=SECRET, thread=thread)[0] == 403


def test_the_text_page_gives_no_other_artifact(repo, server, begin):
    page, lease_id = repo.wiki("SecretStore", SECRET), begin()
    assert server.browser("dev").get(f"/projects/demo/runs/{lease_id.run}/texts/{page}/").status_code == 404


def test_a_long_answer_links_to_all_of_it(repo, server, begin):
    answer(server, begin(), "word " * 3000 + "the end")
    assert "the end" in server.browser("dev").get(link_in(repo.said()[-1])).text


def test_attempts_are_hidden_from_runs_until_all_have_ended(repo, server):
    registry.configure("local", user="admin", slots=9)
    repo.pattern("test", command=["true"], manual=True)
    repo.pattern("agent", command=["true"], user="agent-a", ask=["developers", "agent-a"])
    repo.wiki("task/fix", "Fix it.\n\n" + block("task", check="test"))
    elsewhere, thread = repo.post("Another"), repo.post(block("compare", task="fix", patterns=["agent"], repeat=2))
    first, second, tool = server.begin(), server.begin(), server.node.tool
    made = server.node.push(first, {"answer": b"42"})
    tool(first, "post", text="It is 42")
    assert tool(first, "post", text="It is 42", thread=elsewhere)[0] == 403
    server.node.finish(first, log=b"It is 42")
    server.api("dev").call("create", pattern="agent", thread=thread)
    bystander = server.begin()
    assert "It is 42" not in stdin.first(server.run(bystander.run), None)[0]
    peeks = [
        ("read_thread", {"thread": thread}),
        ("read_file", {"path": "answer", "checkout": made["branch"]}),
        ("read_diff", {"checkout": first.run}),
        ("read_diff", {"against": made["checkin"]}),
        ("log", {"run": first.run}),
        ("status", {"run": first.run[:10]}),
        ("create", {"pattern": "agent", "checkout": made["checkin"]}),
    ]
    for lease_id in (second, bystander):
        assert [name for name, arguments in peeks if tool(lease_id, name, **arguments)[0] == 200] == []
        assert made["checkin"] not in json.dumps(tool(lease_id, "status"))
    own = server.node.push(second, {"answer": b"41"})
    assert tool(second, "read_file", path="answer", checkout=own["branch"])[1]["text"] == "41"
    server.node.finish(second)
    assert [name for name, arguments in peeks if tool(bystander, name, **arguments)[0] != 200] == []


def test_a_tasks_prompt_is_on_no_page_of_a_reader_without_j(repo, server):
    repo.grant("member", "2o")
    repo.pattern("test", command=["true"], manual=True)
    repo.pattern("agent", command=["true"], user="agent-a")
    repo.wiki("task/fix", f"{SECRET}\n\n" + block("task", check="test"))
    repo.post(block("compare", task="fix", patterns=["agent"]))
    answer(server, lease_id := server.begin(), SECRET)
    page, dev = f"/projects/demo/runs/{lease_id.run}/", server.browser("dev")
    assert dev.post(f"{page}again/").status_code == 403
    for url in (page, "/projects/demo/", "/projects/demo/runs/"):
        assert SECRET in dev.get(url).text
        assert SECRET not in server.browser("member").get(url).text
    assert not [each for each in repo.said() if SECRET in each.text]


def test_started_withholds_the_pattern_from_a_reader_without_j(repo, server, begin):
    repo.grant("member", "2o")
    lease_id = begin(command=["echo", "marmot"], limits={"network": ["marmot.example"], "branch": "marmot"})
    assert not [each for each in repo.said() if "marmot" in each.text]
    server.lose_database()
    assert server.node.push(lease_id, {"new": b"n"})["branch"] == "marmot"
    server.node.finish(lease_id)
    page, dev = f"/projects/demo/runs/{lease_id.run}/", server.browser("dev2")
    assert "echo marmot" in dev.get(page).text
    assert "echo marmot" not in server.browser("member").get(page).text
    assert dev.post(f"{page}again/").status_code == 302
    assert server.node.claim().plan.command == ["echo", "marmot"]


def test_started_names_the_command_where_every_reader_has_j(repo, server, begin):
    assert repo.reports(begin(command=["echo", "marmot"]).run)[0].fields["command"] == ["echo", "marmot"]


def test_ended_names_no_file_or_host_to_a_reader_without_o(repo, server, begin):
    repo.grant("member", "2j")
    server.node.push(lease_id := begin(), {"new": b"n"})
    named = {"left_out": {"marmot.c": "It is too large."}, "blocked": ["marmot.example"], "note": "No marmot.h."}
    server.node.finish(lease_id, "failed", exit=3, files={"marmot.txt": b"kept"}, **named)
    assert not [each for each in repo.said() if "marmot" in each.text]
    before = mirror()
    server.lose_database()
    assert mirror() == before
    page, dev = f"/projects/demo/runs/{lease_id.run}/", server.browser("dev2")
    assert set(re.findall(r"marmot\.\w+", dev.get(page).text)) == {
        "marmot.c",
        "marmot.example",
        "marmot.h",
        "marmot.txt",
    }
    assert dev.get(f"{page}files/0/").getvalue() == b"kept"
    assert server.api("dev2").call("status", run=lease_id.run)["run"]["note"] == "No marmot.h."
    assert server.api("dev2").get(f"/api/v1/runs/{lease_id.run}/").json()["note"] == "No marmot.h."
    assert "No marmot.h." in dev.get("/projects/demo/runs/").text
    assert "marmot" not in server.api("member").get("/api/v1/runs/").text
    assert "marmot" not in server.browser("member").get("/projects/demo/runs/").text
    assert "It exited with 3." in server.api("member").call("status", run=lease_id.run)["run"]["note"]
    assert "marmot" not in server.browser("member").get(page).text


@pytest.mark.parametrize("is_shunned", [False, True])
def test_a_result_stays_incomplete_when_the_names_are_withheld(repo, server, begin, is_shunned):
    repo.grant("member", "2j")
    made = server.node.push(lease_id := begin(), {"new": b"n"})
    server.node.finish(lease_id, left_out={"large": "It is too large."})
    withheld = server.run(lease_id.run).ended["withheld"]
    if is_shunned:
        repo.shun(withheld)
    with pytest.raises(OcxError, match="It is incomplete"):
        changes.merge(people.actor(server.project, "dev"), made["branch"], made["checkin"])


def test_a_refusal_does_not_quote_the_wiki_to_a_reader_without_j(repo, server):
    repo.grant("member", "2o")
    repo.pattern("marmot", command=["true"])
    assert "marmot" not in server.refusal(run := repo.ask("dev", pattern="marmon"))
    assert 'Did you mean "marmot"?' in server.api("dev").call("status", run=run)["run"]["note"]
