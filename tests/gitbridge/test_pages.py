"""Who may use each route, and the page of imports."""

import base64

import pytest
from django.test import Client

from core.accounts import tokens
from core.accounts.models import Token
from gitbridge import jobs, tasks, urls
from nodes import registry
from ocxlib import paths
from ocxlib.fossil import administration
from tests.gitbridge.support import SECRET, USER, forge

# Method, address, and the status for a visitor, a developer and an admin, who are signed in and send no token.
ROUTES = {
    "git-project": [("GET", "/projects/demo/git/", 302, 200, 200), ("GET", "/projects/shop/git/", 302, 404, 200)],
    "git-imports": [("GET", "/imports/", 302, 403, 200), ("POST", "/imports/", 302, 403, 200)],
    "git-update": [("POST", "/imports/shop/update/", 302, 403, 302), ("GET", "/imports/shop/update/", 405, 405, 405)],
    "git-dismiss": [("POST", "/imports/shop/dismiss/", 302, 403, 302)],
    "git-cancel": [("POST", "/imports/shop/cancel/", 302, 403, 302)],
    "git-settings": [(method, "/projects/demo/git/settings/", 302, 403, 200) for method in ("GET", "POST")],
    "git-act": [
        ("POST", f"/projects/demo/git/settings/{verb}/", 302, 403, 302)
        for verb in ("update", "afresh", "cancel", "push", "forget-hosts", "following", "mirroring")
    ],
    "git-hook": [("POST", "/git/shop/hook/a-guess", 404, 404, 404)],
    "git-serve": [
        ("GET", "/git/demo.git/info/refs?service=git-upload-pack", 401, 401, 401),
        ("POST", "/git/demo.git/git-upload-pack", 401, 401, 401),
        ("POST", "/git/demo.git/git-receive-pack", 401, 401, 401),
        ("GET", "/git/demo.git", 400, 400, 400),
        ("GET", "/git/demo.git/HEAD", 404, 404, 404),
    ],
}


@pytest.fixture
def _in_the_request(monkeypatch):
    """A job's own process would not see the test's database. test_git.py starts real ones."""
    monkeypatch.setattr(tasks, "send_imports", jobs.run_queued)


def test_every_route_has_its_rights_tried(server, shop):
    assert {each.name for each in urls.urlpatterns} == set(ROUTES)
    callers = [Client(), server.browser("dev"), server.browser("admin")]
    for method, address, *expected in (row for rows in ROUTES.values() for row in rows):
        answers = [caller.generic(method, address) for caller in callers]
        assert [each.status_code for each in answers] == expected, address
        assert expected[0] != 302 or answers[0].url.startswith("/sign-in/")
    server.repo.grant("dev", "a")
    assert "shop" not in callers[1].get("/imports/").context["fragment"]
    assert callers[1].post("/imports/shop/update/").status_code == 404


def test_the_git_tab_shows_each_person_their_part(server, source, shop, bring):
    def shown(login):
        page = server.browser(login).get("/projects/shop/git/").text
        return [words in page for words in ("/git/shop.git", "film.mp4", 'href="/imports/"', str(source.path))]

    source.commit({"film.mp4": "version https://git-lfs.github.com/spec/v1\n"})
    bring(source)
    administration.set_user(shop.repository, "dev", "go", "unused")
    administration.set_user(shop.repository, "member", "j", "unused")
    assert shown("admin") == [True, True, True, False]
    assert shown("dev") == [True, True, False, False]
    assert shown("member") == [False] * 4


def test_cloning_needs_fossils_right(repo, server, shop):
    def status(token="", project="demo"):
        basic = {"Authorization": f"Basic {base64.b64encode(f'any:{token}'.encode()).decode()}"} if token else {}
        refs = Client().get(f"/git/{project}.git/info/refs?service=git-upload-pack", headers=basic)
        pack = Client().post(f"/git/{project}.git/git-upload-pack", b"0000", "text/plain", headers=basic)
        assert refs.status_code == pack.status_code
        assert (b"refs/heads" in refs.getvalue()) == (pack.status_code == 200)
        return refs.status_code

    member, node = tokens.issue("member", read_only=True), registry.add("far", user="ocx")
    assert status() == 401
    assert status(member) == 403
    assert status(node) == 401
    assert status("secret of admin") == 401
    repo.grant("member", "g")
    assert status(member) == 200
    assert status(member, "shop") == 404
    assert status(member, "none") == 404
    assert status("", "none") == 401
    assert status(tokens.issue("admin", project="shop")) == 403
    administration.set_user(shop.repository, "nobody", "g")
    assert status("", "shop") == 200
    assert status(node, "shop") == 401
    assert status() == 401
    Token.objects.all().delete()
    assert status(member) == 401


