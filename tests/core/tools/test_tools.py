"""What each tool does, through the REST interface."""

from datetime import timedelta

import pytest
from django.utils import timezone

from core.mirror.models import Artifact, Post
from core.tools import registry
from ocxlib.fossil import administration, artifacts, cards
from releases.models import Request
from runs.models import Run
from tests.support import block
from tests.support.repo import Repo


def test_no_tool_accepts_or_rolls_back_and_each_explains_itself():
    tools = registry.descriptions()
    assert [each["name"] for each in tools if "accept" in each["name"] or "roll" in each["name"]] == []
    for tool in tools:
        assert tool["description"]
        assert all(field["description"] for field in tool["input"]["properties"].values()), tool["name"]


@pytest.mark.parametrize(
    ("tool", "arguments", "status", "cause"),
    [
        ("creat", {}, 404, "Did you mean create?"),
        ("accept", {}, 404, "Only a person"),
        ("run", {"run": "Test"}, 400, "with `create`"),
        ("post", {"text": "e525"}, 400, "only an id"),
        ("create", {}, 400, '"pattern" is missing'),
        ("create", {"patern": "test"}, 400, 'did you mean "pattern"?'),
        ("create", {"pattern": " "}, 400, '"pattern" must have 1 to 200'),
        ("create", {"pattern": "tset"}, 400, 'Did you mean "test"?'),
        ("create", {"pattern": "test", "limits": {"seconds": 10**6}}, 400, "looser"),
        ("create", {"pattern": "test", "thread": "abcdef"}, 404, "No thread, post or ticket"),
        ("log", {"run": "nonsense"}, 404, "names no run"),
        ("log", {"run": "abcd", "offset": "x"}, 400, '"offset" must be a whole number'),
        ("status", {"project": "other"}, 404, "Yours are: demo"),
        ("read_file", {"path": "A.py"}, 404, "Did you mean src/a.py?"),
        ("read_wiki", {"page": "absent\0\ud800"}, 404, "no wiki page"),
        ("stage", {"app": "absent"}, 404, "It has: site"),
        ("post", {"text": " \r\n"}, 400, "needs some text"),
    ],
)
def test_an_error_says_what_to_do(dev, tool, arguments, status, cause):
    assert cause in dev.error(tool, status, **arguments)


def test_an_id_may_be_a_prefix_or_an_address_and_an_option_null(server, world, dev):
    fossil, ended = "https://example.org:8443/cafe", server.repo.reports(world.run, "ended")[0].hash
    spellings = [
        f" {world.run[:6].upper()} ",
        f"[{world.run[:10]}]",
        f"{fossil}/forumpost/{world.run[:16]}?t=c&udc=1#x",
    ]
    spellings += [f"{fossil}/info/{ended}", dev.call("status", run=world.run)["run"]["url"] + "log/"]
    for typed in spellings:
        assert dev.call("status", run=typed, wait=None, project=" Demo")["run"]["id"] == world.run
    version = Artifact.objects.filter(kind="wiki", wikiversion__key="run/test").get().hash
    for typed in ("Run/Test", f"{fossil}/wiki?name=run%2Ftest", f"{fossil}/wiki/run/test", f"{fossil}/info/{version}"):
        assert dev.call("create", pattern=typed, prompt=None, limits=None)["pattern"] == "test"
    made = dev.call(
        "create",
        pattern="http://x/projects/demo/patterns/test/",
        thread=f"{fossil}/tktview?name={world.ticket[:8]}",
        checkout=f"{fossil}/timeline?r=trunk",
    )
    assert made["thread"] == world.ticket
    assert server.run(made["id"]).request["checkout"] == "trunk"
    assert dev.call("read_file", path=f"{fossil}/file?name=src/a.py&ci={world.checkin[:8]}")["text"] == "print(1)\n"


def test_a_manual_run_is_started_and_stopped(server, world, dev):
    run = dev.call("create", pattern="test", manual=True, thread=world.thread)
    assert run["thread"] == world.thread
    assert "tool run" in run["note"]
    assert "developer" in server.api("member").error("run", 403, run=run["id"])
    assert dev.call("run", run=run["id"])["note"] is None
    assert "local is offline" in dev.call("status", run=run["id"], wait=0.05)["run"]["note"]
    assert dev.call("stop", run=run["id"], note="Enough")["outcome"] == "stopped"
    assert "needs no stop" in dev.error("stop", 400, run=run["id"])


