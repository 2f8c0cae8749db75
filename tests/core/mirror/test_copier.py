import os
import re
import shutil
import zlib

import pytest

from core.mirror import copier, models, reader, sync
from core.mirror.conversation import Topic
from ocxlib.fossil import artifacts, cards
from tests.support import block
from tests.support.repo import Repo
from tests.support.server import mirror


def assert_rebuilds_the_same(server):
    server.sync()
    live, receipts = mirror(), server.repo.repository.last_receipt()
    sync.rebuild(server.project)
    assert mirror() == live
    assert server.repo.repository.last_receipt() == receipts


def thread(server, root):
    server.sync()
    return [(each.sender, each.text, each.editor) for each in Topic(root, False).last_entries(server.project, 99)[0]]


def test_forum_posts_are_mirrored_with_their_edits_and_deletes(each_fossil, repo, server):
    repo.web("dev", "/forume1", title="Old title", content="First", mimetype="text/x-markdown", submit="Submit")
    root = repo.newest()
    reply, doomed = repo.post("Reply", "member", to=root), repo.post("Oops", to=root)
    assert thread(server, root) == [("dev", "First", ""), ("member", "Reply", ""), ("dev", "Oops", "")]
    edit = repo.post("Changed", "member", to=root, previous=reply)
    repo.post("Changed again", "dev2", to=root, previous=edit)
    repo.post("", to=root, previous=doomed)
    repo.post("First", root=root, previous=root, title="New title")
    assert thread(server, root) == [("dev", "First", "dev"), ("member", "Changed again", "dev2")]
    assert models.Thread.objects.get().title == "New title"
    assert models.Artifact.objects.get(hash=root).receipt.address == "127.0.0.1"
    assert_rebuilds_the_same(server)


def test_what_fossils_commands_write_is_mirrored(each_fossil, repo, server):
    def fossil(*arguments, stdin=b""):
        repo.fossil(*arguments, "--user", "dev", "-R", repo.path, stdin=stdin)
        server.sync()

    fossil("ticket", "add", "title", "It breaks", "comment", "Often", "status", "Open", "private_contact", "a@b")
    ticket = models.Ticket.objects.get()
    fossil("ticket", "change", ticket.uuid, "status", "Fixed", "+comment", ", indeed")
    assert models.Ticket.objects.get().fields == {"title": "It breaks", "comment": "Often, indeed", "status": "Fixed"}
    fossil("wiki", "create", "Notes", stdin=b"One")
    fossil("wiki", "commit", "Notes", stdin=b"Two")
    assert list(models.WikiVersion.objects.filter(name="Notes").values_list("text", flat=True)) == ["One", "Two"]
    fossil("wiki", "create", "Released", "--technote", "2026-01-02T03:04:05", stdin=b"At last")
    fossil("wiki", "commit", "Released!", "--technote", "2026-01-02T03:04:05", stdin=b"Really")
    assert list(models.Technote.objects.values_list("text", "shown_at__day")) == [("At last", 2), ("Really", 2)]
    (repo.home / "plan.txt").write_text("The plan")
    fossil("attachment", "add", "Notes", repo.home / "plan.txt")
    attachment = models.Attachment.objects.get()
    assert attachment.target == "Notes"
    assert repo.repository.read(attachment.content) == b"The plan"
    assert attachment.artifact.sender == "dev"
    assert_rebuilds_the_same(server)


def test_checkins_follow_their_branches_and_tags(each_fossil, repo, server):
    first, second = repo.commit({"a": "1"}), repo.commit({"a": "2"})
    side = repo.commit({"a": "3"}, branch="side")

    def checkin(name):
        server.sync()
        return models.Checkin.objects.values_list("branch", "tags").get(artifact__hash=name)

    assert checkin(second) == (("trunk", ["trunk"]))
    assert checkin(side) == (("side", ["side"]))
    repo.fossil("tag", "add", "v1", second, "--user", "dev", "-R", repo.path)
    assert checkin(second) == ("trunk", ["trunk", "v1"])
    repo.fossil("tag", "add", "--raw", "--propagate", "branch", first, "moved", "--user", "dev", "-R", repo.path)
    assert checkin(second)[0] == "moved"
    assert checkin(side)[0] == "side"
    assert_rebuilds_the_same(server)


def test_chat_is_mirrored_without_its_deleted_messages(each_fossil, repo, server):
    for text in ("Hello", "Secret", "Bye"):
        repo.web("dev", "/chat-send", form_page="/chat", msg=text, lmtime="2026-01-01T00:00:00")
    server.sync()
    assert models.ChatMessage.objects.count() == 3
    repo.web("dev", "/chat-delete/2", form_page="/chat", confirm="1")
    server.sync()
    assert list(models.ChatMessage.objects.values_list("sender", "text")) == [("dev", "Hello"), ("dev", "Bye")]
    assert_rebuilds_the_same(server)


def test_a_held_post_counts_once_approved_and_a_rejected_one_never(each_fossil, repo, server):
    repo.pattern("open", command=["true"], ask=["anyone"])
    held = []
    for _ in range(2):
        repo.web("moderated", "/forume1", title="Hi", content=block("run", pattern="open"), submit="Submit")
        held.append(repo.newest())
    approved, rejected = held
    assert server.run(approved) is None
    assert server.run(rejected) is None
    assert models.Post.objects.count() == 0
    repo.web("admin", "/forume2", form_page=f"/forumpost/{rejected}", fpid=rejected, reject="Reject")
    later = repo.post("This one reuses the rid")
    repo.web("admin", "/forume2", form_page=f"/forumpost/{approved}", fpid=approved, approve="Approve")
    assert server.run(approved).asker == "moderated"
    assert server.run(rejected) is None
    assert thread(server, later) == [("dev", "This one reuses the rid", "")]
    assert not models.Deferred.objects.exists()
    assert_rebuilds_the_same(server)


