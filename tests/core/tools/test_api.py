"""Resources, tokens, idempotency and rate limits."""

import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from core.accounts.models import Token
from core.api import urls
from core.mirror import sync
from core.mirror.models import WriteKey
from runs.models import Run
from tests.support import block
from tests.support.repo import Repo
from tests.support.server import Api
from tests.support.world import populate

LISTS = [
    name.removeprefix("api-").removesuffix("-list")
    for each in urls.urlpatterns
    if (name := each.name).endswith("-list")
]


def test_every_list_takes_as_many_queries_however_long_and_each_row_has_its_address(server, world):
    admin = server.api("admin")

    def queries():
        counts = {}
        for name in LISTS:
            with CaptureQueriesContext(connection) as made:
                rows = admin.get(f"/api/v1/{name}/").json()["results"]
            counts[name] = len(made)
            key = rows[0].get("id") or rows[0].get("number") or rows[0]["name"]
            assert name == "tags" or admin.get(f"/api/v1/{name}/{key}/").json() == rows[0], name
        return counts

    admin.get("/api/v1/")
    few = queries()
    for number in range(3):
        populate(server.repo)
        server.repo.app(f"app{number}")
        server.repo.pattern(f"pattern/{number}", command=["true"])
        server.repo.stage(f"app{number}")
        server.add_node(f"node{number}")
    server.keep()
    assert queries() == few
    assert len(LISTS) == 20


def test_pages_and_filters(server, world, dev):
    repo = server.repo
    repo.push("dev2", *(repo.draft(block("run", pattern="test"), "dev2") for _ in range(25)))
    server.sync()
    seen, url = [], "/api/v1/runs/?limit=10&asker=DEV2&state=waiting"
    while url:
        page = dev.get(url).json()
        seen, url = seen + [run["id"] for run in page["results"]], page["next"]
        repo.ask("dev2", pattern="test")
        server.sync()
    assert len(seen) == len(set(seen)) == 25
    assert [run["id"] for run in dev.get("/api/v1/runs/?outcome=succeeded").json()["results"]] == [world.run]
    assert len(dev.get(f"/api/v1/posts/?thread={world.run[:8]}").json()["results"]) == 3
    assert dev.get("/api/v1/tickets/?status=open").json()["results"][0]["title"] == "A fault"
    assert {each["kind"] for each in dev.get("/api/v1/artifacts/?kind=Wiki").json()["results"]} == {"wiki"}
    assert [len(dev.get(f"/api/v1/apps/?serve={kind}").json()["results"]) for kind in ("Static", "cgi")] == [1, 0]
    assert dev.get("/api/v1/posts/?since=2999-01-01").json()["results"] == []


def test_filters_and_searches_ignore_case_in_any_script(server, world, dev):
    def found(name, /, **filters):
        return len(dev.get(f"/api/v1/{name}/", filters).json()["results"])

    server.repo.ticket(title="Исправить (Übersicht)")
    server.repo.wiki("Übersicht", "Text")
    server.sync()
    assert [found("tickets", title=each) for each in ("исправить (ü", "ÜBERSICHT", "ü.ersicht")] == [1, 1, 0]
    assert [found("wiki-versions", name=each) for each in ("übersicht", "über")] == [1, 0]
    assert dev.call("read_wiki", page="übersicht")["name"] == "Übersicht"
    assert "Übersicht" in server.browser("admin").get("/admin/mirror/ticket/", {"q": "исправить"}).text


def test_a_name_with_a_slash_has_its_address(server, world, dev):
    server.repo.pattern("lint/python", command=["true"])
    server.repo.wiki("task/lint/python", "Tidy up.\n\n" + block("task", check="test"))
    server.sync()
    for name in ("patterns", "tasks"):
        assert dev.get(f"/api/v1/{name}/lint/python/").json()["name"] == "lint/python"


@pytest.mark.parametrize(
    ("method", "path", "body", "code"),
    [
        ("GET", "runs/?since=soon", "", "invalid"),
        ("GET", "runs/?cursor=cD14", "", "invalid"),
        ("GET", "runs/?outcome=failed&outcome=lost", "", "invalid"),
        ("GET", "runs/?checkin=trunk", "", "invalid"),
        ("GET", "posts/?thread=A+title", "", "invalid"),
        ("GET", "artifacts/?kind=commit", "", "invalid"),
        ("GET", "apps/?serve=php", "", "invalid"),
        ("GET", "runs/?limit=all", "", "invalid"),
        ("GET", "runs/?limit=0", "", "invalid"),
        ("GET", "runs/abcdef/", "", "not_found"),
        ("GET", "runs", "", "not_found"),
        ("DELETE", "runs/", "", "wrong_method"),
        ("POST", "tools/status/", "{", "invalid"),
        ("POST", "tools/status/", "[]", "invalid"),
        ("POST", "tools/status/", "[" * 100_000, "invalid"),
        ("GET", "receipts/", "", "not_allowed"),
    ],
    ids=range(16),
)
def test_every_error_has_one_shape(dev, method, path, body, code):
    answer = dev.generic(method, f"/api/v1/{path}", body).json()
    assert list(answer) == ["code", "detail"]
    assert answer["code"] == code


