"""Destroying an item finds its copies."""

import re
import shutil

import pytest

from knowledge.memory import copies
from ocxlib import paths

SECRET = "The vault code is rosebud."
PAGE, DECIDE = "/projects/demo/memory/", "/projects/demo/memory/decide/"


@pytest.fixture
def agent(server):
    server.repo.pattern("test", command=["true"], checkout=False)
    server.sync()
    return server.api("dev", local=True, memory_write=True)


def remembered(agent):
    return [item["text"] for item in agent.call("brain_search", query="", limit=50)["items"]]


def ingest(agent, text, **more):
    return agent.call("brain_ingest", text=text, **more)["id"]


def test_copies_in_the_memory_are_destroyed_and_those_in_fossil_are_named(server, agent):
    item, _ = ingest(agent, SECRET), ingest(agent, "The vault is painted blue.")
    public = ingest(agent, "Bob says that the VAULT code is\nrosebud", visibility="public")
    agent.call("brain_correct", item=item, text=f"{SECRET} It changes on Monday.")
    request = server.repo.ask(pattern="test", prompt=f"Open it.\n{SECRET}")
    server.carry_out(log=b"\x1b[1mthe vault code is rosebud\x1b[0m\n" + b"later\n" * 50)
    page, unrelated = server.repo.wiki("Notes", SECRET), server.repo.wiki("Notes", "Nothing")
    waiting = server.repo.ask(pattern="test", prompt=SECRET)
    server.sync()
    browser = server.browser("dev")
    shown = browser.get(PAGE, {"destroy": item}).text
    assert "It changes on Monday" in shown
    assert "test was asked" in shown
    assert "painted blue" not in shown
    assert len(remembered(agent)) == 5

    done = browser.post(DECIDE, {"item": item, "act": "destroy"}).text
    log = server.run(request).ended["log"]
    assert set(re.findall(r"/shun\?shun=(\w+)", done)) == {request, waiting, page, public, log}
    assert unrelated not in done
    server.carry_out()
    server.sync()
    assert remembered(agent) == ["The vault is painted blue."]
    server.lose_database()
    shutil.rmtree(paths.inside("index"))
    assert remembered(agent) == ["The vault is painted blue."]


def test_only_the_copies_that_were_shown_and_ticked_are_destroyed(server, agent):
    item, kept = ingest(agent, SECRET), ingest(agent, f"Kept. {SECRET}")
    form = {"item": item, "act": "destroy", "shown": kept}
    late = ingest(agent, f"Late. {SECRET}")
    assert "since you opened the page" in server.browser("dev").post(DECIDE, form, follow=True).text
    assert len(remembered(agent)) == 3
    server.browser("dev").post(DECIDE, form | {"shown": f"{kept} {late}", "copy": late})
    assert remembered(agent) == [f"Kept. {SECRET}"]


def test_a_finished_runs_item_has_no_copy_in_runs_that_only_ended_alike(server, agent):
    for prompt in (SECRET, "Water the office plants."):
        server.repo.ask(pattern="test", prompt=prompt)
        server.carry_out(seconds=1.0)
    server.sync()
    (item,) = agent.call("brain_search", query="rosebud")["items"]
    server.browser("dev").post(DECIDE, {"item": item["id"], "act": "destroy"})
    (left,) = remembered(agent)
    assert "office plants" in left


def test_copies_are_sought_only_where_the_reviewer_may_read(server, agent):
    item = ingest(agent, SECRET)
    _, change = server.repo.ticket(title="A fault", icomment=SECRET)
    server.repo.grant("member", "2ijo")
    server.sync()
    shown = server.browser("member").get(PAGE, {"destroy": item}).text
    assert change not in shown
    assert "You may not read everything" in shown
    assert change in server.browser("admin").get(PAGE, {"destroy": item}).text


@pytest.mark.parametrize(
    ("item", "text", "is_copy"),
    [
        ("Ask Bob first. The vault code is rosebud. It is blue.", "Note: vault code is rosebud, I think", True),
        ("Bob said that the vault code is rosebud for now", "Open it. The vault code is rosebud.", True),
        ("Die Tür öffnet Jörg", '{"prompt": "Bitte\\nDie T\\u00fcr \\u00f6ffnet J\\u00f6rg"}', True),
        ("金库的密码是玫瑰花蕾", "请记住金库的密码是玫瑰花蕾然后开门", True),
        ("hunter2", "password=hunter2", True),
        ("The shop listens on port 8080.", "The shop listens on port 9090.", False),
        ("otter", "The potter", False),
        ("!!!", "Anything at all", False),
    ],
)
def test_a_copy_shares_the_whole_text_a_phrase_or_a_sentence(item, text, is_copy):
    assert copies.CopyMatcher(item).is_in(text) == is_copy
