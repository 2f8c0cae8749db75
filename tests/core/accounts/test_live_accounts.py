"""OCX takes an account for live exactly when Fossil would let it sign in."""

from datetime import UTC, datetime, timedelta

import pytest
from django.test import Client

from core.accounts import people, tokens
from ocxlib.errors import OcxError
from ocxlib.fossil import users
from tests.support.repo import password


@pytest.mark.slow
def test_the_verdict_is_fossils_own(each_fossil, repo):
    today = datetime.now(UTC).date()
    contacts = {
        "dev@example.org": True,
        "expires 2025-01-31": False,
        "Dev <dev@example.org>\nEXPIRES 2025-01-31, by contract": False,
        f"expires {today}": False,
        f"expires {today} 23:59": False,
        f"expires {today + timedelta(days=2)}": True,
        "expires 2099": True,
        "expires 2025": False,
        "expires 2025/01/31": False,
        "expires 20250131": False,
        "expires 1999-01-31": True,
        "expires: 2025-01-31": True,
        "expires  2025-01-31": True,
        "expires 31.01.2025": True,
        "Zoë, unexpires 2025-01-31": False,
        "key expires soon, account expires 2025-01-31": True,
        "expires 2099-01-01, expires 2025-01-31": True,
        "expires (see below), expires 2099-01-01": False,
        None: False,
    }
    for contact, is_live in contacts.items():
        repo.sql("UPDATE user SET info = ? WHERE login = 'dev'", contact)
        answer = repo._http("/login", "", {"u": "dev", "p": password("dev")})
        assert ("Set-Cookie: fossil-" in answer and "/dev;" in answer.replace("%2F", "/")) == is_live, contact
        assert users.find(repo.repository, "dev").enabled == is_live, contact


@pytest.mark.parametrize("change", ["info = 'expires 2025-01-31'", "pw = ''"])
def test_an_account_that_is_not_live_is_refused_at_every_interface(repo, server, client, change):
    repo.grant("dev", "a")
    repo.pattern("test", command=["true"])
    browser, api = server.browser("dev"), server.api("dev")
    request = repo.ask(pattern="test")
    repo.sql(f"UPDATE user SET {change} WHERE login = 'dev'")
    assert client.post("/sign-in/", {"username": "dev", "password": password("dev")}).status_code == 200
    assert browser.get("/").status_code == 302
    assert browser.get("/admin/").status_code == 302
    assert api.get("/api/v1/").status_code == 401
    assert api.post("/mcp", {}, content_type="application/json").status_code == 401
    assert api.get("/git/demo.git/info/refs?service=git-upload-pack").status_code == 401
    assert client.get("/ext/ocx", **{"ocx.ext": ("demo", "dev", "/ext/ocx", "localhost")}).status_code == 403
    assert "may not ask" in server.refusal(request)
    with pytest.raises(OcxError, match="the account has"):
        people.at_terminal("dev")


def test_a_deleted_persons_token_does_not_pass_to_one_with_their_login_and_uid(repo, server):
    theirs, other = server.api("outsider"), server.api("dev")
    uid = users.find(repo.repository, "outsider").uid
    repo.sql("DELETE FROM user WHERE login = 'outsider'")
    server.sweep()
    repo.sql("INSERT INTO user(uid, login, pw, cap, info) VALUES (?, 'outsider', 'new', 'a', '')", uid)
    assert theirs.get("/api/v1/").status_code == 401
    assert other.get("/api/v1/").status_code == 200


def test_a_tokens_long_name_is_refused(server):
    with pytest.raises(OcxError, match="80 characters"):
        tokens.issue("dev", name="n" * 81)


def sign_in(typed, peer, forwarded):
    client = Client(REMOTE_ADDR=peer, headers={"X-Forwarded-For": forwarded})
    return client.post("/sign-in/", {"username": "dev", "password": typed}).status_code


def test_wrong_passwords_behind_a_proxy_lock_out_only_their_sender(server):
    for number in range(5):
        sign_in("guess", "127.0.0.1", f"198.51.100.{number}, 203.0.113.9")
    assert sign_in(password("dev"), "127.0.0.1", "203.0.113.9") == 429
    assert sign_in(password("dev"), "127.0.0.1", "203.0.113.10") == 302


@pytest.mark.parametrize(
    ("peer", "forwarded"),
    [
        ("192.0.2.1", "203.0.113.{}"),
        ("127.0.0.1", "2001:db8::{}"),
        ("127.0.0.1", "unknown-{}"),
        ("::1", "192.0.2.1:{}"),
    ],
    ids=["no trusted proxy", "one IPv6 network", "no address", "one address with ports"],
)
def test_a_guesser_gets_no_fresh_count(server, peer, forwarded):
    for number in range(5):
        sign_in("guess", peer, forwarded.format(number))
    assert sign_in(password("dev"), peer, forwarded.format(9)) == 429
