import html
import re
from itertools import islice

import pytest
from django.db import connection
from hypothesis import given, settings, strategies

from core.mirror import sync
from core.mirror.models import Artifact
from knowledge import documents, file_index, index, index_sync, indexer, ranking, receivers, texts
from knowledge.documents import Document
from knowledge.query import Query
from ocxlib.fossil import administration, artifacts, cards
from tests.support import as_read, block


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
        "code": "otters.py",
        "ticket": "A fault",
        "wiki": "Animals",
        "post": "A thread",
    }
    assert hits["wiki"]["id"] == otters[0]
    assert hits["wiki"]["text"] == "An OTTER eats fish."
    assert hits["wiki"]["matched"] == 1
    server.repo.wiki("Animals", "A beaver builds.")
    assert kinds(server, "otter") == ["code", "file", "post", "ticket"]
    texts = [server.api("dev").call("read_source", id=hits[kind]["id"][:12])["text"] for kind in ("wiki", "file")]
    assert texts == ["An OTTER eats fish.", "# Rivers\nOtters swim.\n"]


@pytest.mark.parametrize(
    ("capabilities", "theirs"), [("j", ["wiki"]), ("o", ["code", "file"]), ("r", ["ticket"]), ("2", ["post"])]
)
def test_a_reader_finds_and_counts_only_what_fossil_would_show_them(server, otters, capabilities, theirs):
    ids = {hit["kind"]: hit["id"] for hit in found(server, "otter")}
    server.repo.grant("member", capabilities)
    api, browser = server.api("member"), server.browser("member")
    # With this limit, a filter after the ranking would leave most of these readers nothing.
    assert kinds(server, "otter", "member", limit=len(theirs)) == theirs
    assert kinds(server, "otter", "member", spread=True) == theirs
    assert api.call("search", query="otter")["counts"] == dict.fromkeys(theirs, 1)
    assert kinds(server, "otter", "member", kind="code") == ["code"] * ("code" in theirs)
    assert sorted(each for each in ids if api.send("read_source", id=ids[each]).status_code == 200) == theirs
    assert (
        sorted(each for each in ids if browser.get(f"/projects/demo/sources/{ids[each]}/").status_code == 200) == theirs
    )
    assert browser.get("/projects/demo/search/?q=otter").text.count('class="title') == len(theirs)


def test_it_follows_edits_removals_moderation_and_shunning(server, otters):
    repo, (page, post) = server.repo, otters
    assert len(found(server, "otter")) == 5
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
    page = server.browser("dev").get("/projects/demo/search/", {"q": '"><i> otter'}).text
    assert "&lt;script&gt;<mark>otter</mark>&lt;/script&gt;" in page
    assert "<b>" not in page
    assert "<i>" not in page


def filled(db, pages):
    for definition in documents.TABLES.values():
        db.execute(f"CREATE {definition}")
    with index.writing(db):
        for number, (pack, text) in enumerate(pages):
            documents.replace(db, str(number), [Document("wiki", str(number), "", str(number), "", text, pack)])


def best(db, query, limit, spread=False, **more):
    ranked = ranking.Ranking(db, Query.parse(query), documents.CAPABILITIES, **more)
    return [ranked.found(each) for each in islice(ranked.best(spread=spread), limit)]


def names(*arguments, **more):
    return [each.document["name"] for each in best(*arguments, **more)]


def test_any_text_is_a_query():
    with index.opened("any") as db:
        filled(db, [("", "an otter near a river")])

        @settings(max_examples=300, deadline=None)
        @given(
            strategies.text()
            | strategies.lists(strategies.sampled_from(['"', "*", "NEAR(", "AND", "-", "body:", "^", "\0"])).map(
                " ".join
            )
        )
        def check(text):
            assert names(db, f"otter {text}", 5) == ["0"] or Query.parse(f"otter {text}").has_phrase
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
        assert ranking.candidate_queries({"river": 2103, "heron": 1, "otter": 2101}) == [
            "heron",
            "(heron) AND (otter OR river)",
            "(otter) AND (river)",
        ]
        listed = names(db, "heron otter river", 1000)
        assert len(set(listed)) == 1000
        assert names(db, "heron otter river", 20) == listed[:20]
        assert ranking.Ranking(db, Query.parse("otter"), ["wiki"]).count("wiki") == 1001
        assert names(db, "heron otter river", 3)[0] == "6102"
        assert len(names(db, "heron filler", 3)) == 3


def test_a_long_page_is_found_by_its_passage():
    text = "Lorem ipsum.\n\n" * 1000 + "The heron waits."
    assert "".join(part for _, part in texts.passages(text)) == text
    with index.opened("long") as db:
        filled(db, [("", text)])
        (hit,) = best(db, "heron", 5)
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
        hits = best(db, "otter", 5, spread)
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


def test_code_is_found_by_an_identifier_its_parts_and_its_path(server):
    code = "import os\n" * 900 + "def parseHTTPRequest(raw_bytes):\n    return '<b>'\n"
    files = {"src/wire_format.py": code, "notes.py": "# parse a request\n", "logo.png": "\0PNG parseHTTPRequest"}
    server.repo.commit(files | {"node_modules/x/index.js": code})
    for query in ("parseHTTPRequest", "parse_http_request", '"http request"', "HttpRequest", "rawBytes", "bytes"):
        (hit,) = found(server, query)
        assert (hit["kind"], hit["name"], hit["line"]) == ("code", "src/wire_format.py", 901), query
    assert "return '<b>'" in hit["text"]
    assert [each["name"] for each in found(server, "wire")] == ["src/wire_format.py"]
    assert [each["name"] for each in found(server, "logo")] == ["logo.png"]
    page = server.browser("dev").get(hit["passage_url"]).text
    assert re.search(r'id="passage"\s*>\s*<span[^>]*>def parseHTTPRequest', page)
    assert "&lt;b&gt;" in page


