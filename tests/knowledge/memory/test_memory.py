import json
import re
import shutil
import sqlite3
from datetime import timedelta

import pytest
from django.utils import timezone

from core.mirror import sealed_files
from core.tools import registry
from knowledge import index
from knowledge.memory import storage
from ocxlib import paths
from ocxlib.fossil import artifacts
from tests.support import block
from tests.support.repo import Repo

TASK = {"repo": "shop", "task": "Fix login", "client": "Acme", "session": "s1", "runtime": "an agent"}
DECIDE = "/projects/demo/memory/decide/"
WRITERS = {"brain_ingest", "brain_correct", "brain_forget"}


@pytest.fixture
def agent(server):
    return server.api("dev", local=True, memory_write=True)


def ingest(api, text, context=TASK, **more):
    return api.call("brain_ingest", text=text, context=context, **more)["id"]


def texts(api, query="", context=TASK):
    return [item["text"] for item in api.call("brain_search", query=query, context=context, limit=50)["items"]]


def decide(server, item, act, login="dev2"):
    page = server.browser(login).post(DECIDE, {"item": item, "act": act}, follow=True)
    return [str(each) for each in page.context["messages"]][-1]


def in_run(server, thread=None, **pattern):
    """Calls a tool as a run's program."""
    server.repo.pattern("agent", command=["true"], user="agent-x", checkout=False, **pattern)
    server.sync()
    server.api("dev").call("create", pattern="agent", thread=thread)
    lease_id = server.begin()
    return lambda tool, **arguments: server.node.tool(lease_id, tool, **arguments)


def everything_told(call, item, **context):
    """By every tool that reads, given the item's id and a word that finds it."""
    given = {"query": "vault", "item": item, "id": item, "artifact": item, "attachment": item, "context": context}
    calls = {tool["name"]: tool["input"]["properties"] for tool in registry.descriptions() if tool["read_only"]}
    return json.dumps([call(name, **{key: given[key] for key in calls[name] if key in given}) for name in calls])


def through(api):
    return lambda tool, **arguments: api.send(tool, **arguments).text


def test_the_writing_tools_appear_only_in_write_mode(server, agent):
    def offered(api):
        listed = api.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, "application/json").json()
        return [
            WRITERS & {tool["name"] for tool in each}
            for each in (api.get("/api/v1/tools/").json(), listed["result"]["tools"])
        ]

    assert offered(agent) == [WRITERS] * 2
    assert offered(server.api("dev")) == [set()] * 2
    assert "--memory-write" in server.api("dev").error("brain_ingest", 403, text="x")
    assert "Only a developer" in server.api("member", memory_write=True).error("brain_ingest", 403, text="x")
    reading, writing = in_run(server), in_run(server, memory="write")
    assert WRITERS & {tool["name"] for tool in reading("")[1]["tools"]} == set()
    assert WRITERS & {tool["name"] for tool in writing("")[1]["tools"]} == WRITERS
    assert reading("brain_ingest", text="x")[0] == 403
    assert writing("brain_ingest", text="x")[0] == 200


def test_evidence_is_found_at_once_in_its_narrowest_scope_until_a_person_widens_it(server, agent):
    item = ingest(agent, "The vault code is rosebud.\r\n")
    typed = json.dumps(TASK | {"task": " fix  LOGIN ", "session": "s2", "project": "Demo", "runtime": None})
    (found,) = agent.call("brain_search", query="vaults?", context=typed)["items"]
    assert found["text"] == "The vault code is rosebud."
    assert found["status"] == "unconfirmed"
    assert found["sender"] == "dev"
    others = [TASK | {"task": "other"}, TASK | {"repo": "other"}, TASK | {"client": "other"}, {}]
    for context in others:
        assert "rosebud" not in everything_told(through(agent), item, **context)
    assert "rosebud" in everything_told(through(agent), item, **TASK)
    assert agent.call("brain_preview", query="no such word")["left_out"] == {"task": 1}
    for seeing, level in enumerate(("repo", "client", "project"), 1):
        assert "wider" in decide(server, item, f"widen {level}")
        assert [bool(texts(agent, context=each)) for each in others[:3]] == [True] * seeing + [False] * (3 - seeing)
    assert "nothing was done" in decide(server, item, "widen task")
    decide(server, item, "promote")
    digest = agent.call("brain_digest")
    assert digest["counts"] == {"knowledge": 1, "unconfirmed": 0, "waiting": 0}
    assert digest["knowledge"][0]["id"] == item


