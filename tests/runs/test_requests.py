"""From a post to a waiting run, a refusal or an explanation."""

import hashlib
from datetime import timedelta

import pytest
from django.utils import timezone

from nodes import placement, wire
from ocxlib.fossil import artifacts, cards
from ocxlib.fossil import push as pushing
from patterns.models import Pattern
from runs import receivers
from runs.models import Run
from tests.support import block

REQUEST = block("run", pattern="test")


@pytest.fixture(autouse=True)
def _pattern(repo, server):
    repo.pattern("test", command=["true"])


def test_a_request_on_a_ticket_is_answered_there(repo, server):
    ticket, _ = repo.ticket(title="It breaks", comment="Often")
    _, run = repo.ticket(ticket=ticket, icomment=REQUEST.replace("\n", "\r\n"))
    assert server.carry_out() == run
    assert [each.artifact.ticket for each in repo.reports(run)] == [ticket, ticket]


def test_a_reply_is_answered_under_itself(repo, server):
    root = repo.post("A question")
    run = repo.post(REQUEST, to=root)
    server.carry_out()
    assert [(each.artifact.root, each.artifact.parent) for each in repo.reports(run)] == [(root, run)] * 2


def test_a_malformed_request_gets_one_refusal(repo, server):
    assert '"limits.seconds" must be' in server.refusal(repo.ask(pattern="test", limits={"seconds": "ten"}))
    assert 'no pattern "nothing"' in server.refusal(repo.ask(pattern="nothing"))
    assert "256 KiB" in server.refusal(repo.ask(pattern="test", prompt="x" * (256 << 10)))
    assert "member may not ask for test" in server.refusal(repo.ask("member", pattern="test"))


def test_a_request_in_anothers_name_is_refused(repo, server):
    run = repo.post(block("run", command=["id"]), "dev", user="admin")
    assert "names admin as its author, but dev sent it" in server.refusal(run)
    assert server.findings(run) == ["forgery"]


def test_reports_from_anyone_else_are_ignored(repo, server):
    server.add_node("other")
    run = repo.ask(pattern="test")
    started = {"node": "local", "command": ["true"], "limits": {}}
    forged = [repo.tell("started", run, "admin", **started), repo.tell("started", run, "node-other", **started)]
    assert server.run(run).state == "waiting"
    server.begin()
    forged += [repo.tell("ended", run, sender, outcome="succeeded") for sender in ("dev", "admin", "node-other")]
    forged.append(repo.post(block("ended", run=run, outcome="succeeded"), "dev", to=run, user="node-local"))
    forged.append(repo.tell("ended", run, "dev", outcome=7))
    assert server.run(run).state == "running"
    assert [server.findings(each) for each in forged] == [["ignored"]] * 7


def test_a_node_cannot_report_through_fossils_forms(repo, server):
    run = repo.ask(pattern="test")
    server.begin()
    ended = block("ended", run=run, outcome="succeeded")
    repo.fossil("ticket", "add", "title", "x", "icomment", ended, "--user", "node-local", "-R", repo.path)
    assert server.findings(repo.newest()) == ["ignored"]
    assert server.run(run).state == "running"


def test_an_edited_or_quoted_request_runs_once_as_first_received(repo, server):
    run = repo.ask(pattern="test", prompt="first")
    edit = repo.post(block("run", pattern="test", prompt="second"), root=run, previous=run)
    quote = repo.post("".join(f"> {line}\n" for line in REQUEST.splitlines()), to=run)
    server.sync()
    assert [(each.hash, each.prompt) for each in Run.objects.all()] == [(run, "first")]
    assert repo.explanations(edit) == repo.explanations(quote) == []


def test_an_edit_that_adds_a_request_is_explained(repo, server):
    post = repo.post("No request yet")
    edit = repo.post(REQUEST, root=post, previous=post)
    ticket, _ = repo.ticket(title="A ticket", comment="No request yet")
    _, change = repo.ticket(ticket=ticket, comment=REQUEST)
    server.sync()
    for name in (edit, change):
        (reply,) = repo.explanations(name)
        assert "an edit added the request" in reply
    assert not Run.objects.exists()


def test_a_near_miss_is_explained_once_and_only_to_one_who_may_ask(repo, server):
    text = "Go.\n\n" + REQUEST.replace("}", ",}")
    theirs, strangers = repo.post(text), repo.post(text, "member")
    server.sync()
    server.lose_database()
    (reply,) = repo.explanations(theirs)
    assert "at line 4, it has a trailing comma" in reply
    assert "post it again" in reply
    assert repo.explanations(strangers) == []
    assert Run.objects.count() == 0