def test_a_large_checkout_is_indexed_in_turns(server, monkeypatch):
    server.repo.commit({f"{number}.py": f"otter = {number}" for number in range(40)})
    server.sync()
    monkeypatch.setattr(file_index, "_TURN_SECONDS", 0.002)
    while not receivers.settled(server.project):
        pass
    assert server.api("dev").call("search", query="otter")["total"] == 40


def test_results_are_counted_paged_and_filtered(server):
    pages = (
        artifacts.WikiPage(date=artifacts.next_date(), user="dev", name=f"p{n}", text="An otter") for n in range(33)
    )
    server.repo.push("dev", *pages)
    server.repo.commit({"a.py": "otter()"})
    server.repo.ticket(ticket=server.repo.ticket(title="Otter", icomment="An otter")[0], icomment="The otter again")
    server.sync()
    api, browser = server.api("dev"), server.browser("dev")
    first, second = (api.call("search", query="otter", limit=20, offset=offset) for offset in (0, 20))
    assert first["total"] == 35
    assert first["counts"] == {"wiki": 33, "code": 1, "ticket": 1}
    assert "offset 20" in first["more"]
    assert second["more"] is None
    assert len({hit["name"] for hit in first["results"] + second["results"]}) == 35
    assert kinds(server, "otter", kind=" Code, tickets") == ["code", "ticket"]
    assert "Choose from wiki" in api.error("search", 400, query="otter", kind="wicki")
    shown = [browser.get("/projects/demo/search/", {"q": "otter", "page": page}).text for page in (1, 2, 3)]
    assert [each.count('class="title') for each in shown] == [20, 15, 0]
    assert "35 results" in as_read(shown[0])
    assert "q=otter&amp;page=2" in shown[0]
    assert "no such page" in as_read(shown[2])
    assert "1 result " in as_read(browser.get("/projects/demo/search/?q=otter&kind=code").text)


def test_a_result_opens_at_its_passage(server):
    text = "# Saga\n\n" + "Waves roll.\n\n" * 700 + "A **kraken** [sleeps](/wiki?name=Bed). [x](javascript:a())\n\nEnd"
    server.repo.wiki("Saga", text + "\n\n<script>alert(1)</script> <img src=x onerror=alert(1)>")
    server.sync()
    browser = server.browser("dev")
    link = re.search(r'href="([^"]*/sources/[^"]*)"', browser.get("/projects/demo/search/?q=kraken").text)[1]
    assert link.endswith("#passage")
    page = browser.get(html.unescape(link)).text
    assert (
        f'<p id="passage">A <strong><mark>kraken</mark></strong> <a href="{server.project.url}/wiki?name=Bed"' in page
    )
    for unsafe in ("<script>alert", "<img src=x", 'href="javascript'):
        assert unsafe not in page


def test_fossils_own_markup_is_plain_in_an_excerpt(server):
    text = "<h1>Holts</h1><p>An <b>ot</b>ter &amp; a [/wiki?name=Pike|pike] <verbatim>a[0]</verbatim></p>"
    server.repo.push(
        "dev", artifacts.WikiPage(date=artifacts.next_date(), user="dev", name="H", text=text, mimetype="")
    )
    (hit,) = found(server, "otter")
    assert hit["title"] == "Holts"
    assert hit["text"] == "Holts An otter & a pike a[0]"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.md", "Setup: the basics\n====\n\nAn otter"),
        ("a.md", "\ufeff---\r\ntitle: Setup: the basics\r\n---\r\n## Part\r\nAn otter"),
        ("a.mdx", '+++\ntitle = "Setup: the basics"\n+++\nAn otter'),
        ("a.md", "<!-- A licence -->\n[![CI](b.svg)](ci)\n\n# Setup: the *basics* {#top}\nAn otter"),
        ("a.rst", ".. _top:\n\n=================\nSetup: the basics\n=================\n\nAn otter"),
        ("a.txt", "Setup: the basics\n-----------------\nAn otter"),
    ],
)
def test_a_checked_in_document_has_its_own_title(path, text):
    assert file_index.title_of(path, file_index.text_of(path, text.encode())) == "Setup: the basics"


@pytest.mark.parametrize(("path", "text"), [("a.md", "Run:\n```\n# a comment\n```"), ("a.txt", "# pinned\ndjango")])
def test_a_comment_is_no_title(path, text):
    assert file_index.title_of(path, text) == path


def test_odd_front_matter_does_not_stop_the_index(server):
    titles = {"a.md": r'"\ud800\0"', "b.md": r'"\UFFFFFFFF"', "c.md": "&a [*a]", "d.md": "[" * 5000}
    server.repo.commit({path: f"---\ntitle: {title}\n---\nAn otter" for path, title in titles.items()})
    assert len(found(server, "\x1b[32motter\x1b[0m")) == len(titles)


def test_the_files_follow_the_main_branch(server):
    repo = server.repo
    repo.commit({"a.py": "otter"})
    repo.commit({"b.py": "otter"}, branch="next")
    assert [hit["name"] for hit in found(server, "otter")] == ["a.py"]
    administration.set_setting(repo.repository, "main-branch", "next")
    assert [hit["name"] for hit in found(server, "otter")] == ["b.py"]


def test_a_file_is_not_named_by_its_path_on_a_private_branch(server):
    repo = server.repo
    repo.commit({"z.py": "otter"})
    private = repo.commit({"a-secret.py": "otter"}, branch="mine")
    repo.sql("INSERT INTO private SELECT rid FROM blob WHERE uuid = ?", private)
    (hit,) = found(server, "otter")
    assert server.api("dev").call("read_source", id=hit["id"])["name"] == "z.py"