def test_runs_are_made_stopped_and_read_as_resources(world, dev):
    made = dev.post("/api/v1/runs/", {"pattern": "test", "manual": True}, content_type="application/json")
    assert made.status_code == 201
    assert made.json()["state"] == "waiting"
    for action, state in (("start", "waiting"), ("stop", "ended")):
        assert dev.generic("POST", f"/api/v1/runs/{made.json()['id'][:10]}/{action}/").json()["state"] == state
    assert dev.get(f"/api/v1/runs/{world.run}/log/?offset=-4").json()["text"] == "rld\n"


def test_a_call_that_is_repeated_under_its_key_writes_once(server, world, dev):
    key = {"Idempotency-Key": "one"}
    dev.error("create", 400, pattern="absent", headers=key)
    first = dev.call("create", pattern="test", headers=key)
    assert dev.call("create", pattern="test", headers=key) == first
    assert "another request" in dev.error("create", 400, pattern="test", prompt="x", headers=key)
    assert server.api("dev2").call("create", pattern="test", headers=key)["id"] != first["id"]
    assert Run.objects.filter(pattern="test", cause="").count() == 3


@pytest.mark.parametrize("tool", ["create", "stop"])
def test_a_key_holds_when_the_server_dies_before_it_answers(server, world, dev, tool, monkeypatch):
    arguments = {"pattern": "test"} if tool == "create" else {"run": dev.call("create", pattern="test")["id"]}
    arguments["headers"], before = {"Idempotency-Key": "two"}, len(server.repo.said())

    def die(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(sync, "catch_up", die)
        dev.send(tool, **arguments)
    assert WriteKey.objects.get().answer is None
    server.sync()
    dev.call(tool, **arguments)
    assert [each.sender for each in server.repo.said()[before:]].count("dev") == 1


def test_a_token_may_call_1200_times_a_minute_and_is_then_told_to_wait(server, dev, settings):
    assert settings.CALLS_PER_MINUTE >= 1200
    settings.CALLS_PER_MINUTE = 3
    answers = [dev.get("/api/v1/") for _ in range(4)]
    assert [each.status_code for each in answers] == [200, 200, 200, 429]
    assert 0 < int(answers[-1]["Retry-After"]) <= 60
    assert answers[-1].json()["code"] == "rate_limited"
    assert server.api("dev").get("/api/v1/").status_code == 200


def test_a_token_is_made_shown_once_confined_and_revoked(server, world, tmp_path):
    with Repo(tmp_path / "other.fossil") as other:
        server.attach(other)
        browser = server.browser("dev")
        page = browser.post("/settings/", {"name": "<agent>", "days": "7", "project": "other", "read_only": "on"}).text
        token = re.search(r'id="made"[^>]*>([^<]+)<', page)[1]
        assert f"Bearer {token}" in page
        assert token not in browser.get("/settings/").text
        assert "<agent>" not in page
        api = Api(token)
        assert api.call("read_wiki")["pages"] == []
        assert "only for the project other" in api.error("status", 403, project="demo")
        assert api.get("/api/v1/runs/?project=demo").status_code == 403
        assert [each["name"] for each in api.get("/api/v1/projects/").json()["results"]] == ["other"]
        assert "read-only" in api.error("post", 403, text="Hi")
        row = Token.objects.get()
        server.browser("dev2").post(f"/settings/tokens/{row.pk}/revoke/")
        Token.objects.update(expires=timezone.now() - timedelta(seconds=1))
        assert "expired" in api.error("status", 401)
        browser.post(f"/settings/tokens/{row.pk}/revoke/")
        assert not Token.objects.exists()


def test_a_link_or_another_site_cannot_call_a_tool_that_writes(server, world, dev):
    assert 'value="test"' in server.browser("dev").get("/tools/create/?pattern=test&json=on").text
    strict = Client(enforce_csrf_checks=True)
    strict.cookies = server.browser("dev").cookies
    assert strict.post("/tools/create/", {"pattern": "test"}).status_code == 403
    assert strict.post("/api/v1/tools/create/", {"pattern": "test"}, "application/json").status_code == 401
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert (
        dev.post("/mcp", ping, "application/json", headers={"Origin": "http://app--demo.localhost"}).status_code == 403
    )
    assert Run.objects.filter(pattern="test", cause="").count() == 1


@pytest.mark.parametrize(
    ("body", "code"),
    [("{", -32700), ("[]", -32600), ('{"jsonrpc": "2.0", "id": 1, "method": "resources/list"}', -32601)],
)
def test_mcp_names_a_faulty_message(dev, body, code):
    assert dev.post("/mcp", body, "application/json").json()["error"]["code"] == code


def test_a_token_does_not_pass_to_the_next_holder_of_its_login(server):
    api = server.api("member")
    server.repo.sql("UPDATE user SET login = 'former' WHERE login = 'member'")
    server.repo.grant("member", "a")
    api.error("status", 401)
