"""What the overview says waits for a person."""

import re
from datetime import timedelta

import pytest
from django.utils import timezone

from core.accounts import people
from nodes import registry
from ocxlib.errors import OcxError
from ops import needs_you
from runs.models import Run
from tests.support import as_read, block

TOP = "/projects/demo/"
WHOLE, DISMISS = f"{TOP}needs-you/", f"{TOP}needs-you/dismiss/"


@pytest.fixture(autouse=True)
def _ready(repo, server):
    repo.pattern("test", command=["true"], on=["*"])
    server.sync()


def panel(server, login="dev"):
    server.sync()
    server.node.beat()
    return server.browser(login).get(TOP).text.partition("Needs you")[2].partition("Running and waiting")[0]


def runs_in(html):
    return re.findall(r'id="needed-\w+"\s+href="[^"]*/(\w+)/"', html)


def keys_in(html):
    return re.findall(r'<button[^>]*name="key"\s+value="(\w+)"', html)


def pushed(repo, server, outcome, branch="trunk", sender="dev", **more):
    repo.commit({"a": repo.newest()}, branch=branch, sender=sender, **more)
    return server.carry_out(outcome=outcome)


def test_a_red_main_branch_stays_until_the_main_branch_passes(repo, server):
    green = pushed(repo, server, "succeeded")
    red = pushed(repo, server, "failed", comment="Break it")
    pushed(repo, server, "succeeded", branch="fix")
    server.browser("dev").post(f"{TOP}runs/{green}/again/")  # an older check-in
    server.carry_out()
    repo.ask(pattern="test", prompt="Only the quick ones")
    server.carry_out()
    Run.objects.update(ended_at=timezone.now() - timedelta(days=100))
    assert runs_in(panel(server)) == [red]
    assert runs_in(panel(server, "dev2")) == [red]
    assert runs_in(panel(server, "member")) == []
    assert f"test trunk Break it {red[:10]}" in as_read(panel(server))
    pushed(repo, server, "succeeded")
    assert runs_in(panel(server)) == []


@pytest.mark.parametrize(("check", "is_red"), [("is-done", False), ("test", True)])
def test_a_failed_baseline_is_red_only_if_it_was_stored_as_a_verdict_of_the_ci(repo, server, check, is_red):
    pushed(repo, server, "succeeded")
    repo.pattern("is-done", command=["false"])
    repo.pattern("helper", command=["true"], user="agent-helper", labels=["absent"])
    repo.wiki("task/finish", "Finish it.\n\n" + block("task", check=check))
    repo.post(block("compare", task="finish", patterns=["helper"]))
    baseline = server.carry_out(outcome="failed")
    assert server.run(baseline).pattern == check
    assert runs_in(panel(server)) == []
    Run.objects.filter(hash=baseline).update(is_verdict=True)
    assert runs_in(panel(server)) == [baseline] * is_red


def test_a_branchs_failure_is_its_pushers_until_that_branch_passes(repo, server):
    pushed(repo, server, "failed", branch="fix", sender="dev2")
    failed = pushed(repo, server, "failed", branch="fix", parent="fix", sender="dev2")
    pushed(repo, server, "succeeded")
    assert runs_in(panel(server, "dev2")) == [failed]
    assert runs_in(panel(server)) == []
    pushed(repo, server, "succeeded", branch="fix", parent="fix")
    assert runs_in(panel(server, "dev2")) == []


def test_a_refused_request_is_its_askers_until_they_ask_again(repo, server):
    refused = repo.ask(pattern="test", checkout="typo")
    server.sync()
    server.node.claim()
    assert runs_in(panel(server)) == [refused]
    assert runs_in(panel(server, "dev2")) == []
    repo.ask(pattern="test")
    assert runs_in(panel(server)) == []


def test_twelve_failures_are_counted_reachable_and_dismissed_for_one_person(repo, server):
    failed = []
    for number in range(12):
        repo.pattern(f"check-{number}", command=["false"], **({"checkout": False} if number % 2 else {}))
        repo.ask("dev2", pattern=f"check-{number}")
        failed.insert(0, server.carry_out(outcome="failed"))
    dev = server.browser("dev")
    assert 'id="needs-count">12<' in panel(server)
    assert "Show all 12" in as_read(panel(server))
    assert runs_in(dev.get(WHOLE).text) == failed
    first, *others = keys_in(dev.get(WHOLE).text)
    assert dev.post(DISMISS, {"key": [first, "no such key"]}).url == TOP
    assert 'id="needs-count">11<' in panel(server)
    assert 'id="needs-count">12<' in panel(server, "dev2")
    assert runs_in(dev.get(f"{WHOLE}?dismissed").text) == failed[:1]
    dev.post(DISMISS, {"key": others, "view": "waiting"})
    server.lose_database()
    assert runs_in(panel(server)) == []
    assert "12 dismissed" in as_read(panel(server))
    dev.post(DISMISS, {"key": first, "view": "dismissed"})
    repo.ask("dev2", pattern="check-0")
    anew = server.carry_out(outcome="failed")
    assert runs_in(panel(server)) == [anew, failed[0]]


