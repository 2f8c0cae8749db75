"""A run's branch and message, the page of a check-in, and running again."""

import re
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from ocxlib.fossil import artifacts
from ocxweb.cli import printer
from runs.models import Run
from tests.support import as_read, block
from tests.support.server import mirror

TOP = "/projects/demo/"
RUNS = f"{TOP}runs/"


@pytest.fixture
def dev(repo, server):
    repo.pattern("test", command=["true"])
    server.sync()
    return server.browser("dev")


def listed(response):
    assert response.status_code == 200
    return re.findall(rf'href="{RUNS}([0-9a-f]{{64}})/"', response.text)


def ran(repo, server, outcome="succeeded", seconds=None, **fields):
    repo.ask(**{"pattern": "test", **fields})
    return server.carry_out(outcome=outcome, seconds=seconds)


def pressed(browser, run, verb):
    return Run.objects.get(hash=browser.post(f"{RUNS}{run}/{verb}/").url.split("/")[-2])


def move(repo, checkin, branch, away_from):
    cards = [("*", "branch", checkin, branch), ("*", f"sym-{branch}", checkin), ("-", f"sym-{away_from}", checkin)]
    tags = tuple(artifacts.Tag(*card) for card in cards)
    repo.push("dev", artifacts.Control(date=artifacts.next_date(), user="dev", tags=tags))


def test_pages_tools_and_the_command_line_name_branch_and_message_before_the_hash(repo, server, dev, capsys):
    repo.commit({"a": "1"}, branch="fix/ünï", comment="Round <b>prices</b> down, as the tax office wants\n\nWhy.")
    run = ran(repo, server, checkout="fix/ünï")
    words = f"test fix/ünï Round &lt;b&gt;prices&lt;/b&gt; down, as the tax office wants {run[:10]}"
    for url in (TOP, RUNS, f"{RUNS}{run}/"):
        assert words in as_read(dev.get(url).text), url
    api = server.api("dev")
    for record in (api.get("/api/v1/runs/").json()["results"][0], api.call("status", run=run)["run"]):
        assert record["branch"] == "fix/ünï"
        assert record["message"] == "Round <b>prices</b> down, as the tax office wants"
    printer.show({"runs": api.call("status")["runs"]})
    assert f"\nfix/ünï  Round <b>prices</b> down, as the tax of…  {run[:10]}" in capsys.readouterr().out


def test_one_who_reads_no_code_learns_neither(repo, server, dev):
    checkin = repo.commit({"a": "1"}, branch="merger", comment="Buy Acme")
    run = ran(repo, server, checkout=checkin)
    repo.grant("member", "2")
    member, api = server.browser("member"), server.api("member")
    pages = [member.get(url).text for url in (TOP, RUNS, f"{RUNS}{run}/", f"{TOP}search/?q={run}")]
    for text in (*pages, api.get("/api/v1/runs/").text, api.send("status").text):
        assert run[:10] in text
        assert not re.search("merger|Acme", text)
    assert "Acme" not in member.get(f"{TOP}search/?q={checkin}").text
    assert member.get(f"{TOP}checkins/{checkin}/").status_code == 403
    assert api.get("/api/v1/runs/?branch=merger").status_code == 403
    guess = member.get(f"{RUNS}?branch=other")
    assert listed(guess) == [run]
    assert "was left out" in guess.text


def test_a_run_follows_its_check_in_and_comes_back_equal(repo, server, dev):
    moved, shunned = repo.commit({"a": "1"}, branch="one"), repo.commit({"a": "2"}, branch="two", comment="A leak")
    first, second = (ran(repo, server, checkout=each) for each in ("one", shunned))
    ran(repo, server, prompt="It is no plain check.")
    repo.ask(pattern="test", checkout="f" * 64)
    move(repo, moved, "mistake", away_from="one")
    repo.shun(shunned)
    assert server.run(first).checkin_branch == "mistake"
    assert server.run(second).checkin_branch == ""
    assert "A leak" not in dev.get(RUNS).text
    live = mirror()["Run"]
    server.lose_database()
    assert mirror()["Run"] == live
    Run.objects.update(checkin="", checkin_branch="", checkin_position=0, is_verdict=False)
    import_module("runs.migrations.0010_checkins").fill(apps, SimpleNamespace(connection=connection))
    assert mirror()["Run"] == live