def test_a_stop_that_names_no_run_is_explained(repo, server):
    run = repo.ask(pattern="test")
    short = repo.post(block("stop", run=run[:10]), to=run)
    assert server.run(run).stop == ""
    assert "must be a whole hash" in repo.explanations(short)[0]


def test_new_kinds_and_keys_are_skipped(repo, server):
    unknown = repo.post(block("deploy", pattern="test"))
    assert server.run(repo.ask(pattern="test", colour="red")).offered
    assert server.run(unknown) is None
    assert repo.explanations(unknown) == []


def test_a_stranger_is_refused_ten_times_an_hour(repo, server):
    asked = [repo.ask("member", pattern="test") for _ in range(12)]
    server.sync()
    repo.grant("member", "4i")
    server.lose_database()
    assert [len(repo.reports(each)) for each in asked] == [1] * 10 + [0] * 2
    assert [server.findings(each) for each in asked[9:]] == [[], ["flood"], ["flood"]]
    repo.grant("member", "4")
    Run.objects.update(asked_at=Run.objects.first().asked_at - timedelta(hours=1))
    assert "may not ask" in server.refusal(repo.ask("member", pattern="test"))


def test_a_sender_has_a_limit_of_waiting_runs(repo, server, monkeypatch):
    monkeypatch.setattr(receivers, "WAITING_PER_SENDER", 2)
    *_, last = (repo.ask(pattern="test") for _ in range(3))
    assert "2 waiting runs" in server.refusal(last)
    assert server.run(repo.ask("dev2", pattern="test")).offered


def test_messages_are_ordered_by_receipt_and_not_by_date(repo, server):
    far = artifacts.next_date().replace(year=2099)
    repo.wiki("run/test", block("pattern", command=["earlier"]), date=far)
    repo.pattern("test", command=["later"])
    first = repo.post(REQUEST, date=far)
    repo.ask(pattern="test")
    server.sync()
    assignment = server.node.claim()
    assert assignment.lease_id.run == first
    assert assignment.plan.command == ["later"]


def test_a_checked_in_file_carries_no_message(repo, server):
    request = repo.draft(block("run", command=["id"]), user="admin").encode()
    page = artifacts.WikiPage(date=artifacts.next_date(), user="admin", name="run/test", text="").encode()
    repo.commit({"request": request, "page": page}, sender="admin")
    assert repo.repository.blobs([cards.name_of(request)])[0].indexed
    assert server.run(cards.name_of(request)) is None
    server.lose_database()
    assert Run.objects.count() == 0
    assert Pattern.objects.count() == 1


def test_checking_in_copies_of_the_record_changes_nothing(repo, server):
    version = repo.pattern("other", command=["true"])
    run = repo.ask(pattern="other")
    server.carry_out()
    names = [version, run, *(each.hash for each in repo.reports(run))]
    repo.commit({name: repo.repository.read(name) for name in names})
    server.lose_database()
    assert server.run(run).outcome == "succeeded"
    assert Pattern.objects.get(name="other").version == version
    assert repo.kinds(run) == ["started", "ended"]


def test_the_same_bytes_under_their_sha1_name_are_no_second_request(repo, server, monkeypatch):
    request = repo.draft(REQUEST).encode()
    run = repo.push("dev", request)
    repo.fossil("hash-policy", "auto", "-R", repo.path)
    with monkeypatch.context() as patch:
        patch.setattr(pushing.cards, "name_of", lambda content, like="": hashlib.sha1(content).hexdigest())
        twin = repo.push("dev", request)
    assert [each.hash for each in repo.said()] == [run, twin]
    assert server.run(twin) is None
    assert server.run(run).offered is True


def test_the_admins_version_of_a_pattern_runs(repo, server):
    edit = repo.pattern("test", "dev", command=["theirs"])
    repo.wiki("run/test", block("pattern", command=["forged"]), "dev", user="admin")
    repo.wiki("run/test", "", "dev")
    assert server.run(repo.ask(pattern="TEST")).plan["command"] == ["true"]
    assert server.findings(edit) == ["not_in_force"]


def test_a_waiting_run_follows_its_pattern(repo, server):
    repo.pattern("test", command=["true"], labels=["gpu"])
    run = repo.ask(pattern="test", manual=True)
    repo.wiki("Run/Test", block("pattern", command=["mended"]))
    assert server.run(run).plan["command"] == ["mended"]
    assert server.run(run).held is True
    repo.wiki("run/test", "\r\n")
    assert 'no pattern "test"' in server.refusal(run)