def test_broken_pages_and_paused_nodes_wait_for_an_admin(repo, server):
    assert keys_in(panel(server, "admin")) == []
    pages = {"run/odd": "pattern", "app/odd": "app", "task/odd": "task", "pack/odd": "pack", "branch/odd": "branch"}
    for name, kind in pages.items():
        repo.wiki(name, block(kind, no_such_key=1))
    registry.configure("local", user="admin", paused=True)
    words = as_read(panel(server, "admin"))
    assert re.findall(r"The page (\S+) is broken", words) == list(pages)
    assert "no_such_key" in words
    assert "The node local is paused" in words
    assert keys_in(panel(server)) == []
    for name in pages:
        repo.wiki(name, "")
    registry.configure("local", user="admin", paused=False)
    assert keys_in(panel(server, "admin")) == []


def test_a_release_waits_only_for_those_who_may_accept_it(repo, server):
    repo.wiki("run/test", "")
    repo.app("site")
    repo.commit({"index.html": "1"}, comment="A home page")
    server.answer(repo.stage("site"))
    assert "site trunk A home page by dev" in as_read(panel(server, "admin"))
    assert keys_in(panel(server)) == []


def test_memories_wait_for_a_developer_and_a_new_one_undoes_a_dismissal(repo, server):
    def remember(text):
        server.api("dev", memory_write=True).call("brain_ingest", text=text)

    remember("Marmots sleep in winter.")
    assert "1 memory to review" in panel(server)
    assert keys_in(panel(server, "member")) == []
    server.browser("dev").post(DISMISS, {"key": keys_in(panel(server))})
    assert keys_in(panel(server)) == []
    remember("Badgers dig.")
    assert "2 memories to review" in panel(server)


def test_a_kind_that_cannot_be_looked_for_says_so_and_hides_no_other(repo, server, monkeypatch):
    def failed_mirrors(actor):
        raise OcxError("The disk is full.")

    red = pushed(repo, server, "failed")
    monkeypatch.setattr(needs_you, "SOURCES", [failed_mirrors, *needs_you.SOURCES])
    assert "OCX cannot look for failed mirrors The disk is full." in as_read(panel(server))
    assert runs_in(panel(server)) == [red]


def test_a_dismissal_outlasts_a_source_that_cannot_answer(server, monkeypatch):
    item, troubles = needs_you.Item(("memory", "1")), []

    def memories(actor):
        if troubles:
            raise troubles.pop()
        yield item

    monkeypatch.setattr(needs_you, "SOURCES", [memories])
    actor = people.actor(server.project, "admin")
    needs_you.dismiss(actor, {item.key})
    troubles.append(OcxError("The index cannot be used just now."))
    needs_you.dismiss(actor, set())
    assert needs_you.items(actor) == ([], [item])


@pytest.mark.parametrize("through_a_branch", [False, True])
def test_a_forked_main_branch_is_listed_until_its_leaves_are_merged(repo, server, through_a_branch):
    base = repo.commit({"a": "0"})
    left_out = repo.commit({"a": "1"})
    assert "has forked" not in panel(server)
    repo.commit({"a": "2"}, branch=base, parent=base)
    assert f"lacks {left_out[:10]}" in panel(server)
    assert "has forked" not in panel(server, "member")
    merged = repo.commit({"a": "3"}, branch="mend", merged=[left_out]) if through_a_branch else left_out
    repo.commit({"a": "3"}, merged=[merged])
    assert "has forked" not in panel(server)


def test_a_stray_leaf_is_still_the_tip_once_it_is_closed_but_not_once_it_is_moved(repo, server):
    base, wanted = repo.commit({"a": "0"}), repo.commit({"a": "1"})
    stray = repo.commit({"a": "2"}, branch=base, parent=base)
    repo.fossil("amend", stray, "--close", "-R", repo.path, "--user", "admin")
    assert f"lacks {wanted[:10]}" in panel(server)
    repo.fossil("amend", stray, "--branch", "mistake", "-R", repo.path, "--user", "admin")
    assert "has forked" not in panel(server)
