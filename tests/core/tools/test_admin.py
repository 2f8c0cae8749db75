"""The admin site's forms write to Fossil."""

import re

import pytest
from django.test import Client
from django.utils.html import strip_tags

from core.accounts import people
from core.mirror import pages
from core.mirror.models import Post, Project
from nodes.models import Node
from ocxlib.fossil import users
from patterns.models import Pattern
from tests.support import as_read, block
from tests.support.repo import Repo
from tests.support.server import NodeCalls, as_shown


@pytest.fixture
def admin(server):
    return server.browser("admin")


def test_a_pattern_is_saved_with_its_prose_and_history_and_over_nothing_newer(server, admin):
    repo = server.repo
    repo.wiki("Run/Test", f"Before.\n\n{block('pattern', command=['old'], checkout=False, files={'a': 'b'})}\nAfter.")
    server.sync()
    url = f"/admin/patterns/pattern/{Pattern.objects.get().pk}/"
    shown = as_shown(admin, f"{url}change/")
    assert "greater than" in admin.post(f"{url}change/", shown | {"limits.seconds": "0"}).text
    assert admin.post(f"{url}change/", shown | {"command": "new one", "limits.seconds": "5"}).status_code == 302
    version = pages.active(server.project, "run/test")
    assert version.name == "Run/Test"
    assert version.artifact.sender == "admin"
    assert version.text[:7] == "Before."
    assert version.text[-6:] == "After."
    expected = {"command": ["new", "one"], "checkout": False, "files": {"a": "b"}, "limits": {"seconds": 5}}
    assert Pattern.objects.get().settings == expected

    shown = as_shown(admin, f"{url}change/")
    repo.pattern("test", "dev", command=["<theirs>"])
    refused = admin.post(f"{url}change/", shown | {"command": "typed with care"})
    assert "arrived while you were editing" in refused.text
    assert "typed with care" in refused.text
    assert "1 later edit is not active" in admin.get(f"{url}change/").text
    history = admin.get(f"{url}history/").text
    assert re.findall(r":\s+((?:never |was )?active)", as_read(history)) == ["never active", "active", "was active"]
    assert "+    &quot;new&quot;" in strip_tags(history)
    admin.post(f"{url}delete/", {"base": as_shown(admin, f"{url}change/")["base"]})
    assert not Pattern.objects.exists()
    assert pages.versions(server.project, "run/test").first().text == ""


def test_a_node_is_added_paused_given_a_new_token_and_removed(server, admin):
    def token_in(response):
        return NodeCalls(re.search(r"OCX_TOKEN=(\S+)", response.text)[1])

    first = token_in(admin.post("/admin/nodes/node/add/", {"name": "Big", "labels": "gpu", "slots": "4"}))
    assert first.beat()["slots"] == 4
    node = Node.objects.get(name="big")

    def act(action, **more):
        return admin.post("/admin/nodes/node/", {"action": action, "_selected_action": node.pk, **more}, follow=True)

    server.repo.shell("true")
    act("pause")
    assert first.claim() is None
    assert pages.active(server.project, "node/big").artifact.sender == "admin"
    act("resume")
    assert first.claim().lease_id.run[:10] in admin.get("/admin/nodes/node/").text
    assert "Replace the token of big?" in act("rotate").text
    assert first.call("hello").status_code == 200
    second = token_in(act("rotate", confirmed="Replace"))
    assert first.call("hello").status_code == 401
    assert second.call("hello").status_code == 200
    for each in Node.objects.all():
        url = f"/admin/nodes/node/{each.pk}/"
        admin.post(f"{url}delete/", {"base": as_shown(admin, f"{url}change/")["base"]})
    assert second.call("hello").status_code == 401
    assert [each.name for each in Node.objects.all()] == ["local"]
    assert not users.find(server.repo.repository, "node-big").enabled


def test_a_project_and_its_people_are_made(server, admin, client):
    assert "already" in admin.post("/admin/mirror/project/add/", {"name": "Demo", "password": "long enough"}).text
    admin.post("/admin/mirror/project/add/", {"name": " New One ", "password": "long enough"})
    project = Project.attached()[1]
    try:
        assert project.name == "new-one"
        assert "s" in people.actor(project, "admin").capabilities
        assert people.actor(project, "dev").capabilities == set()
        form, password = {"login": "casey", "role_new-one": "developer"}, "chosen by them"
        link = re.search(r'"once">http://[^/]+(\S+)<', admin.post("/admin/accounts/person/add/", form).text)[1]
        assert Client().post(link, {"new_password": password, "again": password}).status_code == 302
        assert client.post("/sign-in/", {"username": "casey", "password": password}).status_code == 302
        assert [people.actor(each, "casey").sender.role for each in Project.attached()] == ["member", "developer"]
        assert server.api("casey").call("post", text="Hello", project="new-one")["id"]
        for login, cause in {"Casey": "already", "node-x": "needs that login", "a b": "no spaces"}.items():
            assert cause in admin.post("/admin/accounts/person/add/", form | {"login": login}).text
        assert admin.get("/admin/accounts/person/?q=CAS").text.count("Developer in new-one") == 1
    finally:
        with project.open() as repository:
            path = repository.path
        for each in path.parent.glob(f"{path.name}*"):
            each.unlink()


def test_mirrored_records_are_searchable_read_only_and_only_for_that_projects_admins(server, admin, tmp_path):
    with Repo(tmp_path / "other.fossil") as other:
        other.grant("admin", "2")
        other.post("A needle elsewhere")
        other.pattern("theirs", "admin", command=["true"])
        server.attach(other)
        server.repo.post("A <needle> here")
        server.repo.post("Only hay")
        server.sync()
        found = admin.get("/admin/mirror/post/?q=needle").text
        assert "&lt;needle&gt; here" in found
        assert "elsewhere" not in found
        assert "Only hay" not in found
        url = f"/admin/mirror/post/{Post.objects.get(text='Only hay').pk}/"
        assert [
            admin.post(url + each, {"text": "x", "post": "yes"}).status_code for each in ("change/", "delete/")
        ] == [403, 403]
        admin.post(
            "/admin/patterns/pattern/add/", {"project": "other", "name": "x", "command": "true", "memory": "read"}
        )
        assert not Pattern.objects.filter(project="other").exists()
