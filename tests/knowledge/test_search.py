import pytest
from django.db import connection
from hypothesis import given, settings, strategies

from core.mirror import sync
from core.mirror.models import Artifact
from knowledge import documents, index, index_sync, indexer, receivers, texts
from knowledge.documents import Document
from ocxlib.fossil import artifacts, cards
from tests.support import block


def found(server, query, login="dev", **more):
    server.sync()
    return server.api(login).call("search", query=query, **more)["results"]


def kinds(*arguments, **more):
    return sorted(hit["kind"] for hit in found(*arguments, **more))


@pytest.fixture
def otters(server):
    repo = server.repo
    repo.commit({"docs/Rivers.MD": "\ufeff# Rivers\r\nOtters swim.\r\n", "otters.py": "otters = 1\n"})
    repo.commit({"side.md": "Otters on a branch\n"}, branch="side")
    repo.ticket(title="A fault", icomment="The otter is missing")
    return repo.wiki("Animals", "An OTTER eats fish."), repo.post("Who feeds the otters?")


def test_it_finds_each_kind_and_reads_it_at_its_version(server, otters):
    hits = {hit["kind"]: hit for hit in found(server, "Where is the ötter?")}
    assert {kind: hit["title"] for kind, hit in hits.items()} == {
        "file": "Rivers",
        "ticket": "A fault",
        "wiki": "Animals",
        "post": "A thread",
    }
    assert hits["wiki"]["id"] == otters[0]
    assert hits["wiki"]["text"] == "An OTTER eats fish."
    assert hits["wiki"]["matched"] == 1
    server.repo.wiki("Animals", "A beaver builds.")
    assert kinds(server, "otter") == ["file", "post", "ticket"]
    texts = [server.api("dev").call("read_source", id=hits[kind]["id"][:12])["text"] for kind in ("wiki", "file")]
    assert texts == ["An OTTER eats fish.", "# Rivers\nOtters swim.\n"]


@pytest.mark.parametrize(("capabilities", "kind"), [("j", "wiki"), ("o", "file"), ("r", "ticket"), ("2", "post")])
def test_a_reader_finds_only_what_fossil_would_show_them(server, otters, capabilities, kind):
    ids = {hit["kind"]: hit["id"] for hit in found(server, "otter")}
    server.repo.grant("member", capabilities)
    # With a limit of one, a filter after the ranking would leave three of these readers nothing.
    assert kinds(server, "otter", "member", limit=1) == kinds(server, "otter", "member", spread=True) == [kind]
    readable = [each for each in ids if server.api("member").send("read_source", id=ids[each]).status_code == 200]
    assert readable == [kind]
    assert server.browser("member").get("/projects/demo/search/?q=otter").text.count("<mark>") == 1


def test_it_follows_edits_removals_moderation_and_shunning(server, otters):
    repo, (page, post) = server.repo, otters
    assert len(found(server, "otter")) == 4
    repo.post("Who feeds the beavers?", previous=post, root=post)
    repo.commit({"new.md": "A beaver"})
    repo.web(
        "moderated",
        "/forume1",
        title="Held",
        content="An otter and a beaver",
        submit="Submit",
        mimetype="text/plain",
        form_page="/forume1",
    )
    assert kinds(server, "otter") == ["ticket", "wiki"]
    assert kinds(server, "beaver") == ["file", "post"]
    repo.shun(page)
    assert kinds(server, "otter") == ["ticket"]
    assert "No source" in server.api("dev").error("read_source", 404, id=page)


def test_a_ticket_is_one_result_under_its_present_title(server):
    ticket, _ = server.repo.ticket(title="Old name", comment="A walrus")
    server.repo.ticket(ticket=ticket, icomment="A seal, and a seal")
    server.repo.ticket(ticket=ticket, title="Mammals", comment="A seal")
    server.repo.ticket(title="Only a walrus in the title")
    assert [hit["title"] for hit in found(server, "seal mammals")] == ["Mammals"]
    assert [hit["title"] for hit in found(server, "walrus old")] == ["Only a walrus in the title"]