def test_a_broken_pattern_refuses_its_runs(repo, server):
    repo.pattern("test", command=["true"], limits={"memory": 5})
    assert 'run/test is broken: "limits" has the unknown key "memory"' in server.refusal(repo.ask(pattern="test"))


def test_a_shunned_pattern_gives_way_to_the_one_before(repo, server):
    version = repo.pattern("test", command=["leaked"])
    server.sync()
    repo.shun(version)
    server.sync()
    assert Pattern.objects.get().settings == {"command": ["true"]}


def test_a_post_that_fossil_indexes_after_storing_it_is_not_lost(repo, server):
    """Fossil 2.21's forum form does so. This holds its second step back."""
    repo.web("admin", "/forume1", title="Hi", content=block("run", command=["true"]), submit="Submit")
    run = repo.newest()
    repo.sql("CREATE TABLE later AS SELECT * FROM event WHERE type = 'f'")
    repo.sql("DELETE FROM event WHERE type = 'f'")
    assert server.run(run) is None
    repo.sql("INSERT INTO event SELECT * FROM later")
    assert server.run(run).offered


def test_a_request_waits_for_the_rest_of_its_push(repo, server):
    run = repo.shell("true")
    repo.sql("INSERT INTO blob(rcvid, size, uuid) VALUES (0, -1, ?)", cards.name_of(b"the rest"))
    repo.sql("INSERT INTO phantom SELECT max(rid) FROM blob")
    assert server.run(run) is None
    repo.push("admin", b"the rest")
    assert server.run(run).offered


def test_a_stop_that_is_not_mirrored_yet_still_prevents_the_start(repo, server):
    run = repo.shell("true")
    server.sync()
    lease_id = server.node.claim().lease_id
    repo.tell("stop", run)
    assert server.node.call("start", lease_id).status_code == 410
    assert repo.kinds(run) == ["ended"]


def test_the_first_of_two_stops_stands(repo, server):
    run = repo.shell("true")
    server.begin()
    repo.tell("stop", run, note="first")
    repo.tell("stop", run, "admin", note="second")
    assert server.run(run).stop.startswith('Stopped by dev: "first"')


def test_a_claimed_run_follows_its_pattern_until_it_starts(repo, server):
    repo.pattern("test", command=["old"])
    run = repo.ask(pattern="test")
    server.sync()
    lease_id = server.node.claim().lease_id
    repo.pattern("test", command=["new"])
    assert server.node.call("start", lease_id).status_code == 410
    server.node.call("abandon", wire.Abandon(lease_id=lease_id, why="gave the run back"))
    server.begin()
    assert server.run(run).started["command"] == ["new"]


def test_a_run_whose_files_cannot_be_fetched_lets_others_pass_and_is_refused_in_the_end(repo, server):
    def give_back():
        lease_id = server.node.claim().lease_id
        assert lease_id.run == run
        server.node.call("abandon", wire.Abandon(lease_id=lease_id, why="gave it back", fetch_failure="It broke off"))

    repo.pattern("test", command=["true"])
    run, other = repo.ask(pattern="test"), repo.ask(pattern="test")
    server.sync()
    give_back()
    give_back()
    assert placement.waits_for(server.run(run)) == "Node local cannot fetch its files. It broke off. It is tried again."
    server.carry_out()
    assert server.run(other).outcome == "succeeded"
    for _ in range(6):
        assert server.run(run).state == "waiting"
        Run.objects.filter(hash=run).update(due=timezone.now())
        server.sweep()
        give_back()
    assert "It broke off. It was tried 8 times." in server.refusal(run)


def test_likely_mistakes_are_pointed_out(repo, server):
    repo.pattern("test", command=["true"], keep=["./"])
    assert 'Did you mean "test"?' in server.refusal(repo.ask(pattern="tset"))
    repo.pattern("slow", command=["true"], timeout=5)
    assert '"seconds" inside "limits"' in server.refusal(repo.ask(pattern="slow"))
    run = repo.ask(pattern="test", branch="mine")
    server.begin()
    assert 'unknown keys had no effect: "branch"' in repo.reports(run)[0].text


def test_a_stop_does_not_overtake_a_request_that_waits_for_its_push(repo, server):
    run = repo.shell("true")
    repo.sql("INSERT INTO blob(rcvid, size, uuid) VALUES (0, -1, ?)", "a" * 64)
    repo.sql("INSERT INTO phantom SELECT max(rid) FROM blob")
    repo.tell("stop", run, "admin")
    assert server.run(run) is None
    repo.sql("DELETE FROM phantom")
    assert server.run(run).outcome == "stopped"