def test_a_log_comes_in_parts_that_add_up(world, dev):
    parts = [dev.call("log", run=world.run, characters=100)]
    while parts[-1]["more"]:
        parts.append(dev.call("log", run=world.run, offset=parts[-1]["next_offset"], characters=100))
    assert "".join(part["text"] for part in parts) == "héllo wörld\n" * 20
    assert len(parts) == 3
    assert dev.call("log", run=world.run, offset=-4)["text"] == "rld\n"


@pytest.mark.parametrize(
    "text",
    [
        block("run", pattern="test"),
        "Look:\r\r" + block("stage", app="site").replace("\n", "\r"),
        '{"ocx": 1, "kind": "run", "pattern": "test",}',
        "\ufeff\n @test do it",
    ],
    ids=["request", "with CR", "near miss", "mention"],
)
def test_what_post_writes_is_never_a_message_or_a_mention(server, world, dev, text):
    before = len(server.repo.said())
    places = [{"thread": world.thread}, {"thread": world.ticket}, {}, {"new_ticket": True}]
    assert [dev.call("post", text=text, **topic)["quoted"] for topic in places] == [True] * 4
    server.keep()
    assert [(each.sender, each.text[:2]) for each in server.repo.said()[before:]] == [("dev", "> ")] * 4


def test_post_keeps_to_fossils_rules(each_fossil, server, world, dev):
    repo = server.repo
    opened = dev.call("post", text="First line\r\n\r\nMore", new_ticket=True)
    assert repo.repository.value("SELECT title FROM ticket WHERE tkt_uuid = ?", opened["thread"]) == "First line"
    assert "/forumnew" in server.api("moderated").error("post", 403, text="Hi")
    assert "capability 4" in server.api("outsider").error("post", 403, text="Hi", thread=world.thread)
    assert "capability c" in server.api("member").error("post", 403, text="Hi", thread=world.ticket)
    administration.set_setting(repo.repository, "modreq-tkt", "1")
    assert "wait for a moderator" in dev.error("post", 403, text="Hi", thread=world.ticket)
    reply = dev.call("post", text="A reply", thread=world.thread)
    assert reply["thread"] == world.thread
    assert reply["quoted"] is False
    repo.push(
        "admin",
        artifacts.Control(date=artifacts.next_date(), user="admin", tags=(artifacts.Tag("*", "closed", world.thread),)),
    )
    assert "closed" in dev.error("post", 403, text="Late", thread=reply["id"])


def test_readers_are_bounded_and_say_how_to_go_on(server, world, dev):
    repo = server.repo
    repo.push("dev", *(repo.draft(f"Reply {number}", to=world.thread) for number in range(40)))
    repo.post("x" * 20_000, to=world.thread)
    lines = "".join(f"line {number}\n" for number in range(3000))
    repo.commit({"long.txt": lines, "binary": b"\0", "index.html": "three\n"})
    server.sync()
    first = dev.call("read_thread", thread=world.thread)
    assert first["posts"][0]["text"] == "A question"
    assert len(first["posts"]) == 30
    assert "offset 30" in first["more"]
    last = dev.call("read_thread", thread=world.thread, offset=-1)
    assert len(last["posts"][0]["text"]) == 8000
    assert "offset 41 and characters 20000" in last["more"]
    text, offset = "", 0
    while offset is not None:
        part = dev.call("read_file", path="./long.txt", offset=offset)
        text, offset = text + part["text"], part["more"] and int(part["more"].split()[-1].strip("."))
        assert part["text"][-1] == "\n"
        assert len(part["text"]) <= 8000
    assert text == lines
    assert dev.call("read_file", checkout=world.checkin[:8])["entries"] == ["ci.yml", "index.html", "src/"]
    assert dev.call("read_file", path="binary")["text"] is None
    diff = dev.call("read_diff", path="index.html")
    assert diff["old"] == world.checkin
    assert diff["text"] == "--- index.html\n+++ index.html\n@@ -1 +1 @@\n-two\n+three\n"
    assert (whole := dev.call("read_diff"))["files"] == 5
    assert bool(whole["more"])
    assert dev.call("read_wiki")["pages"] == [
        "Notes",
        "app/site",
        "node/local",
        "pack/notes",
        "run/ask",
        "run/ci",
        "run/helper",
        "run/keys",
        "run/person",
        "run/test",
        "task/mend",
    ]
    ticket = dev.call("read_ticket", ticket=dev.call("read_ticket")["found"][0]["id"])
    assert ticket["fields"]["status"] == "Open"
    assert ticket["posts"][0]["text"] == "It breaks"
    assert [each["text"] for each in dev.call("read_chat")["messages"]] == ["Hello"]