def test_requests_and_reports_are_not_searched(server):
    server.repo.pattern("zebra", command=["true"], checkout=False)
    server.repo.post("Please run zebra.\n\n" + block("run", pattern="zebra"))
    server.carry_out(log=b"zebra output\n")
    assert [hit["name"] for hit in found(server, "zebra output command")] == ["run/zebra"]


@pytest.mark.parametrize("mishap", ["rebuild", "lose_database", "delete", "damage"])
def test_the_index_is_rebuilt_when_it_is_lost_or_damaged(server, otters, mishap):
    before = found(server, "otter")
    if mishap == "rebuild":
        sync.rebuild(server.project)
    elif mishap == "lose_database":
        server.lose_database()
    elif mishap == "delete":
        index.path_of("demo").unlink()
    else:
        index.remove("demo")
        index.path_of("demo").write_bytes(b"junk" * 2000)
        assert "Try again" in server.api("dev").error("search", 503, query="otter")
    assert found(server, "otter") == before


def test_the_sync_worker_fills_it_in_batches_with_no_search(server):
    pages = (artifacts.WikiPage(date=artifacts.next_date(), user="dev", name=f"p{n}", text="x") for n in range(620))
    server.repo.push("dev", *pages)
    server.sync()
    assert receivers.settled(server.project) is True
    with index.opened("demo") as db:
        assert len(documents.versions(db, "wiki/p")) == 620


def test_the_page_keeps_text_as_text(server):
    server.repo.wiki("<b>Bold", "<script>otter</script>")
    server.sync()
    html = server.browser("dev").get("/projects/demo/search/", {"q": '"><i> otter'}).text
    assert "&lt;script&gt;<mark>otter</mark>&lt;/script&gt;" in html
    assert "<b>" not in html
    assert "<i>" not in html


def filled(db, pages):
    for definition in documents.TABLES.values():
        db.execute(f"CREATE {definition}")
    with index.writing(db):
        for number, (pack, text) in enumerate(pages):
            documents.replace(db, str(number), [Document("wiki", str(number), "", str(number), "", text, pack)])


def names(db, query, limit, **more):
    return [each.document["name"] for each in documents.search(db, query, "j", limit, **{"spread": False} | more)]


def test_any_text_is_a_query():
    with index.opened("any") as db:
        filled(db, [("", "an otter near a river")])

        @settings(max_examples=60)
        @given(
            strategies.text()
            | strategies.lists(strategies.sampled_from(['"', "*", "NEAR(", "AND", "-", "body:", "^", "\0"])).map(
                " ".join
            )
        )
        def check(text):
            assert names(db, f"otter {text}", 5) == ["0"]
            assert names(db, text, 5) in ([], ["0"])

        check()


def test_a_large_pack_does_not_starve_a_small_one_nor_common_words_a_good_page():
    pages = [("large", "otter otter river")] * 2100 + [
        ("small", "an otter, a river and more words"),
        ("weak", "river " + "x " * 900),
    ]
    with index.opened("large") as db:
        filled(db, [*pages, *[("", "filler words")] * 4000, ("", "river heron")])
        assert "2100" not in names(db, "otter river", 5)
        assert "2100" in names(db, "otter river", 3, spread=True)
        assert "2101" not in names(db, "otter river", 5, spread=True)
        assert names(db, "otter", 5, pack="small") == ["2100"]
        assert index.candidate_queries({"river": 2103, "heron": 1, "otter": 2101}) == [
            '"heron"',
            '("heron") AND ("otter" OR "river")',
            '("otter") AND ("river")',
        ]
        assert names(db, "heron otter river", 3)[0] == "6102"
        assert len(names(db, "heron filler", 3)) == 3


