"""What a run is handed decides who may read its words."""

import re
import shutil
from dataclasses import replace

import pytest

from core.accounts import people
from knowledge import tools
from nodes import wire
from ocxlib import paths
from ocxlib.errors import NotFound
from ocxlib.fossil import artifacts, cards
from ocxlib.protocol.messages import Ended
from runs.models import Run
from tests.support import block


class Agent:
    def __init__(self, server, **pattern):
        server.repo.pattern("agent", command=["true"], user="agent-x", memory="write", **{"checkout": False} | pattern)
        server.repo.ask(pattern="agent", prompt="Look around")
        self.server, self.lease_id = server, server.begin()

    def call(self, tool, **arguments):
        status, answer = self.server.node.tool(self.lease_id, tool, **arguments)
        assert status == 200, answer
        return answer

    @property
    def needs(self):
        return "".join(sorted(Run.objects.get(hash=self.lease_id.run).tool_needs))

    def finish(self, note):
        self.server.node.finish(self.lease_id, note=note)
        self.server.sync()


def remembered(api, query, **context):
    return [item["text"] for item in api.call("brain_search", query=query, context=context)["items"]]


def attach(repo, target, filename):
    content = filename.encode()
    card = {"filename": filename, "target": target, "content": cards.name_of(content)}
    return repo.push("dev", content, artifacts.Attachment(date=artifacts.next_date(), user="dev", **card))


def test_a_run_is_noted_as_reading_only_what_a_tool_returned(server):
    page = server.repo.wiki("Notes", "An otter")
    server.repo.commit({"a.md": "A heron"})
    server.repo.ticket(title="A beaver")
    agent = Agent(server)
    agent.call("search", query="walrus")
    agent.call("search", query="otter walrus seal", matched=0.5)
    assert agent.needs == ""
    agent.call("search", query="heron")
    assert agent.needs == "o"
    agent.call("read_source", id=page)
    assert agent.needs == "jo"


def test_a_run_finds_code_and_other_runs_and_is_noted_for_a_count_too(server):
    server.repo.pattern("test", command=["true"], manual=True)
    _, other = server.repo.ticket(title="A fault", icomment=block("run", pattern="test", prompt="Hide the marmot"))
    server.repo.commit({"a.py": "def feed_heron(): ..."})
    agent = Agent(server)
    assert agent.call("search", query="look around")["records"] == []
    assert agent.call("search", query="heron marmot", kind="wiki")["counts"] == {}
    assert agent.needs == ""
    assert agent.call("search", query="heron", offset=5)["total"] == 1
    assert agent.needs == "o"
    assert [each["id"] for each in agent.call("search", query="marmot")["records"]] == [other]
    assert agent.needs == "or"


def test_an_attachment_is_noted_by_what_it_is_attached_to(server):
    server.repo.wiki("Notes", "An otter")
    attach(server.repo, server.repo.ticket(title="A beaver")[0], "dam.txt")
    on_page = attach(server.repo, "Notes", "holt.txt")
    agent = Agent(server)
    assert agent.call("read_attachment", named_in="Is version 1.2 out?")["found"] == []
    assert agent.needs == ""
    agent.call("read_attachment", named_in="What is in DAM.txt?")
    assert agent.needs == "r"
    agent.call("read_attachment", attachment=on_page)
    assert agent.needs == "jr"


def test_what_a_run_leaves_in_the_memory_needs_all_that_it_had_read(server):
    server.repo.ticket(title="The vault code is rosebud")
    agent = Agent(server)
    agent.call("search", query="vault")
    item = agent.call("brain_ingest", text="It is rosebud", visibility="public")["id"]
    agent.finish("I found rosebud.")
    server.repo.grant("member", "2jo")
    assert len(remembered(server.api("dev"), "rosebud", task=agent.lease_id.run)) == 2
    assert remembered(server.api("member"), "rosebud", task=agent.lease_id.run) == []
    assert (
        server.api("dev").call("brain_get", item=item, context={"task": agent.lease_id.run})["visibility"] == "public"
    )


def test_a_public_item_is_encrypted_if_readers_of_files_lack_what_its_run_read(server):
    server.repo.ticket(title="The vault code is rosebud")
    server.repo.grant("member", "2jo")
    agent = Agent(server)
    agent.call("search", query="vault")
    item = agent.call("brain_ingest", text="It is rosebud", visibility="public")["id"]
    assert b"rosebud" not in server.repo.repository.read(item)


def test_a_run_cannot_make_an_encrypted_item_public(server):
    server.sync()
    server.api("dev", local=True, memory_write=True).call("brain_ingest", text="The vault code is rosebud")
    agent = Agent(server, hosted=False)
    agent.call("brain_search", query="vault")
    assert agent.needs == "o"
    status, said = server.node.tool(agent.lease_id, "brain_ingest", text="It is rosebud", visibility="public")
    assert status == 403
    assert "Record it as internal" in said
    agent.finish("I found rosebud.")
    server.lose_database()
    shutil.rmtree(paths.inside("index"))
    assert remembered(server.api("dev"), "rosebud") == []
    assert len(remembered(server.api("dev", local=True), "rosebud")) == 2


@pytest.fixture
def local_reader(server):
    """A local run that has read an encrypted item."""
    server.repo.commit({"a": "a\n"})
    server.sync()
    server.api("dev", local=True, memory_write=True).call("brain_ingest", text="The vault code is rosebud")
    agent = Agent(server, hosted=False, checkout="trunk", ask=["developers", "agent-x"])
    agent.call("brain_search", query="vault")
    return agent


def in_any_artifact(server, word):
    repository = server.repo.repository
    return any(word in repository.read(name) for (name,) in repository.query("SELECT uuid FROM blob WHERE size >= 0"))