@pytest.mark.parametrize(("written", "asked"), [("Café", "CAFE\u0301"), ("Cafe\u0301", "café")])
def test_a_scope_is_the_same_however_its_accents_are_encoded(agent, written, asked):
    ingest(agent, "They pay late.", {"client": written})
    assert texts(agent, context={"client": asked}) == ["They pay late."]
    assert texts(agent, context={"client": "cafe"}) == []


def test_nothing_crosses_a_project_or_reaches_a_reader_without_the_right(server, agent, tmp_path):
    ticket, _ = server.repo.ticket(title="A fault")
    server.sync()
    items = [
        ingest(agent, "vault rosebud", {"task": ticket[:10]}, visibility="Public"),
        ingest(agent, "vault tulip", {}, source=ticket),
    ]
    items.append(ingest(agent, "vault daisy", {}, visibility="confidential"))
    with Repo(tmp_path / "other.fossil") as other:
        server.attach(other)
        for item in items:
            assert not re.search(
                "rosebud|tulip|daisy", everything_told(through(agent), item, project="other", task=ticket)
            )
    for capabilities, seen in {
        "2jo": [],
        "jr": ["rosebud"],
        "jor": ["tulip", "rosebud"],
        "ijor": ["daisy", "tulip", "rosebud"],
    }.items():
        server.repo.grant("member", capabilities)
        told = "".join(everything_told(through(server.api("member", local=True)), item, task=ticket) for item in items)
        assert [word for word in ("daisy", "tulip", "rosebud") if word in told] == seen
    server.repo.grant("member", "ijo")
    page = server.browser("member").get("/projects/demo/memory/").text
    assert "daisy" in page
    assert "tulip" not in page
    assert "rosebud" not in page


def test_a_hosted_caller_gets_the_public_its_own_and_what_a_person_allowed(server, agent):
    hosted, other = server.api("dev", memory_write=True), server.api("dev")
    items = {name: ingest(agent, f"vault {name}", visibility=name) for name in ("public", "internal", "confidential")}
    ingest(hosted, "vault own")
    assert texts(hosted) == ["vault own", "vault public"]
    assert texts(other) == ["vault public"]
    for item in items.values():
        assert not re.search("vault (internal|confidential)", everything_told(through(hosted), item, **TASK))
    assert "No item" in hosted.error("brain_correct", 404, item=items["internal"], text="x", context=TASK)
    preview = agent.call("brain_egress_preview", context=TASK)
    assert [item["text"] for item in preview["included"]] == ["vault public"]
    assert preview["withheld"] == {"internal": 2, "confidential": 1}
    assert hosted.call("brain_egress_preview", query="absent", context=TASK)["withheld"] == {
        "internal": 1,
        "confidential": 1,
    }
    decide(server, items["internal"], "allow")
    assert texts(other) == ["vault internal", "vault public"]
    decide(server, items["internal"], "withhold")
    assert server.browser("dev").post(DECIDE, {"all": "allow"}).status_code == 403
    assert texts(other) == ["vault public"]
    server.browser("admin").post(DECIDE, {"all": "allow"})
    assert texts(other) == ["vault own", "vault internal", "vault public"]
    server.browser("admin").post(DECIDE, {"all": "withhold"})
    assert texts(other) == ["vault public"]


@pytest.mark.parametrize("hosted", [True, False])
def test_a_runs_scope_and_clearance_are_not_its_to_name(server, agent, hosted):
    thread = server.repo.post("A task")
    server.sync()
    items = [ingest(agent, "vault rosebud", visibility="public"), ingest(agent, "vault tulip", {"task": thread})]
    items.append(ingest(agent, "vault daisy", {"task": thread}, visibility="confidential"))
    decide(server, items[2], "allow")
    run = in_run(server, thread, hosted=hosted, memory="write")
    assert run("brain_ingest", text="vault poppy", visibility="confidential")[0] == 200
    written = run("brain_ingest", text="vault lily", context={"task": "elsewhere"})[1]["id"]
    told = "".join(everything_told(run, item, **TASK) for item in items)
    assert [word for word in ("rosebud", "tulip", "daisy", "poppy", "lily") if word in told] == ["tulip"] * (
        not hosted
    ) + ["lily"]
    item = agent.call("brain_get", item=written, context={"task": thread})
    assert item["sender"] == "agent-x"
    assert item["scope"] == f"task {thread[:10]}"
    assert item["source"][:4] == "run "