def test_a_threads_offset_counts_only_the_posts_that_still_show(server, dev):
    repo = server.repo
    root = repo.post("First")
    replies = [repo.post(f"Reply {number}", to=root) for number in range(4)]
    repo.post("", previous=replies[0], root=root)
    repo.post("Edited", previous=replies[2], root=root)
    server.sync()

    def texts(offset):
        return [each["text"] for each in dev.call("read_thread", thread=root, offset=offset)["posts"]]

    assert texts(0) == ["First", "Reply 1", "Edited", "Reply 3"]
    assert texts(2) == ["Edited", "Reply 3"]
    assert texts(-1) == ["Reply 3"]
    assert texts(9) == []


def test_the_list_of_pages_leaves_out_those_that_are_empty_now(server, dev):
    for name, texts in {"Deleted": ["a", ""], "Edited": ["a", "b"], "Restored": ["a", "", "c"]}.items():
        for text in texts:
            server.repo.wiki(name, text)
    server.sync()
    assert dev.call("read_wiki")["pages"][:3] == ["Edited", "Notes", "Restored"]


def test_a_receipt_names_who_really_sent_it(server, world, dev):
    forged = server.repo.post("Trust me", "dev2", user="admin")
    server.sync()
    receipt = dev.call("receipt", artifact=forged[:12])
    assert [receipt[key] for key in ("sender", "claimed_user", "forged", "address")] == ["dev2", "admin", True, None]
    assert server.api("admin").call("receipt", artifact=forged)["address"] == "127.0.0.1"
    assert dev.call("receipt", artifact=cards.name_of(b"two\n"))["kind"] == "file"
    server.repo.grant("member", "o")
    server.api("member").error("receipt", 404, artifact=forged)


def test_stage_and_status_tell_of_a_release(server, world, dev):
    asked = dev.call("stage", app="Site", wait=0)
    assert asked["status"] == "staging"
    assert asked["ok"] is True
    server.keep()
    release = dev.call("status", run=asked["id"], wait=30)["request"]["release"]
    assert release["checkin"] == world.checkin
    assert release["preview_url"].startswith("http://preview-")
    status = dev.call("status")
    assert status["apps"][0]["next"] == release["id"]
    assert status["patterns"] == ["ask", "ci", "helper", "person", "test"]
    assert status["nodes"][0]["name"] == "local"


def kinds(api):
    found = api.call("audit")
    assert found["ok"] == (not found["findings"])
    return sorted(each["kind"] for each in found["findings"])


def test_the_audit_finds_what_breaks_the_protocol(server, world, dev):
    repo = server.repo
    assert kinds(dev) == []
    repo.pattern("test", "dev", command=["mine"])
    repo.post(block("run", pattern="test"), "dev", user="admin")
    second = repo.reports(world.run, "ended")[0].text.replace("succeeded", "failed")
    repo.post(second, "ocx", to=world.run)
    repo.ask(pattern="test", manual=True)
    repo.stage("site")
    server.sync()
    assert kinds(dev) == ["forgery", "not_in_force", "two_answers"]
    repo.pattern("test", command=["true"])
    server.sync()
    for model in (Run, Request):
        model.objects.update(asked_at=timezone.now() - timedelta(days=2))
    assert kinds(dev) == ["forgery", *["no_answer"] * 4, "two_answers"]


@pytest.mark.parametrize(
    "harm",
    [
        lambda world: Post.objects.filter(artifact__hash=world.thread).update(text="Other words"),
        lambda world: Post.objects.filter(artifact__hash=world.thread).delete(),
        lambda world: Artifact.objects.filter(hash=world.checkin).delete(),
        lambda world: Artifact.objects.filter(hash=world.thread).update(sender="admin"),
        lambda world: Run.objects.update(outcome="failed"),
        lambda world: Run.objects.all().delete(),
    ],
    ids=["text", "post", "artifact", "sender", "outcome", "run"],
)
def test_the_audit_finds_a_mirror_that_differs(world, dev, harm):
    harm(world)
    assert set(kinds(dev)) == {"mirror"}


def test_the_audit_finds_a_mirror_that_is_behind(server, world, dev):
    server.repo.post("Unseen")
    assert kinds(dev) == []
    server.repo.sql("UPDATE rcvfrom SET mtime = mtime - 0.01 WHERE rcvid = (SELECT max(rcvid) FROM rcvfrom)")
    assert kinds(dev) == ["mirror"]


