import html

import pytest
from click.testing import CliRunner
from django.core.files.uploadedfile import SimpleUploadedFile

from core.accounts import people
from core.mirror import outbox
from knowledge import commands, packs
from knowledge.imports import services
from knowledge.models import Pack
from ocxlib.errors import NotAllowed, OcxError
from tests.support import as_read, block
from tests.support import documents as samples
from tests.support.server import as_shown, mirror

TOP = "/projects/demo"
OCC = {
    "manifest.yaml": "name: River Life\r\nversion: 1.10\r\nsummary: >\r\n  What lives\r\n  in rivers.\r\n",
    "raw/articles/2026-01-01-otter.md": "A raw otter",
    "wiki/log.md": "An otter was added",
    "wiki/index.md": "| File | Title | Summary |\n|---|---|---|\n| concepts/otter.md | Otter | x |\n"
    "| [Heron](concepts/heron.md) | Heron | y |\n",
    "wiki/concepts/otter.md": "\ufeff---\r\ntitle: The otter\r\nsummary: A mammal.\r\ntags: [fur, 1.10]\r\n---\r\n"
    "# Otter\r\nIt swims. `[[heron]]`\r\n\r\n## See Also\r\n- [[Heron|The heron]]\r\n- [[absent|Absent]]\r\n",
    "wiki/concepts/heron.md": "It waits.\n\n## See also\n[Back](otter.md#top)\n",
    "wiki/concepts/draft.md": "An unlisted otter",
}