def test_no_one_can_push_a_decision(server, agent):
    item = ingest(agent, "A guess")
    tag = artifacts.Tag("+", storage.TAG, item, json.dumps({"act": "promote", "by": "admin"}))
    server.repo.push("admin", artifacts.Control(date=artifacts.next_date(), user="ocx", tags=(tag,)))
    server.sync()
    assert agent.call("brain_get", item=item, context=TASK)["status"] == "unconfirmed"
    assert agent.post(DECIDE, {"item": item, "act": "promote"}).url.startswith("/sign-in/")


def test_feedback_moves_the_ranking_and_outlives_the_database(server, agent):
    good, bad = ingest(agent, "Deploy with the script, after lunch"), ingest(agent, "Deploy by hand")
    found = agent.call("brain_search", query="deploy", context=TASK)
    assert [item["id"] for item in found["items"]] == [bad, good]
    assert "no retrieval" in server.api("dev2").error(
        "brain_feedback", 404, retrieval=found["retrieval"], outcome="used"
    )
    assert agent.call("brain_feedback", retrieval=found["retrieval"], outcome="Harmful ", item=bad[:8]) == {
        "items": [bad]
    }
    assert texts(agent, "deploy")[0].endswith("lunch")
    server.lose_database()
    shutil.rmtree(paths.inside("index"))
    assert texts(agent, "deploy")[0].endswith("lunch")


def test_a_correction_stands_beside_an_item_until_it_is_promoted(server, agent):
    old, alike = ingest(agent, "The shop listens on port 8080."), ingest(agent, "The shop listens on port 9090.")
    ingest(agent, "The shop is painted in 3 colours.")
    new = agent.call("brain_correct", item=old[:10], text="It has moved to a socket.", context=TASK)["id"]
    assert agent.call("brain_preview", query="shop", context=TASK)["contradictions"] == [
        f"{old[:10]} is corrected by {new[:10]}",
        f"{old[:10]} may disagree with {alike[:10]}",
    ]
    assert "In place of: The shop listens on port 8080." in server.browser("dev").get("/projects/demo/memory/").text
    decide(server, new, "promote")
    assert "nothing was done" in decide(server, old, "promote")
    assert texts(agent, "port socket") == ["It has moved to a socket.", "The shop listens on port 9090."]


def test_a_correction_keeps_its_items_source_and_is_said_to_be_kept_from_hosted_models(server, agent):
    server.repo.commit({"a.py": "1"})
    server.sync()
    old = ingest(agent, "The port is 8080.", source="a.py", visibility="public")
    new = agent.call("brain_correct", item=old, text="The port is 9090.", context=TASK)["id"]
    assert "Hosted models get neither" in decide(server, new, "promote")
    for content, is_stale in (("1", False), ("2", True)):
        server.repo.commit({"a.py": content, "b": "other"})
        server.sync()
        assert [each["stale"] for each in agent.call("brain_search", query="port", context=TASK)["items"]] == [is_stale]


def test_an_agent_withdraws_its_own_evidence_and_only_asks_about_the_rest(server, agent):
    own, known = ingest(agent, "Mine"), ingest(agent, "Confirmed")
    theirs = ingest(server.api("dev2", memory_write=True), "Theirs")
    decide(server, known, "promote")
    for item in (own, known, theirs):
        agent.call("brain_forget", item=item, context=TASK)
    assert texts(agent) == ["Theirs", "Confirmed"]
    assert server.browser("dev").get("/projects/demo/memory/").context["counts"]["waiting"] == 3
    decide(server, theirs, "dismiss")
    assert texts(agent) == ["Confirmed"]