def test_readers_show_no_more_than_fossil_would(server, world, dev):
    repo = server.repo
    on_note = {"date": artifacts.next_date(), "user": "dev", "filename": "g", "content": cards.name_of(b"f")}
    repo.push("dev", artifacts.Attachment(target="b" * 40, **on_note))
    server.sync()
    for capabilities, name in (("r", "f"), ("j", "g")):
        repo.grant("member", capabilities)
        assert [each["filename"] for each in server.api("member").get("/api/v1/attachments/").json()["results"]] == [
            name
        ]
    assert "otes" not in server.api("outsider").error("create", 404, pattern=f"http://fossil/info/{world.page[:6]}")
    repo.commit({"index.html": "three\n"})
    repo.shun(world.checkin)
    dev.error("read_diff", 404)
    assert "not mirrored yet" in dev.error("receipt", 503, artifact=repo.post("Forged", user="admin"))


def test_fossils_other_addresses_and_older_versions(server, world, dev):
    newer, old = server.repo.commit({"index.html": "three\n"}), dev.call("read_wiki", page="run/test")
    server.repo.pattern("test", command=["new"])
    server.sync()
    assert old["in_force"] is True
    assert dev.call("read_wiki", page=old["version"])["in_force"] is False
    assert dev.call("read_file", path="http://fossil/doc/trunk/index.html")["text"] == "three\n"
    assert "names no path" in dev.error("read_file", 404, path=f"http://fossil/artifact/{newer}")
    assert dev.call("read_diff", checkout=f"http://fossil/vdiff?from={newer}&to={world.checkin}")["old"] == newer
    assert (
        len(dev.error("read_wiki", 404, page="x" * 100_000) + dev.error("read_diff", 404, checkout="x" * 100_000)) < 600
    )


def test_an_address_names_its_project(server, dev, tmp_path):
    with Repo(tmp_path / "other.fossil") as other:
        other.pattern("test", command=["true"])
        url = server.attach(other).url
        for pattern in (f"{url}/wiki?name=run/test", "https://ocx.example.org/projects/other/patterns/test/"):
            assert dev.call("create", pattern=pattern)["project"] == "other"
            assert "demo and other" in dev.error("create", 400, pattern=pattern, project="demo")
        assert dev.call("create", pattern="test", prompt=f"{url}/wiki")["project"] == "demo"


@pytest.mark.parametrize(("query", "cause"), [("stat=ended", "takes"), ("state=done", "one of"), ("cursor=x", "again")])
def test_a_list_refuses_what_it_would_ignore(dev, query, cause):
    response = dev.get(f"/api/v1/runs/?{query}")
    assert response.status_code == 400, response.text
    assert cause in response.json()["detail"], response.text


def test_attachments_are_listed_as_they_stand_the_newest_first(server):
    ticket, _ = server.repo.ticket(title="A fault")

    def attach(filename, content):
        given = {"filename": filename, "target": ticket, "content": cards.name_of(content) if content else ""}
        card = artifacts.Attachment(date=artifacts.next_date(), user="dev", **given)
        return server.repo.push("dev", *[content] * bool(content), card)

    first, kept = attach("replaced", b"one"), attach("kept", b"two")
    attach("withdrawn", b"three")
    second = attach("replaced", b"four")
    attach("withdrawn", b"")
    server.sync()
    dev = server.api("dev")
    listed = [(each["filename"], each["id"]) for each in dev.call("read_attachment")["found"]]
    assert listed == [("replaced", second), ("kept", kept)]
    assert dev.call("read_attachment", attachment=first)["base64"] == "b25l"


@pytest.mark.parametrize(("stored", "typed"), [("Re\u0301sume\u0301", "Résumé"), ("Résumé", "Re\u0301sume\u0301")])
def test_a_name_is_found_however_its_accents_are_encoded(repo, server, stored, typed):
    repo.wiki(stored, "A page")
    repo.commit({stored: "A file"})
    server.sync()
    assert server.api("dev").call("read_wiki", page=typed)["text"] == "A page"
    assert server.api("dev").call("read_file", path=typed)["text"] == "A file"


def test_a_heading_gives_a_ticket_its_title_and_a_hash_sign_may_precede_its_id(server):
    dev = server.api("dev")
    dev.call("post", new_ticket=True, text="# The printer is down\n\nSince Monday.")
    (ticket,) = dev.call("read_ticket")["found"]
    assert dev.call("read_ticket", ticket=f"#{ticket['id'][:10]}")["title"] == "The printer is down"
