import pytest

from core.accounts import tokens
from core.accounts.models import Token
from core.mirror import repository_setup
from tests.support.repo import password

pytestmark = pytest.mark.usefixtures("server")


def sign_in(client, login, typed):
    return client.post("/sign-in/", {"username": login, "password": typed})


def test_a_login_as_people_type_it(client):
    assert sign_in(client, " Dev ", password("dev")).url == "/"
    assert b">dev<" in client.get("/").content


def test_who_cannot_sign_in(repo, client):
    repo.grant("dev2", "")
    repo.grant("anonymous", "h")
    attempts = {"dev": "wrong", "unknown": "x", "dev2": password("dev2"), "\0": "x"}
    attempts |= {login: repository_setup.own_password(repo.repository, login) for login in ("ocx", "node-local")}
    attempts["anonymous"] = repo.repository.value("SELECT pw FROM user WHERE login = 'anonymous'")
    assert {sign_in(client, login, typed).status_code for login, typed in attempts.items()} == {200}
    assert client.get("/").url == "/sign-in/?next=/"


def test_guessing_is_throttled(client):
    assert [sign_in(client, login, "guess").status_code for login in ("dev", "DEV", "dev ", "Dev", "dev")][-2:] == [
        200,
        429,
    ]
    locked = sign_in(client, "dev", password("dev"))
    assert locked.status_code == 429
    assert b"five minutes" in locked.content
    assert sign_in(client, "admin", password("admin")).status_code == 302


def test_a_new_password_or_no_capability_ends_a_sign_in(repo, server):
    browsers = [server.browser(login) for login in ("dev", "dev2", "member")]
    repo.fossil("user", "password", "dev", "another", "-R", repo.path)
    repo.grant("dev2", "")
    assert [browser.get("/").status_code for browser in browsers] == [302, 302, 200]


def test_a_token_has_its_owners_present_rights(repo, client):
    token = tokens.issue("dev")

    def whose(typed=token):
        return client.get("/api/v1/", headers={"Authorization": f"Bearer {typed}"})

    assert token not in str(list(Token.objects.values()))
    assert whose().json()["projects"][0]["role"] == "developer"
    assert whose("wrong").status_code == 401
    repo.grant("dev", "2")
    assert whose().json()["projects"][0]["role"] == "member"
    repo.grant("dev", "")
    assert whose().status_code == 401
