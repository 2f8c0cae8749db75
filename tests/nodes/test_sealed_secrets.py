"""Secrets that an admin types on a pattern's page."""

import pytest
from nacl.public import PrivateKey

from nodes.models import SealedSecret
from nodes.worker import secret_store
from ocxlib.errors import OcxError
from tests.support import as_read

PAGE = "/projects/demo/patterns/agent/"
API = {"url": "https://api.example.org", "secret": "KEY", "header": "X-Api-Key"}


def with_key(node):
    node.key = PrivateKey.generate()
    node.beat(key=bytes(node.key.public_key).hex())
    return node


@pytest.fixture
def admin(repo, server):
    repo.pattern("agent", command=["true"], checkout=False, user="agent-a", mention=True, apis={"URL": API})
    with_key(server.node)
    server.sync()
    return server.browser("admin")


def save(admin, **form):
    form = {"pattern": "agent", "name": "KEY", "value": "sk-a-long-key", "nodes": ["local"]} | form
    return as_read(admin.post("/projects/demo/pattern-secret/", form, follow=True).text)


def test_only_the_chosen_node_takes_the_run_and_only_it_can_open_the_secret(repo, server, admin):
    chosen = with_key(server.add_node("chosen"))
    page = save(admin, nodes=["chosen"])
    assert "chosen KEY was sealed to it" in page
    assert "sk-a-long-key" not in admin.get(PAGE).text
    assert b"sk-a-long-key" not in bytes(SealedSecret.objects.get().sealed)
    assert "KEY was sealed" not in as_read(server.browser("dev").get(PAGE).text)
    server.lose_database()
    server.run(repo.ask(pattern="agent"))
    assert not server.node.claim()
    assignment = chosen.claim()
    assert secret_store.of_run(assignment, chosen.key) == {"KEY": "sk-a-long-key"}
    with pytest.raises(OcxError, match='cannot open the secret "KEY"'):
        secret_store.of_run(assignment, server.node.key)
    assignment.lease_id.project = "another"
    with pytest.raises(OcxError, match="cannot open"):
        secret_store.of_run(assignment, chosen.key)


def test_a_test_goes_to_the_node_that_it_names(server, admin):
    with_key(server.add_node("chosen"))
    save(admin, nodes=["chosen"])
    page = admin.post("/projects/demo/test-pattern/", {"pattern": "agent", "node": "local"}, follow=True)
    assert "This is a test" in page.text
    assert server.node.claim().sealed == {}


def test_a_node_with_a_new_key_pair_needs_it_typed_again(repo, server, admin):
    save(admin)
    with_key(server.node)
    assert "It has a new key pair, and cannot open KEY" in as_read(admin.get(PAGE).text)
    save(admin, value="a newer key")
    server.run(repo.ask(pattern="agent"))
    assert secret_store.of_run(server.node.claim(), server.node.key) == {"KEY": "a newer key"}


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"value": " "}, "A secret is text of"),
        ({"value": "x" * 40_000}, "A secret is text of"),
        ({"nodes": []}, "No node was chosen"),
        ({"nodes": ["local", "never-started"]}, "Node never-started has no key yet"),
        ({"name": "OTHER"}, "agent has no secret"),
    ],
)
def test_a_bad_form_stores_nothing(server, admin, form, cause):
    server.add_node("never-started")
    assert cause in save(admin, **form)
    assert not SealedSecret.objects.exists()


def test_a_pattern_that_is_no_agent_is_not_run_as_a_test(repo, server, admin):
    repo.pattern("publish", command=["true"], secrets=["KEY"])
    server.sync()
    page = admin.post("/projects/demo/test-pattern/", {"pattern": "publish", "node": "local"}, follow=True)
    assert "no agent to test" in page.text
    assert not server.node.claim()


def test_a_secret_keeps_its_lines(repo, server, admin):
    save(admin, value="-----BEGIN KEY-----\r\nabcdefgh\r\n")
    server.run(repo.ask(pattern="agent"))
    assert secret_store.of_run(server.node.claim(), server.node.key) == {"KEY": "-----BEGIN KEY-----\nabcdefgh"}


def test_the_list_shows_what_is_missing_and_removes_what_is_left_over(repo, server, admin):
    repo.pattern("publish", command=["true"], secrets=["KEY", "OTHER", "UNSET"])
    server.sync()
    for name in ("KEY", "OTHER"):
        save(admin, pattern="publish", name=name)
    save(admin)
    page = as_read(admin.get("/projects/demo/secrets/").text)
    assert "KEY for agent Sealed to local" in page
    assert "UNSET for publish No value was typed here." in page
    repo.wiki("run/publish", "")
    server.sync()
    assert "KEY for publish No run gets it now" in as_read(admin.get("/projects/demo/secrets/").text)
    admin.post("/projects/demo/pattern-secret/remove/", {"pattern": "publish", "name": "KEY"})
    assert sorted(SealedSecret.objects.values_list("pattern", "name")) == [("agent", "KEY"), ("publish", "OTHER")]