@pytest.mark.usefixtures("_in_the_request")
def test_the_form_imports_and_the_button_updates(server, source):
    admin = server.browser("admin")

    def errors(**form):
        return {name: texts[0] for name, texts in admin.post("/imports/", form).context["form"].errors.items()}

    source.commit({"<i>.bin": "version https://git-lfs.github.com/spec/v1\n"})
    with forge(source.path.parent) as site_of:
        form, site_of.private = {"source": f" {site_of.url}/shop/ ", "password": "long enough"}, True
        assert "https://" in errors(**form | {"source": str(source.path)})["source"]
        assert "Choose a password" in errors(source=form["source"])["password"]
        assert "not from git" in errors(**form, name="demo")["name"]
        page = admin.post("/imports/", form | {"git_user": USER, "git_token": SECRET}, follow=True).text
        assert "Imported 2 commits." in page
        assert "&lt;i&gt;.bin" in page
        assert "s3cret" not in page
        assert "Update with a token" in admin.post("/imports/shop/update/", follow=True).text
        assert admin.get("/imports/?again=shop").context["form"]["source"].value() == f"{site_of.url}/shop"
        site_of.private = False
        source.commit({"a": "2"})
        assert "Imported 1 commit." in admin.post("/imports/shop/update/", follow=True).text


def test_a_job_whose_process_is_gone_says_so_until_it_is_dismissed(server):
    jobs.Job(name="shop", address="https://example.org/shop").save()
    paths.inside("git/shop/new")
    admin = server.browser("admin")
    assert "stopped before its end" in admin.get("/imports/").text
    assert "No project is from git" in admin.post("/imports/shop/dismiss/", follow=True).text
    assert list(paths.inside("git").iterdir()) == []


def test_a_queued_import_keeps_its_passwords_encrypted_until_it_begins(server, source):
    admin = server.browser("admin")
    with forge(source.path.parent) as upstream:
        upstream.private = True
        form = {"source": f"{upstream.url}/shop", "password": "long enough", "git_user": USER, "git_token": SECRET}
        assert "Waiting for its turn" in admin.post("/imports/", form, follow=True).text
        assert "being imported already" in admin.post("/imports/", form).text
        stored = b"".join(path.read_bytes() for path in paths.inside("git").iterdir())
        assert b"s3cret" not in stored
        assert b"long enough" not in stored
        jobs.run_queued()
    assert jobs.queued() == []
    assert jobs.everything()["shop"].text == "Imported 1 commit."


def test_an_import_at_the_terminal_replaces_a_queued_one(server, source, bring):
    server.browser("admin").post(
        "/imports/", {"source": "http://localhost/never-asked/shop", "password": "long enough"}
    )
    assert jobs.queued() == ["shop"]
    assert bring(source) == "Imported 1 commit."
    assert jobs.queued() == []


def test_an_import_can_be_cancelled_while_it_waits_and_while_its_source_hangs(server, source, bring):
    admin = server.browser("admin")
    with forge(source.path.parent) as hanging:
        hanging.open.clear()
        page = admin.post("/imports/", {"source": f"{hanging.url}/shop", "password": "long enough"}, follow=True)
        assert 'aria-label="Cancel shop"' in page.text
        assert "It was cancelled" in admin.post("/imports/shop/cancel/", follow=True).text
        assert jobs.queued() == []
        with pytest.raises(jobs.Cancelled):
            bring(f"{hanging.url}/shop", progress=lambda *_: hanging.asked.is_set() and jobs.cancel("shop"))
    assert jobs.last("shop").state == "stopped"
    assert bring(source) == "Imported 1 commit."