@pytest.mark.parametrize("kind", ["wiki", "file", "post", "ticket"])
def test_an_item_goes_stale_with_its_source_until_a_person_confirms_it_again(server, agent, kind):
    repo, (ticket, _) = server.repo, server.repo.ticket(title="One")
    post, _, _ = repo.post("One"), repo.wiki("Notes", "One"), repo.commit({"a.py": "1"})
    server.sync()
    item = ingest(
        agent, "It is one.", source={"wiki": "notes", "file": "./a.py", "post": post[:10], "ticket": ticket}[kind]
    )
    decide(server, item, "promote")
    changes = {
        "wiki": lambda: repo.wiki("Notes", "Two"),
        "file": lambda: repo.commit({"a.py": "2"}),
        "post": lambda: repo.post("Two", previous=post, root=post),
        "ticket": lambda: repo.ticket(ticket=ticket, status="Closed"),
    }

    def after(*names):
        for name in names:
            changes[name]()
        server.sync()
        return agent.call("brain_get", item=item, context=TASK)["stale"]

    assert after(*changes.keys() - {kind}) is False
    assert after(kind) is True
    assert agent.call("brain_digest", context=TASK)["quiet"] == [f"The source of {item[:10]} has changed."]
    page = server.browser("dev").get("/projects/demo/memory/?tab=knowledge").text
    decide(server, item, re.search(r'value="(promote \w+)">Still true', page)[1])
    assert not after()
    assert "is no file" in agent.error("brain_ingest", 404, text="x", source="absent.py")


def test_the_digest_says_what_has_gone_quiet(agent, monkeypatch):
    assert agent.call("brain_digest", context=TASK)["quiet"] == ["Nothing is recorded in this context yet."]
    item, later = ingest(agent, "A finding"), timezone.now() + timedelta(days=20, hours=1)
    digest = agent.call("brain_digest", context=TASK)
    assert digest["scope"] == "task fix login"
    assert digest["quiet"] == []
    assert digest["waiting"][0]["id"] == item
    monkeypatch.setattr(timezone, "now", lambda: later)
    assert [re.search(r"\d+ days", each)[0] for each in agent.call("brain_digest", context=TASK)["quiet"]] == [
        "20 days",
        "7 days",
    ]


def test_finished_runs_leave_evidence_under_their_threads_rights(server):
    server.repo.pattern("test", command=["true"], checkout=False)
    for fields in ({}, {}, {"prompt": "Mend the flux capacitor"}):
        run = server.repo.ask(pattern="test", **fields)
        server.carry_out(outcome="failed", note="It broke.", log=b"KeyError: gigawatts\n")
    server.repo.ask(pattern="absent")
    server.repo.pattern("ask", command=["ocx-ask"], checkout=False)
    server.repo.ask(pattern="ask", prompt="What is flux?")
    server.carry_out()
    server.sync()
    hosted = server.api("dev")
    assert len(texts(hosted, context={})) == len(texts(hosted, "gigawatts")) == 2
    (item,) = hosted.call("brain_search", query="flux")["items"]
    assert item["status"] == "unconfirmed"
    assert item["source"] == f"run {run[:10]}"
    assert item["stale"] is False
    server.repo.grant("member", "2j")
    assert texts(server.api("member", local=True)) == []
    server.repo.shun(run)
    server.sync()
    assert texts(hosted, "flux") == []


def test_a_repeated_call_records_once(server, agent):
    answers = [agent.send("brain_ingest", {"Idempotency-Key": "k"}, text="Once").json() for _ in range(2)]
    assert answers[0] == answers[1]
    assert texts(agent) == ["Once"]
    assert len(list(paths.inside("keys/demo").iterdir())) == 1


@pytest.mark.parametrize("visibility", ["internal", "confidential"])
def test_fossil_holds_only_ciphertext_and_a_restored_key_is_destroyed_again(server, agent, visibility):
    item, kept = ingest(agent, "rosebud", visibility=visibility), ingest(agent, "tulip", visibility=visibility)
    stored = b"".join(
        map(server.repo.repository.read, (name for (name,) in server.repo.repository.query("SELECT uuid FROM blob")))
    )
    assert b'"kind": "sealed"' in stored
    readable = re.sub(b"[A-Za-z0-9+/]{64,}", b"", stored)  # random ciphertext in base64 can spell a short word
    assert re.search(b"(?i)rosebud|acme|fix login", readable) is None
    key = sealed_files.key_path("demo", item).read_bytes()
    assert key != sealed_files.key_path("demo", kept).read_bytes()
    decide(server, item, "destroy")
    sealed_files.key_path("demo", item).write_bytes(key)
    shutil.rmtree(paths.inside("index"))
    assert texts(agent) == ["tulip"]
    assert not sealed_files.key_path("demo", item).exists()


