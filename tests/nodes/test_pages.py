"""Nodes and projects, as the home project's admins manage them in the dashboard."""

import re

import pytest

from core.accounts import people
from core.mirror import pages
from core.mirror.models import Project
from nodes.models import Node
from tests.support import as_read
from tests.support.repo import Repo
from tests.support.server import NodeCalls, as_shown

TOP = "/projects/demo"


@pytest.fixture
def admin(server):
    return server.browser("admin")


def token_in(response):
    return NodeCalls(re.search(r"OCX_TOKEN=(\S+)", response.text)[1])


def test_a_node_is_added_paused_edited_given_a_new_token_and_removed(server, admin):
    first = token_in(admin.post(f"{TOP}/new-node/", {"name": "Big", "labels": "gpu", "slots": "4"}))
    assert first.beat()["slots"] == 4
    run = server.repo.shell("true")
    assert 'aria-label="Resume big"' in admin.post(f"{TOP}/pause-node/big/", follow=True).text
    assert pages.active(server.project, "node/big").artifact.sender == "admin"
    assert first.claim() is None
    admin.post(f"{TOP}/resume-node/big/")
    admin.post(f"{TOP}/edit-node/big/", as_shown(admin, f"{TOP}/edit-node/big/") | {"slots": "1"})
    assert first.beat()["slots"] == 1

    second = token_in(admin.post(f"{TOP}/node-token/big/"))
    assert first.call("hello").status_code == 401
    assert second.call("start", second.claim().lease_id).status_code == 200
    url = f"{TOP}/remove-node/big/"
    assert "The runs that it has now (1) end as lost" in admin.get(url).text
    admin.post(url, {"base": as_shown(admin, url)["base"]})
    assert second.call("hello").status_code == 401
    assert server.run(run).outcome == "lost"
    assert [each.name for each in Node.objects.all()] == ["local"]


def test_the_local_node_keeps_its_page_and_its_token(server, admin):
    assert "Pause it instead" in admin.post(f"{TOP}/remove-node/local/").text
    assert "gets a new token each time" in admin.post(f"{TOP}/node-token/local/").text
    assert server.node.call("hello").status_code == 200


def test_only_the_home_projects_admins_manage_nodes_and_make_projects(server, admin, tmp_path):
    with Repo(tmp_path / "other.fossil") as other:
        other.grant("dev", "a")
        server.attach(other)
        theirs = server.browser("dev")
        assert "Pause" not in as_read(theirs.get("/projects/other/nodes/").text)
        for path in ("new-node", "edit-node/local", "remove-node/local", "pause-node/local", "node-token/local"):
            assert theirs.post(f"/projects/other/{path}/", {"name": "theirs"}).status_code == 403
        assert theirs.post("/new-project/", {"name": "theirs", "password": "long enough"}).status_code == 403
        admin.post("/projects/other/new-node/", {"name": "big"})
        assert Node.objects.get(name="big").project == server.project


def test_an_empty_project_is_made(server, admin):
    assert "already" in admin.post("/new-project/", {"name": "Demo", "password": "long enough"}).text
    page = admin.post("/new-project/", {"name": " Shop Two ", "password": "long enough"}, follow=True)
    project = Project.attached()[1]
    try:
        assert project.name == "shop-two"
        assert "fossil clone" in page.text
        assert "s" in people.actor(project, "admin").capabilities
    finally:
        with project.open() as repository:
            path = repository.path
        for each in path.parent.glob(f"{path.name}*"):
            each.unlink()
