"""What people write reaches the program whole, or they are told why not."""

import json

import pytest

from ocxlib.fossil import artifacts, cards, repository
from runs import stdin as run_stdin
from runs.models import Run
from tests.support import block
from tests.support.server import mirror


def stdin(server, run):
    return run_stdin.first(server.run(run), None)[0]


def test_a_long_mention_arrives_whole(repo, server):
    repo.pattern("agent", command=["true"], mention=True)
    repo.post("@agent " + "x" * 50_000)
    server.sync()
    assert Run.objects.get().prompt == "x" * 50_000


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("@agent " + "x" * 300_000, "256 KiB"),
        ("@agent " + "x" * 3_000_000, "256 KiB"),
        ("x " * 1_500_000 + "\n\n" + block("run", pattern="agent"), "2 MiB"),
        (block("run", pattern="agent", prompt="x" * 3_000_000), "2 MiB"),
    ],
    ids=["a mention", "a huge mention", "a huge post", "a huge prompt"],
)
def test_a_request_past_a_limit_is_answered_once_with_that_limit(repo, server, text, limit):
    repo.pattern("agent", command=["true"], mention=True)
    post = repo.post(text)
    server.sync()
    server.lose_database()
    (reply,) = repo.explanations(post)
    assert limit in reply
    assert not Run.objects.exists()


def test_a_developer_who_may_not_mention_an_agent_is_told(repo, server):
    repo.pattern("agent", command=["true"], mention=True, ask=["admins"])
    post = repo.post("@agent please")
    server.sync()
    assert "may not ask for agent" in repo.explanations(post)[0]


@pytest.mark.parametrize("form", ["lines", "text", {"form": "text", "template": "{title}: {prompt}"}])
def test_a_run_on_a_ticket_gets_its_title(repo, server, form):
    repo.pattern("agent", command=["true"], stdin=form)
    ticket, _ = repo.ticket(title="Sign-in fails on Sundays")
    _, run = repo.ticket(ticket=ticket, icomment=block("run", pattern="agent"))
    assert "Sign-in fails on Sundays" in stdin(server, run)


def test_an_asker_who_may_not_read_the_ticket_gets_no_title(repo, server):
    repo.pattern("agent", command=["true"], ask=["anyone"])
    ticket, _ = repo.ticket(title="Private")
    _, run = repo.ticket("outsider", ticket=ticket, icomment=block("run", pattern="agent"))
    assert "Private" not in stdin(server, run)


def test_a_program_is_told_how_many_posts_it_does_not_get(repo, server):
    repo.pattern("agent", command=["true"])
    thread = repo.post("The first")
    repo.push("dev", *(repo.draft(f"Reply {number}", to=thread) for number in range(203)))
    given = json.loads(stdin(server, repo.post(block("run", pattern="agent"), to=thread)))
    assert len(given["thread"]) == 200
    assert given["left_out"] == 5


def test_a_mention_in_the_reply_box_is_a_comment_where_mention_is_off(repo, server):
    repo.pattern("ticker", command=["true"])
    repo.ask(pattern="ticker")
    run = server.carry_out()
    server.browser("dev").post(f"/projects/demo/runs/{run}/reply/", {"text": "@ticker is flaky"})
    assert Run.objects.count() == 1
    assert "@ticker is flaky" in repo.said()[-1].text


def test_runs_work_with_djangos_debug_on(repo, server, settings):
    settings.DEBUG = True
    repo.shell("true")
    assert server.run(server.carry_out()).outcome == "succeeded"


def test_a_title_or_a_note_past_its_limit_is_refused(repo, server):
    dev, run = server.api("dev"), server.run(repo.shell("true"))
    assert "125 characters" in dev.error("post", 400, text="Text", title="t" * 126)
    assert "500 characters" in dev.error("stop", 400, run=run.hash, note="n" * 501)


def test_a_tickets_long_field_can_be_read_whole(repo, server):
    ticket, _ = repo.ticket(title="A ticket", resolution="r" * 20_000)
    server.sync()
    dev = server.api("dev")
    assert "cut short" in dev.call("read_ticket", ticket=ticket)["more"]
    assert dev.call("read_ticket", ticket=ticket, characters=100_000)["fields"]["resolution"] == "r" * 20_000


@pytest.mark.parametrize("database", ["kept", "lost"])
def test_a_file_in_a_push_that_broke_off_is_never_a_request(repo, server, monkeypatch, database):
    earlier = server.run(repo.shell("true")).hash
    request = repo.draft(block("run", command=["true"]), user="admin").encode()
    page = artifacts.WikiPage(
        date=artifacts.next_date(), user="admin", name="run/planted", text=block("pattern", command=["true"])
    )
    repo.push("admin", page, request)
    # The state that Fossil leaves when the check-in was announced, and never sent.
    repo.sql("INSERT INTO blob(rcvid, size, uuid) VALUES (0, -1, ?)", "c" * 64)
    repo.sql("INSERT INTO phantom SELECT max(rid) FROM blob")
    if database == "kept":
        server.sync()
        assert repo.explanations(cards.name_of(request)) == []
        monkeypatch.setattr(repository, "_ROUND_TRIP_SECONDS", -1)
        server.sync()
    else:
        server.lose_database()
    assert [run.hash for run in Run.objects.all()] == [earlier]
    assert server.findings(cards.name_of(page.encode())) == ["broken_push"]
    before = mirror()
    server.lose_database()
    assert mirror() == before
    assert len(repo.explanations(cards.name_of(request))) == 1
    assert 'no pattern "planted"' in server.refusal(repo.ask("admin", pattern="planted"))


@pytest.mark.parametrize("goes_on", [False, True], ids=["it was whole", "it went on"])
def test_a_broken_push_voids_no_earlier_push_of_someone_else(repo, server, goes_on):
    run = repo.shell("true")
    repo.push("dev2", b"a file")
    if goes_on:
        repo.push("admin", b"a second round trip")
    repo.sql("INSERT INTO blob(rcvid, size, uuid) VALUES (0, -1, ?)", "c" * 64)
    repo.sql("INSERT INTO phantom SELECT max(rid) FROM blob")
    assert (server.run(run) is None) == goes_on