def test_a_runs_correction_stays_on_its_thread_until_it_is_promoted(server, agent):
    old, run = ingest(agent, "The port is 8080.", {}, visibility="public"), in_run(server, memory="write")
    new = run("brain_correct", item=old, text="The port is 9090.")[1]["id"]
    assert texts(agent, "port") == ["The port is 8080."]
    assert run("brain_preview", query="port")[1]["contradictions"] == [f"{old[:10]} is corrected by {new[:10]}"]
    decide(server, new, "promote")
    assert texts(agent, "port") == ["The port is 9090."]


@pytest.mark.parametrize(
    ("context", "level", "words"),
    [
        ({"task": "login"}, "project", "the whole project"),
        ({"task": "login", "client": "acme"}, "client", "the client acme only"),
    ],
)
def test_an_item_is_promoted_for_a_wider_scope_in_one_step(server, agent, context, level, words):
    item = agent.call("brain_ingest", text="部署之前请先备份数据库", context=context)["id"]
    browser, elsewhere = server.browser("dev"), context | {"task": "another"}
    offered = re.findall(r'<option value="(\w+)">\s*for ([^<]+?)\s*<', browser.get("/projects/demo/memory/").text)
    assert offered[0] == (level, words)
    assert offered[-1] == ("task", "the task login only")
    assert texts(agent, "数据库", context=elsewhere) == []
    form = {"item": item, "act": "promote ", "level": level}
    assert f"It is found in {words}." in browser.post("/projects/demo/memory/decide/", form, follow=True).text
    (found,) = agent.call("brain_search", query="数据库", context=elsewhere)["items"]
    assert found["status"] == "knowledge"


def test_an_agent_cannot_withdraw_what_a_person_widened_or_how_a_run_ended(server, agent):
    item = ingest(agent, "A finding")
    decide(server, item, "widen project")
    server.repo.pattern("earlier", command=["true"], user="agent-x", checkout=False)
    server.repo.ask(pattern="earlier")
    server.carry_out(outcome="failed", note="A blunder")
    run = in_run(server, memory="write")
    (ended,) = run("brain_search", query="blunder")[1]["items"]
    assert ended["sender"] == "agent-x"
    assert run("brain_forget", item=ended["id"])[0] == 200
    assert "stays" in agent.call("brain_forget", item=item)["note"]
    assert len(texts(agent, "finding blunder")) == 2


def test_a_comparison_leaves_no_answers_for_the_next_attempt(server, agent):
    server.repo.commit({"a": "wrong"})
    server.repo.pattern("test", command=["true"])
    server.repo.pattern("one", command=["true"], user="agent-one")
    server.repo.wiki("task/mend", "Mend a.\n\n" + block("task", check="test"))
    server.sync()
    agent.call("compare", task="mend", patterns="one")
    server.carry_out(outcome="failed")
    of_the_original = texts(agent)
    server.node.push(lease_id := server.begin(), {"a": b"right"})
    server.node.finish(lease_id, note="It was a typo.")
    server.carry_out(outcome="failed", log=b"expected 42\n")
    assert texts(agent) == of_the_original


def test_an_id_from_search_is_cited_at_that_version(server, agent):
    first, _ = server.repo.wiki("Notes", "One"), server.repo.commit({"a.md": "An otter"})
    server.repo.wiki("Notes", "Two")
    server.sync()
    (hit,) = agent.call("search", query="otter")["results"]
    items = [agent.call("brain_get", item=ingest(agent, "x", {}, source=each)) for each in (first, hit["id"])]
    assert [(item["source"], item["stale"]) for item in items] == [("wiki Notes", True), ("file a.md", False)]


def test_a_wipe_that_a_reader_held_up_is_made_good(server, agent, monkeypatch):
    with index.opened("demo") as reader:
        item = ingest(agent, "rosebud")
        assert texts(agent) == ["rosebud"]
        reader.execute("BEGIN").execute("SELECT * FROM items").fetchall()
        with monkeypatch.context() as patch:
            connect = sqlite3.connect
            patch.setattr(sqlite3, "connect", lambda *given, **more: connect(*given, **more | {"timeout": 0.05}))
            with index.opened("demo") as reused:
                reused.execute("PRAGMA busy_timeout = 50")
            told = decide(server, item, "destroy")
        reader.commit()
        assert texts(agent) == []
        assert not any(b"rosebud" in path.read_bytes() for path in paths.inside("index").iterdir())
    assert "not yet wiped" in told