def test_a_phantom_is_mirrored_when_it_arrives(each_fossil, repo, server):
    root = repo.draft("The root")
    name = cards.name_of(root.encode())
    repo.post("The reply came first", to=name)
    assert len(thread(server, name)) == 1
    repo.push("dev", root)
    assert [text for _, text, _ in thread(server, name)] == ["The reply came first", "The root"]
    assert_rebuilds_the_same(server)


def test_a_delta_waits_for_its_base(each_fossil, repo, server):
    base, post = (repo.draft(f"{word} " + "and the same long text " * 20).encode() for word in ("Base", "Post"))
    for name, content in (("base", base), ("post", post)):
        (repo.home / name).write_bytes(content)
    repo.fossil("test-delta-create", repo.home / "base", repo.home / "post", repo.home / "delta")
    delta = (repo.home / "delta").read_bytes()
    # The state that Fossil leaves after receiving a delta first.
    name = repo.push("dev", b"a placeholder")
    stored = len(delta).to_bytes(4) + zlib.compress(delta)
    repo.sql(
        "UPDATE blob SET uuid = ?, content = ?, size = ? WHERE uuid = ?", cards.name_of(post), stored, len(post), name
    )
    repo.sql("INSERT INTO blob(rcvid, size, uuid) VALUES (0, -1, ?)", cards.name_of(base))
    repo.sql("INSERT INTO phantom SELECT max(rid) FROM blob")
    repo.sql("INSERT INTO delta SELECT max(rid) - 1, max(rid) FROM blob")
    assert thread(server, cards.name_of(post)) == []
    repo.push("dev", base)
    assert thread(server, cards.name_of(post))[0][1].startswith("Post")


def test_a_shunned_post_leaves_the_mirror(each_fossil, repo, server):
    root = repo.post("Spam")
    assert thread(server, root)
    repo.shun(root)
    assert thread(server, root) == []
    assert models.Thread.objects.count() == 0
    server.lose_database()
    assert thread(server, root) == []


def test_no_artifact_stops_the_sync(repo, server, monkeypatch):
    damaged = repo.post("Soon damaged")
    repo.sql("UPDATE blob SET content = ? WHERE uuid = ?", b"\0\0\0\4junk", damaged)
    repo.push("dev", os.urandom(5000), b"", b"D 2026\nZ nonsense\n")
    repo.post("\0 and a far date", date=artifacts.next_date().replace(year=9999))
    huge = repo.post("x" * (2 << 20) + "\n\n" + block("run", pattern="x"))
    cursed = repo.post(block("run", pattern="cursed"))
    find = reader.message_finder.find
    monkeypatch.setattr(
        reader.message_finder, "find", lambda text, **more: 1 / 0 if "cursed" in text else find(text, **more)
    )
    assert server.run(repo.ask("admin", command=["true"])).state == "waiting"
    assert server.findings(damaged) == ["unreadable"]
    assert server.findings(cursed) == ["unreadable"]
    assert models.Post.objects.filter(artifact__sender="ocx", text__contains=f"/info/{huge}").count() == 1
    assert models.Post.objects.count() == 5


def test_a_receipt_larger_than_a_batch_survives_an_interruption(repo, server, monkeypatch):
    monkeypatch.setattr(copier, "_BATCH", 4)
    repo.push("dev", *(repo.draft(f"Post {number}") for number in range(10)))

    def interrupt(step, done, total):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        sync.catch_up(server.project, interrupt)
    assert models.Post.objects.count() == 4
    server.sync()
    assert models.Post.objects.count() == 10


def test_a_restored_repository_is_mirrored_afresh(repo, server):
    repo.fossil("backup", repo.home / "backup", "-R", repo.path)
    forgotten = repo.post("After the backup")
    assert thread(server, forgotten)
    (repo.home / "restored").mkdir()
    with Repo(shutil.move(repo.home / "backup", repo.home / "restored/demo.fossil"), create=False) as restored:
        server.site.projects[0].path = restored.path
        server.site.save()
        restored.sql("UPDATE rcvfrom SET mtime = mtime - 1")
        new = restored.post("After the restore")
        restored.sql("UPDATE rcvfrom SET mtime = mtime - 1")
        assert thread(server, forgotten) == []
        assert len(thread(server, new)) == 1


def test_projects_stay_apart_and_get_copies_of_node_pages(repo, server, tmp_path):
    with Repo(tmp_path / "second.fossil") as second:
        server.attach(second)
        repo.pattern("test", command=["true"])
        assert 'no pattern "test"' in server.run(second.ask(pattern="test")).ended["note"]
        second.wiki("node/local", block("node", slots=99))
        repo.wiki("node/local", block("node", slots=5))
        server.sync()
        server.sweep()
        copy = second.fossil("wiki", "export", "node/local", "-R", second.path).decode()
        assert re.search(r'"slots": (\d+)', copy)[1] == "5"
        assert server.node.beat()["slots"] == 5
        receipts = second.repository.last_receipt()
        server.sweep()
        assert second.repository.last_receipt() == receipts