def test_filters_take_a_whole_name_or_a_part_of_one(repo, server, dev):
    for name in ("nightly", "test-long"):
        repo.pattern(name, command=["true"])
    checkin = repo.commit({"a": "1"}, branch="Fix/login_100%")
    nightly, long = ran(repo, server, pattern="nightly"), ran(repo, server, pattern="test-long", sender="dev2")
    fix = ran(repo, server, checkout="Fix/login_100%")
    expected = {"pattern=night": [nightly], "pattern=+NIGHT": [nightly], "pattern=test": [fix], "asker=2": [long]}
    expected |= {"pattern=tes": [fix, long], "branch=trunk": [long, nightly], "branch=fix/": [fix], "branch=%25": [fix]}
    expected |= {"branch=t_unk": [], "branch=trunk&pattern=test": [], f"checkin={checkin[:8].upper()}": [fix]}
    assert {query: listed(dev.get(f"{RUNS}?{query}")) for query in expected} == expected
    found = server.api("dev").get("/api/v1/runs/", {"branch": "Fix/login_100%"}).json()["results"]
    assert [each["id"] for each in found] == [fix]


def test_a_check_ins_page_has_all_its_checks(repo, server, dev):
    repo.pattern("lint", command=["true"])
    checkin = repo.commit({"a": "1"}, comment="Add a\n\nAnd the reason.")
    flaky, passed = ran(repo, server, "failed"), ran(repo, server)
    lint = ran(repo, server, "failed", pattern="lint")
    repo.commit({"a": "2"})
    ran(repo, server)
    url = re.search(r'id="checkin" href="([^"]+)', dev.get(f"{RUNS}{lint}/").text)[1]
    page = dev.get(url)
    assert url == f"{TOP}checkins/{checkin}/"
    assert listed(page) == [lint, passed, flaky]
    assert "1 passed, 1 failed." in as_read(page.text)
    assert "And the reason." in page.text
    assert listed(dev.get(f"{TOP}checkins/{checkin[:6]}/")) == listed(page)
    assert dev.get(f"{TOP}checkins/{lint}/").status_code == 404


def test_run_again_is_on_the_same_check_in_and_the_newest_is_a_second_choice(repo, server, dev):
    old = repo.commit({"a": "1"}, branch="fix")
    run = ran(repo, server, "failed", checkout="fix", prompt="Go")
    assert 'id="newest"' not in dev.get(f"{RUNS}{run}/").text
    assert "no newer check-in" in dev.post(f"{RUNS}{run}/newest/", follow=True).text
    new = repo.commit({"a": "2"}, branch="fix", parent="fix")
    repo.commit({"a": "3"})
    server.sync()
    assert 'id="newest"' in dev.get(f"{RUNS}{run}/").text
    for verb, checkin in (("again", old), ("newest", new)):
        asked = pressed(dev, run, verb)
        assert asked.prompt == "Go"
        assert server.run(server.carry_out()).started["checkin"] == checkin


def test_run_again_keeps_a_tag_only_while_it_is_on_that_check_in(repo, server, dev):
    old = repo.commit({"a": "1"})
    repo.tag(old, "v1")
    run = ran(repo, server, checkout="v1")
    assert pressed(dev, run, "again").request["checkout"] == "v1"
    repo.tag(repo.commit({"a": "2"}), "v1")
    assert pressed(dev, run, "again").request["checkout"] == old


def test_a_running_run_has_its_start_and_its_usual_time(repo, server, dev):
    for outcome, seconds in (("succeeded", 10), ("succeeded", 90), ("failed", 1), ("failed", 2), ("succeeded", 20)):
        ran(repo, server, outcome, seconds)
    repo.ask(pattern="test")
    run = server.run(server.begin().run)
    for url in (TOP, RUNS, run.get_absolute_url()):
        page = dev.get(url).text
        assert f'data-started="{run.started_at.isoformat()}"' in page
        assert "usually 20.0 s" in page


def test_a_ci_runs_page_shows_only_its_own_part_of_the_thread(repo, server, dev):
    def posts(run):
        return re.findall(r'id="post-(\w+)"', dev.get(run.get_absolute_url()).text)

    repo.pattern("ci", command=["true"], on=["*"])
    runs = []
    for branch in ("one", "two"):
        repo.commit({"a": branch}, branch=branch)
        runs.append(server.run(server.carry_out()))
    first, second = runs
    reply = repo.post("Why so slow?", to=first.thread, parent=first.ended_hash)
    again = pressed(dev, first.hash, "again")
    assert first.thread == second.thread == again.thread
    assert posts(first) == [each[:10] for each in (first.hash, first.started_hash, first.ended_hash, reply)]
    assert posts(second) == [each[:10] for each in (second.hash, second.started_hash, second.ended_hash)]
    assert posts(again) == [again.hash[:10]]
    talk = repo.post("Shall we test it?")
    assert talk[:10] in posts(server.run(repo.post(block("run", pattern="test"), to=talk)))