def repeat_everywhere(server, agent, text):
    agent.call("post", text=text)
    ended = Ended(run=agent.lease_id.run, outcome="succeeded", note=text)
    result = wire.Result(
        lease_id=agent.lease_id, ended=ended, log=text.encode(), answer=text, files={text: text.encode()}
    )
    assert server.node.call("finish", result).status_code == 200


def test_what_a_run_says_after_reading_an_encrypted_item_is_encrypted(server, local_reader):
    assert server.node.tool(local_reader.lease_id, "create", pattern="agent", prompt="It is rosebud")[0] == 403
    repeat_everywhere(server, local_reader, "It is rosebud")
    assert not in_any_artifact(server, b"is rosebud")
    server.lose_database()
    page, dev = f"/projects/demo/runs/{local_reader.lease_id.run}/", server.browser("dev2")
    links = [re.search(r"\]\(http://[^/]+(/\S+)\)", post.text)[1] for post in server.repo.said()[-2:]]
    for url in (page, f"{page}log/", f"{page}files/0/", *links):
        assert b"It is rosebud" in dev.get(url).getvalue()


def test_no_hosted_model_gets_an_encrypted_item_from_a_runs_output(server, local_reader):
    repeat_everywhere(server, local_reader, "It is rosebud")
    run = local_reader.lease_id.run
    assert "--local" in server.api("dev").error("log", 403, run=run)
    assert "rosebud" not in server.api("dev").call("status", run=run)["run"]["note"]
    assert server.api("dev", local=True).call("log", run=run)["text"] == "It is rosebud"


def test_a_run_that_reads_encrypted_output_is_encrypted_too(server, local_reader):
    repeat_everywhere(server, local_reader, "It is rosebud")
    (second := Agent(server, hosted=False)).call("log", run=local_reader.lease_id.run)
    repeat_everywhere(server, second, "It is rosebud")
    assert not in_any_artifact(server, b"is rosebud")


def test_a_file_that_repeats_an_encrypted_item_is_not_checked_in(server, local_reader):
    files = {"notes": b"# The vault code is Rosebud.\n", "a": b"The vault has a code\n"}
    changes = {path: wire.Change(content=content, mode="") for path, content in files.items()}
    pushed = server.node.call("push", wire.Push(lease_id=local_reader.lease_id, comment="Use Rosebud", files=changes))
    assert list(pushed.json()["left_out"]) == ["notes"]
    assert in_any_artifact(server, b"The vault has a code")
    assert not in_any_artifact(server, b" Rosebud")
    assert not in_any_artifact(server, b"\\sRosebud")


def test_a_run_that_reads_only_its_own_item_answers_in_the_open(server):
    (agent := Agent(server)).call("brain_ingest", text="The vault code is rosebud")
    assert agent.call("brain_search", query="vault")["items"]
    repeat_everywhere(server, agent, "It is rosebud")
    assert "> It is rosebud" in server.repo.said()[-1].text


def test_an_item_that_only_claims_a_runs_session_is_not_that_runs_own(server):
    agent = Agent(server, hosted=False)
    writer = server.api("dev", local=True, memory_write=True)
    writer.call("brain_ingest", text="The vault code is rosebud", context={"session": agent.lease_id.run})
    assert agent.call("brain_search", query="vault")["items"]
    repeat_everywhere(server, agent, "It is rosebud")
    assert not in_any_artifact(server, b"is rosebud")


def test_what_a_run_says_after_reading_the_chat_is_encrypted(server):
    server.repo.grant("dev", "vi4C")
    (agent := Agent(server)).call("read_chat")
    repeat_everywhere(server, agent, "It is rosebud")
    assert not in_any_artifact(server, b"is rosebud")
    assert server.api("dev").call("log", run=agent.lease_id.run)["text"] == "It is rosebud"


def run_without(server, **hidden):
    scope = people.OnRun(
        id="a" * 64,
        principal="admin",
        topic=None,
        own_thread=False,
        depth=1,
        note_read=lambda capabilities: None,
        needs=frozenset(),
        is_attempt=False,
        hidden=people.Hidden(**hidden),
    )
    return replace(people.actor(server.project, "admin"), run=scope)


def test_a_hidden_thread_is_neither_searched_nor_read(server):
    hidden = server.repo.post("Otters are compared")
    reply = server.repo.post("The otter's answer is 42", to=hidden)
    shown = server.repo.post("An otter elsewhere")
    server.sync()
    person, actor = people.actor(server.project, "admin"), run_without(server, threads=frozenset([hidden]))
    for spread in (False, True):
        assert [hit.id for hit in tools.search(actor, "otter", spread=spread).results] == [shown]
    with pytest.raises(NotFound):
        tools.read_source(actor, reply)
    assert "42" in tools.read_source(person, reply).text


def test_a_solution_that_renames_reverts_or_adds_a_long_file_does_not_show(server):
    repo, kept = server.repo, {"kept.py": "otter = 0"}
    repo.commit(kept | {"a.py": "otter = 1", "b.py": "otter = 2"})
    repo.commit(kept | {"a.py": "otter = 1", "b.py": "otter = 3"})
    solution = repo.commit(
        kept | {"answer.py": "otter = 1", "b.py": "otter = 2", "long.txt": " " * (3 << 20)},
        tags=[("+", "git-commit", "*", "ab12" * 10)],
    )
    server.sync()
    actor = run_without(server, checkins=frozenset([solution]))
    found = tools.search(actor, "otter")
    assert ([hit.name for hit in found.results], found.total, found.note) == (["kept.py"], 1, None)
    assert tools.search(actor, "ab12ab12").records == []