def test_a_long_page_is_found_by_its_passage():
    text = "Lorem ipsum.\n\n" * 1000 + "The heron waits."
    assert "".join(part for _, part in texts.passages(text)) == text
    with index.opened("long") as db:
        filled(db, [("", text)])
        (hit,) = documents.search(db, "heron", "j", 5, spread=False)
    assert 0 < len(text) - hit.offset <= texts.PASSAGE_CHARACTERS


def test_a_post_is_found_as_last_edited_under_its_present_title(server):
    root = server.repo.post("A question")
    reply = server.repo.draft("A walrus", to=root)
    server.repo.post("A seal", to=root, previous=cards.name_of(reply.encode()))
    assert kinds(server, "seal") == ["post"]
    server.repo.push("dev", reply)
    assert kinds(server, "walrus") == []
    server.repo.post("A question", previous=root, root=root, title="Renamed")
    assert [hit["title"] for hit in found(server, "seal")] == ["Renamed"]


def test_a_tickets_description_is_found_beside_a_comment_that_came_with_it(server):
    ticket, _ = server.repo.ticket(title="A fault", comment="A walrus", icomment="A seal")
    server.repo.ticket(ticket=ticket, **{"+comment": ", and an orca"})
    assert kinds(server, "walrus") == kinds(server, "seal") == kinds(server, "orca") == ["ticket"]
    server.repo.ticket(ticket=ticket, comment="A whale")
    assert kinds(server, "walrus") == []
    assert kinds(server, "seal") == ["ticket"]


def test_an_artifact_is_not_taken_before_the_mirror_has_read_it(server):
    """Another process mirrors it just before the step asks for its batch."""
    page, taken = server.repo.wiki("Notes", "An otter"), []
    server.sync()
    section = index_sync.Section("trial", {}, lambda db, project, batch: taken.extend(each.hash for each in batch))

    def meanwhile(execute, sql, *more):
        if sql.endswith("LIMIT 500"):
            Artifact.objects.filter(hash=page).update(unread=True)
        return execute(sql, *more)

    with index.opened("demo") as db, connection.execute_wrapper(meanwhile):
        section.catch_up(db, server.project, 5)
    assert bool(taken)
    assert page not in taken


def test_a_title_and_a_summary_are_taken_from_the_markdown():
    text = "# About C# ##\n\n| A | table |\n\nThe first\nwords.\n\nMore."
    assert texts.title_of(text, "") == "About C#"
    assert texts.title_of("# C#", "") == "C#"
    assert texts.summary_of(text) == "The first words."


@pytest.mark.parametrize("spread", [False, True])
def test_a_long_page_or_ticket_crowds_out_no_other(server, spread):
    with indexer.SECTION.current(server.project) as db:
        page = Document("wiki", "Long", "Long", "a", "/", f"{'Otter ' * 150}\n\n" * 300)
        documents.replace(db, "long", [page])
        documents.replace(db, "ticket", [Document("ticket", "t", "Talk", "b", "/", "Otter, otter")] * 150)
        documents.replace(db, "short", [Document("wiki", "Short", "Short", "c", "/", "An otter, and " + "more " * 90)])
        hits = documents.search(db, "otter", "jor2", 5, spread=spread)
    assert sorted(hit.document["name"] for hit in hits) == ["Long", "Short", "t"]


def test_a_long_file_is_searched_as_far_as_it_can_be_and_is_named(server):
    server.repo.commit({"long.md": "An otter\n\n" + "water " * 400_000})
    server.sync()
    found = server.api("dev").call("search", query="otter")
    assert [hit["name"] for hit in found["results"]] == ["long.md"]
    assert "first 2 MiB" in found["note"]
    assert "long.md</a>" in server.browser("dev").get("/projects/demo/search/?q=heron").text


def test_every_word_of_a_long_query_counts_or_it_is_refused(server):
    server.repo.wiki("Notes", "An otter")
    server.sync()
    words = [f"word{number}" for number in range(1000)]
    assert len(server.api("dev").call("search", query=" ".join([*words[:900], "otter"]))["results"]) == 1
    assert "up to 1000 different words" in server.api("dev").error("search", 400, query=" ".join([*words, "otter"]))
