"""What is done to a person, or typed in a checkout, while one project's repository is away."""

import pytest

from core.accounts import links, passwords, people
from nodes import secret_commands
from ocxlib import checkouts
from ocxlib.errors import Busy
from ocxlib.fossil import users
from ocxweb import tasks
from tests.support.damage import away
from tests.support.repo import Repo, password


@pytest.fixture
def ill(server, tmp_path):
    with Repo(tmp_path / "ill.fossil") as ill:
        ill.project = server.attach(ill)
        for login in ("admin", "dev"):
            links.link(ill.repository, login)
        yield ill


def dev(repo):
    return users.find(repo.repository, "dev")


@pytest.mark.parametrize("is_admin_there", [True, False])
def test_a_removal_reaches_it_once_when_it_is_back(server, ill, is_admin_there):
    if not is_admin_there:
        ill.grant("admin", "o")
    browser = server.browser("admin")
    with away(ill.path):
        page = browser.post(f"/people/{dev(server.repo).uid}/remove/", {"confirmed": "1"}, follow=True)
        assert "ill cannot be read" in page.text
        assert not dev(server.repo).enabled
        tasks.sweep_server()
    assert dev(ill).enabled
    server.repo.grant("admin", "o")
    server.sweep()
    assert dev(ill).enabled != is_admin_there
    ill.grant("dev", "o")
    server.sweep()
    assert dev(ill).enabled


def test_a_password_that_is_set_after_its_return_stays(repo, server, ill):
    with away(ill.path):
        passwords.change(dev(repo), "a new long password")
    passwords.change(dev(repo), "a still newer password")
    server.sweep()
    assert users.password_matches(ill.repository, dev(ill), "a still newer password")


def test_the_old_password_ends_when_it_is_back_and_the_new_one_follows_a_sign_in(repo, server, ill):
    with away(ill.path):
        passwords.change(dev(repo), "a new long password")
    assert users.password_matches(ill.repository, dev(ill), password("dev"))
    server.sweep()
    assert not users.password_matches(ill.repository, dev(ill), password("dev"))
    passwords.spread(dev(repo), "a new long password")
    assert users.password_matches(ill.repository, dev(ill), "a new long password")


@pytest.mark.parametrize("act", ["link", "second-factor/off"])
def test_no_admin_can_become_someone_whose_rights_are_unknown(repo, server, ill, act):
    ill.grant("admin", "o")
    ill.grant("dev", "s")
    browser, url = server.browser("admin"), f"/people/{dev(repo).uid}/{act}/"
    assert browser.post(url, {"confirmed": "1"}).status_code == 403
    with away(ill.path):
        answer = browser.post(url, {"confirmed": "1"})
    assert answer.status_code == 503
    assert "ocx reset-password" in answer.text


@pytest.mark.parametrize(
    "meant",
    [
        lambda named: people.in_project_meant(None, named).project.name,
        lambda named: secret_commands._store("secrets", named).project,
    ],
)
def test_a_command_in_its_checkout_does_not_turn_to_the_home_project(server, ill, monkeypatch, meant):
    code = ill.project.code
    monkeypatch.setattr(checkouts, "here", lambda: code)
    assert meant(None) == "ill"
    with away(ill.path):
        with pytest.raises(Busy, match="Add --project"):
            meant(None)
        assert meant("demo") == "demo"