def folder_of(tmp_path, files):
    for name, text in files.items():
        (path := tmp_path / "My Notes" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / "My Notes"


def imported(server, folder, login="admin", **more):
    return services.import_folder(people.actor(server.project, login), folder, **more)


def served(server, query):
    server.sync()
    return [(hit["pack"], hit["text"]) for hit in server.api("dev").call("search", query=query)["results"]]


def test_an_edit_waits_for_an_admin_who_approves_exactly_what_they_saw(server):
    repo, admin = server.repo, server.browser("admin")
    repo.wiki("Otter", "It swims.", "dev")
    server.sync()
    assert "no wiki page" in admin.post(f"{TOP}/new-pack/", {"name": "x", "pages": "Absent"}).text
    assert admin.post(f"{TOP}/new-pack/", {"name": " River ", "pages": " otter \r\n\r\n"}).url == f"{TOP}/packs/river/"
    seen = repo.wiki("Otter", "It swims fast.", "dev")
    repo.wiki("pack/river", block("pack", pages={"Otter": seen}), "dev")
    assert served(server, "swims") == [("river", "It swims.")]
    assert "1 edit to approve" in as_read(admin.get(f"{TOP}/knowledge/").text)
    admin.post(f"{TOP}/edit-pack/river/", as_shown(admin, f"{TOP}/edit-pack/river/") | {"title": "Rivers"})
    assert served(server, "swims") == [("river", "It swims.")]

    assert seen in admin.get(f"{TOP}/packs/river/").text
    form = {"base": Pack.objects.get().version, "version": seen}
    repo.wiki("Otter", "It swims backwards.", "dev")
    server.sync()
    assert server.browser("dev").post(f"{TOP}/approve/river/", form).status_code == 403
    admin.post(f"{TOP}/approve/river/", form)
    assert "has changed since" in admin.post(f"{TOP}/approve/river/", form, follow=True).text
    before = mirror()["Pack"]
    server.lose_database()
    assert served(server, "swims") == [("river", "It swims fast.")]
    assert mirror()["Pack"] == before
    repo.wiki("pack/river", "")
    assert served(server, "swims") == [(None, "It swims backwards.")]


def test_a_pack_cannot_serve_another_pages_version(server):
    other = server.repo.wiki("Other", "A heron")
    server.repo.wiki("pack/odd", block("pack", pages={"Otter": other}))
    assert served(server, "heron") == [(None, "A heron")]
    assert "absent or shunned" in server.browser("dev").get(f"{TOP}/packs/odd/").text


def test_occs_layout_is_imported_with_its_links(server, tmp_path):
    folder, dev = folder_of(tmp_path, OCC), server.api("dev")
    done = imported(server, folder)
    assert done.name == "river-life"
    assert done.written == 2
    assert "does not list it" in done.left_out["wiki/concepts/draft.md"]
    (pack,) = dev.call("read_catalogue")["packs"]
    assert pack["title"] == "River Life"
    assert pack["summary"] == "What lives in rivers."
    heron, otter = dev.call("read_catalogue", pack="River-Life ")["pages"]
    assert heron["title"] == "heron"
    assert heron["summary"] == "It waits."
    assert otter["title"] == "The otter"
    assert otter["summary"] == "A mammal."
    page = dev.call("read_source", id=otter["version"])
    for part in (
        "`[[heron]]`",
        "[The heron](/wiki?name=kb/river-life/heron)",
        "[[absent|Absent]]",
        "- tags: fur, 1.10",
    ):
        assert part in page["text"]
    server.repo.wiki("kb/river-life/heron", "Not approved", "dev")
    server.sync()
    assert [each["id"] for each in dev.call("read_source", id=otter["version"])["see_also"]] == [heron["version"]]
    assert [each["id"] for each in dev.call("read_source", id=heron["version"])["see_also"]] == [otter["version"]]
    assert served(server, "raw unlisted added") == []


def test_importing_again_writes_only_what_changed(server, tmp_path):
    folder = folder_of(
        tmp_path, {"a.md": "# A\nOne", "deep/b.MARKDOWN": "---\nA rule above\n\n---\nTwo", ".git/c.md": "x"}
    )
    (folder / "link.md").symlink_to(server.repo.path)
    assert list(imported(server, folder, name="Run").left_out) == [".git/", "link.md"]
    assert list(Pack.objects.get().pages) == ["kb/run/a", "kb/run/deep/b"]
    assert len(served(server, "rule")) == 1
    last = server.repo.newest()
    assert imported(server, folder, name="run").written == 0
    assert server.repo.newest() == last
    (folder / "a.md").write_text("# A\nThree")
    assert imported(server, folder, name="run").written == 1
    assert served(server, "one") == []
    assert served(server, "three") == [("run", "A Three")]
    with pytest.raises(NotAllowed):
        imported(server, folder, "dev")


def test_every_format_is_imported_and_all_else_is_named(server, tmp_path):
    files = {f"guide.{ending}": content for ending, content in samples.each_format().items()}
    bad = {"logo.png": b"\x89PNG", "broken.docx": b"PK", "broken.pdf": b"%PDF", "empty.md": " ", "core.txt": b"\0\1"}
    others = {
        "node_modules/x/README.md": "An otter",
        "env/pyvenv.cfg": "",
        "env/a.txt": "An otter",
        "own.md": "An otter",
    }
    done = imported(server, folder_of(tmp_path, files | bad | others | {".gitignore": "own.md"}))
    assert done.left_out.keys() == {*bad, "node_modules/", "env/", "own.md", ".gitignore"}
    assert "cannot be read as DOCX" in done.left_out["broken.docx"]
    hits = server.api("dev").call("search", query='"the otter swims"')["results"]
    assert [hit["title"] for hit in hits] == ["Rivers: a guide"] * len(files)
    assert server.api("dev").call("search", query="otter")["total"] == len(files)


def test_long_odd_and_alike_names_each_get_a_page(server, tmp_path):
    long = "руководство/" + "я" * 52
    names = [f"{long}1.md", f"{long}2.md", "a.md", "a.markdown", "a.txt", "b  c.md", "b c.md", "d\te: f?.md"]
    folder = folder_of(tmp_path, {name: f"Otter{number} [on]({long}1.md)" for number, name in enumerate(names)})
    done = imported(server, folder)
    assert done.left_out == {}
    assert len(Pack.objects.get().approved(Pack.objects.get().pages)) == len(names)
    assert Pack.objects.get().approved(["kb/my-notes/a"])["kb/my-notes/a"].text.startswith("# a\n\nOtter2 [on](/wiki")
    assert server.repo.repository.value("SELECT count(*) FROM tag WHERE tagname GLOB 'wiki-kb/*'") == len(names)
    assert imported(server, folder).written == 0


def test_a_folder_whose_name_has_no_latin_letter_gives_a_pack(server, tmp_path):
    folder = folder_of(tmp_path, {"a.md": "An otter"}).rename(tmp_path / "Руководство")
    assert imported(server, folder).name == imported(server, folder).name
    assert Pack.objects.get().title == "Руководство"


def test_a_file_that_has_become_unreadable_keeps_its_page(server, tmp_path):
    folder = folder_of(tmp_path, {"a.md": "An otter", "b.md": "A heron"})
    imported(server, folder)
    (folder / "b.md").write_bytes(b"\0")
    for replace in (False, True):
        assert list(imported(server, folder, replace=replace).left_out) == ["b.md"]
        assert served(server, "heron") == [("my-notes", "b A heron")]
    (folder / "b.md").write_text("A grey heron")
    assert imported(server, folder).written == 1


def test_a_file_that_was_emptied_loses_its_page(server, tmp_path):
    imported(server, folder := folder_of(tmp_path, {"a.md": "An otter", "b.md": "A heron"}))
    (folder / "b.md").write_text("\n")
    assert list(imported(server, folder).left_out) == ["b.md"]
    assert served(server, "heron") == []


def test_a_folder_with_no_document_is_refused_with_its_files(server, tmp_path):
    last = server.repo.newest()
    with pytest.raises(services.NothingToImport) as refusal:
        imported(server, folder_of(tmp_path, {"a.odt": "x"}))
    assert list(refusal.value.left_out) == ["a.odt"]
    assert server.repo.newest() == last


def upload(server, path, files, **fields):
    documents = [SimpleUploadedFile(name, content) for name, content in files.items()]
    return server.browser("admin").post(f"{TOP}/{path}", fields | {"documents": documents})


def test_an_upload_makes_a_pack_and_adds_to_it(server):
    packed = samples.zipped({"docs/deep/b.md": "A heron", "docs/node_modules/c.md": "x", "__MACOSX/docs/._b.md": "x"})
    files = {"a.docx": samples.each_format()["docx"], "docs.zip": packed, "<b>.exe": b"MZ", "bad.zip": b"PK"}
    page = upload(server, "upload-pack/", files, name="River", title="Rivers").text
    for part in ("2 pages are new", "<b>.exe It is not Markdown", "node_modules/", "bad.zip It cannot be read"):
        assert part in html.unescape(as_read(page))
    assert "<b>" not in page
    assert Pack.objects.get().pages.keys() == {"kb/river/a.docx", "kb/river/deep/b"}
    assert "There is a pack of this name" in upload(server, "upload-pack/", {"c.md": b"x"}, name="river").text
    for text in (b"A pike", b"A big pike"):
        upload(server, "upload-pack/river/", {"c.md": text})
    assert served(server, "pike") == [("river", "c A big pike")]
    assert len(Pack.objects.get().pages) == 3
    assert Pack.objects.get().title == "Rivers"
    approve_edit(server, "kb/river/c", "An edited pike")
    assert (
        "Overwrite pages"
        in upload(server, "upload-pack/river/", {"c.md": b"A new pike"}).context["form"].errors["__all__"][0]
    )
    upload(server, "upload-pack/river/", {"c.md": b"A new pike"}, replace="on")
    assert served(server, "pike") == [("river", "c A new pike")]
    assert len(Pack.objects.get().pages) == 3


def test_importing_a_folder_again_keeps_what_was_uploaded(server, tmp_path):
    imported(server, folder := folder_of(tmp_path, {"a.md": "An otter"}))
    upload(server, "upload-pack/my-notes/", {"b.md": b"A heron"})
    assert imported(server, folder).removed == []
    assert served(server, "heron") == [("my-notes", "b A heron")]


def test_an_archive_that_unpacks_past_the_limit_is_refused(server):
    bomb = samples.zipped({f"{number}.txt": "0" * (45 << 20) for number in range(5)})
    assert "over 200 MiB" in upload(server, "upload-pack/", {"a.zip": bomb}, name="big").text
    assert not Pack.objects.exists()


def test_a_removed_pack_takes_only_its_imported_pages_along(server, tmp_path):
    imported(server, folder_of(tmp_path / "one", {"a.md": "An otter"}))
    upload(server, "upload-pack/my-notes/", {"b.md": b"A heron"})
    server.repo.wiki("Pike", "A pike")
    server.sync()
    admin, edit = server.browser("admin"), f"{TOP}/edit-pack/my-notes/"
    admin.post(edit, as_shown(admin, edit) | {"pages": "kb/my-notes/a\nkb/my-notes/b\nPike"})
    assert server.browser("dev").post(f"{TOP}/remove-pack/my-notes/").status_code == 403
    assert "with 2 imported pages" in admin.post(f"{TOP}/remove-pack/my-notes/", follow=True).text
    server.lose_database()
    assert served(server, "otter heron pike") == [(None, "A pike")]
    assert not Pack.objects.exists()
    assert imported(server, folder_of(tmp_path / "two", {"a.md": "A new otter"})).pages == 1


def test_a_page_that_leaves_a_pack_is_found_again_though_its_approved_version_was_absent(server):
    server.repo.wiki("Otter", "It swims.")
    server.repo.wiki("pack/river", block("pack", pages={"Otter": "a" * 64}))
    assert served(server, "swims") == []
    server.repo.wiki("pack/river", block("pack"))
    assert served(server, "swims") == [(None, "It swims.")]


def test_headings_and_links_survive_an_import(server, tmp_path):
    files = {
        "a.md": '---\ntitle: A\n---\n## See Also\n[B](b.md "The B") [[deep/c]] [[b#top|Top]]',
        "b.md": "# C#\n" + "[" * 50_000,
        "deep/c.md": "## Part\nText",
    }
    imported(server, folder_of(tmp_path, files), name="n")
    a, b, c = (page.text for _, page in sorted(Pack.objects.get().approved(Pack.objects.get().pages).items()))
    assert a == "# A\n\n## See Also\n[B](/wiki?name=kb/n/b) [deep/c](/wiki?name=kb/n/deep/c) [Top](/wiki?name=kb/n/b)\n"
    assert b[:6] == "# C#\n\n"
    assert c == "# c\n\n## Part\nText\n"


def test_a_pack_that_takes_many_pushes_is_imported_whole(server, tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "_PUSH_ROWS", 1)
    assert imported(server, folder_of(tmp_path, {f"{name}.md": "Text" for name in "abc"})).written == 3
    assert len(Pack.objects.get().pages) == 3


def approve_edit(server, page, text):
    version = server.repo.wiki(page, text, "dev")
    server.sync()
    pack = Pack.objects.get()
    packs.approve(people.actor(server.project, "admin"), pack, pack.version, version)


def test_another_folder_does_not_replace_a_pack_unless_told_to(server, tmp_path):
    imported(server, folder_of(tmp_path / "one", {"a.md": "An otter"}))
    other = folder_of(tmp_path / "two", {"a.md": "A heron"})
    with pytest.raises(OcxError, match=r"was imported from .*one/My Notes.*--replace"):
        imported(server, other)
    assert served(server, "otter heron") == [("my-notes", "a An otter")]
    imported(server, other, replace=True)
    assert served(server, "otter heron") == [("my-notes", "a A heron")]


def test_a_hand_made_pack_or_page_is_not_replaced(server, tmp_path):
    server.repo.wiki("pack/river", block("pack", pages={"Otter": server.repo.wiki("Otter", "It swims.")}))
    server.repo.wiki("kb/lake/a", "Written by hand", "dev")
    server.sync()
    folder, last = folder_of(tmp_path, {"a.md": "A heron"}), server.repo.newest()
    with pytest.raises(OcxError, match="not imported from this folder"):
        imported(server, folder, name="river")
    with pytest.raises(OcxError, match="kb/lake/a"):
        imported(server, folder, name="lake")
    assert server.repo.newest() == last


@pytest.mark.parametrize("is_recorded", [True, False], ids=["now", "by an earlier version"])
def test_importing_again_keeps_an_edit_or_refuses_to_lose_it(server, tmp_path, is_recorded):
    folder = folder_of(tmp_path, {"a.md": "An otter", "b.md": "A heron", "c.md": "A pike"})
    imported(server, folder)
    if not is_recorded:
        server.repo.sql("DELETE FROM config WHERE name GLOB 'ocx-pack*'")
    approve_edit(server, "kb/my-notes/a", "A sleek otter")
    (folder / "b.md").write_text("A grey heron")
    server.lose_database()
    done = imported(server, folder)
    assert served(server, "otter") == [("my-notes", "A sleek otter")]
    assert served(server, "heron") == [("my-notes", "b A grey heron")]
    assert done.kept == ["kb/my-notes/a"]
    (folder / "a.md").write_text("A wet otter")
    with pytest.raises(OcxError, match="kb/my-notes/a"):
        imported(server, folder)
    imported(server, folder, replace=True)
    assert served(server, "otter") == [("my-notes", "a A wet otter")]


def test_a_deleted_files_page_is_no_longer_searched(server, tmp_path):
    folder = folder_of(tmp_path, {"a.md": "An otter", "b.md": "A heron"})
    imported(server, folder)
    (folder / "b.md").unlink()
    done = imported(server, folder)
    assert served(server, "heron") == []
    assert done.removed == ["kb/my-notes/b"]
    assert imported(server, folder).removed == []
    (folder / "b.md").write_text("A heron")
    imported(server, folder)
    assert served(server, "heron") == [("my-notes", "b A heron")]


def test_long_front_matter_is_imported_whole(server, tmp_path):
    tags = ", ".join(f"tag{number}" for number in range(60))
    imported(server, folder_of(tmp_path, {"a.md": f"---\nnotes: {'long ' * 1500} otter\ntags: [{tags}]\n---\nText"}))
    assert len(served(server, "otter")) == 1
    assert len(served(server, "tag59")) == 1


def test_an_edited_page_outlives_its_pack(server, tmp_path):
    imported(server, folder_of(tmp_path, {"a.md": "An otter", "b.md": "A heron"}), name="n")
    server.repo.wiki("kb/n/b", "My heron", "dev")
    page = server.browser("admin").post(f"{TOP}/remove-pack/n/", follow=True).text
    assert "with 1 imported page." in page
    assert "stay in the wiki: kb/n/b." in page
    assert served(server, "otter heron") == [(None, "My heron")]


def test_an_upload_names_the_pages_that_it_replaces(server):
    upload(server, "upload-pack/", {"guide.zip": samples.zipped({"guide/index.md": "An otter"})}, name="n")
    packed = samples.zipped({"api/index.md": "A heron", "api/calls.md": "A pike"})
    assert "which Fossil keeps: kb/n/index." in as_read(upload(server, "upload-pack/n/", {"api.zip": packed}).text)


@pytest.mark.parametrize(("first", "second"), [("a.md", "a.markdown"), ("a.markdown", "a.md")])
def test_a_page_stays_with_its_file(server, tmp_path, first, second):
    imported(server, folder := folder_of(tmp_path, {first: "An otter"}))
    assert imported(server, folder_of(tmp_path, {second: "A heron"})).written == 1
    (folder / first).unlink()
    done = imported(server, folder)
    assert (done.written, done.removed) == (0, ["kb/my-notes/a"])


def test_an_upload_replaces_no_file_of_another_name(server):
    upload(server, "upload-pack/", {"a.md": b"An otter"}, name="river")
    for name in ("b.md", "a.markdown", "a.markdown"):
        upload(server, "upload-pack/river/", {name: b"A heron"})
    assert served(server, "otter") == [("river", "a An otter")]
    assert len(Pack.objects.get().pages) == 3


@pytest.mark.parametrize(("name", "advice"), [("a.ZIP", "Unpack it"), ("a.pdf", "Put it in a folder")])
def test_a_file_in_place_of_a_folder_is_told_what_to_do(tmp_path, name, advice):
    (tmp_path / name).touch()
    result = CliRunner().invoke(commands.import_folder, [str(tmp_path / name)])
    assert result.exit_code == 2
    assert advice in result.output
