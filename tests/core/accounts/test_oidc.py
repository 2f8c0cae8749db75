"""Against oidc-provider, a certified OpenID provider, on loopback."""

import re
import subprocess

import pyotp
import pytest
from django.contrib.sessions.backends.db import SessionStore

from core.accounts import credentials, invitations, people
from ocxlib.site import Site
from tests.support import free_port, services, wait_for
from tests.support.browser import listens, shown
from tests.support.repo import password

BUTTON = "Sign in with Acme"


@pytest.fixture(scope="module")
def issuer():
    port, script = free_port(), services.TOP / "tests/support/oidc_provider.mjs"
    command = ["node", script, services.TOP / ".tools/oidc", port, f"{Site().url}/sign-in/provider/done/"]
    with services.running(command, stdout=subprocess.DEVNULL):
        wait_for(lambda: listens(port), "the provider, which scripts/setup installs")
        yield f"http://localhost:{port}"


@pytest.fixture(autouse=True)
def _configured(issuer, monkeypatch):
    for name, value in {
        "ISSUER": f"{issuer}/",
        "CLIENT_ID": "ocx",
        "CLIENT_SECRET": "client-secret",
        "NAME": "Acme",
    }.items():
        monkeypatch.setenv(f"OCX_OIDC_{name}", value)


def at_provider(browser, page, subject):
    return browser.submit(browser.submit(page, "Sign-in", login=subject, password="any"), "Continue")


def through_provider(browser, subject, start="/sign-in/"):
    return at_provider(browser, browser.submit(start, BUTTON), subject)


def connect(browser, login, subject):
    browser.sign_in(login)
    return at_provider(browser, browser.submit("/settings/provider/", "Continue", password=password(login)), subject)


def test_a_matching_name_and_address_take_over_nothing(repo, browser):
    repo.sql("UPDATE user SET info = 'dev@example.org' WHERE login = 'dev'")
    stranger = browser()
    assert "connected to no one here" in through_provider(stranger, "dev").text
    assert stranger.in_dashboard() is None


def test_a_connected_identity_signs_in_with_fossils_rights_until_it_is_disconnected(repo, fossil, browser):
    first, later = browser(), browser()
    assert "You can now sign in with Acme" in connect(first, "dev2", "subject-1").text
    assert through_provider(later, "subject-1", "/projects/demo/runs/").url.path == "/projects/demo/runs/"
    assert later.in_dashboard() == "dev2"
    assert later.in_fossil("second") == "dev2"
    assert "already signs in as someone else" in connect(browser(), "dev", "subject-1").text
    repo.grant("dev2", "")
    assert "No access" in through_provider(browser(), "subject-1").text
    repo.grant("dev2", "o")
    first.submit("/settings/provider/off/", "Disconnect", password=password("dev2"))
    assert "connected to no one here" in through_provider(browser(), "subject-1").text


def test_a_password_that_is_chosen_through_a_link_disconnects_the_identity(repo, browser):
    connect(browser(), "dev", "whoever-took-it-over")
    owner, link = browser(), invitations.new_link(people.live("dev"))
    button = re.findall(r"<button[^>]*>\s*(.*?)\s*</button", owner.get(link).text)[0]
    assert "is disconnected" in owner.submit(link, button, new_password="a long phrase", again="a long phrase").text
    assert "connected to no one here" in through_provider(browser(), "whoever-took-it-over").text


def test_the_same_subject_at_another_issuer_is_someone_else(browser):
    with credentials.editing(people.live("dev")) as theirs:
        theirs.identity = ("https://earlier.example.org", "subject-1")
    assert "connected to no one here" in through_provider(browser(), "subject-1").text


def test_an_invited_person_needs_no_password(repo, browser):
    admin, casey = browser(), browser()
    admin.sign_in("admin")
    link = shown(admin.submit("/people/invite/", "Invite", login="casey", role_demo="developer"), "link")
    at_provider(casey, casey.submit(link, "Use Acme instead of a password", provider="yes"), "subject-2")
    assert casey.in_dashboard() == "casey"
    assert browser().get(link).status_code == 404
    assert "Set a password first" in casey.get("/settings/provider/off/").text
    made = shown(casey.submit("/settings/fossil-password/", "Make a password"), "fossil-password")
    assert "Set-Cookie: fossil-" in repo._http("/login", "", {"u": "casey", "p": made})
    assert "do not match" in browser().sign_in("casey", made).text
    session = SessionStore(casey.cookies["ocx_session"])
    session["signed_in_at"] -= 601
    session.save()
    assert "last ten minutes" in casey.get("/settings/password/").text


def test_the_provider_does_not_replace_a_second_factor(browser):
    connect(browser(), "dev", "subject-1")
    with credentials.editing(people.live("dev")) as theirs:
        theirs.totp_secret = secret = pyotp.random_base32()
    laptop = browser()
    page = through_provider(laptop, "subject-1")
    assert laptop.in_dashboard() is None
    laptop.submit(page, "Sign in", code=pyotp.TOTP(secret).now())
    assert laptop.in_dashboard() == "dev"


def test_an_answer_works_only_in_the_browser_that_asked(browser):
    connect(browser(), "dev", "subject-1")
    asker, other = browser(), browser()
    consent = asker.submit(asker.submit("/sign-in/", BUTTON), "Sign-in", login="subject-1", password="any")
    asker.follow_redirects = False
    answer = asker.send(asker.submit(consent, "Continue").next_request).headers["Location"]
    other.submit("/sign-in/", BUTTON)
    assert other.get(answer).status_code == 403
    assert other.in_dashboard() is None
    assert asker.get(answer).headers["Location"] == "/"
    assert asker.get(answer).status_code == 403


def test_a_sign_in_that_began_under_another_host_name_is_told_the_right_one(browser):
    page = through_provider(browser(), "subject-1", f"http://localhost:{Site().port}/sign-in/")
    assert f"Start again at {Site().url}," in page.text


def test_a_refusal_or_a_wrong_setting_is_explained(issuer, browser, monkeypatch):
    laptop = browser()
    assert "access_denied" in laptop.get(f"{laptop.submit('/sign-in/', BUTTON).url}/abort").text
    monkeypatch.setenv("OCX_OIDC_CLIENT_SECRET", "wrong")
    assert "invalid_client" in through_provider(browser(), "subject-1").text
    wrong = {
        issuer.replace("localhost", "127.0.0.1"): "has another address",
        f"http://127.0.0.1:{free_port()}": "does not answer",
        "ftp://": "must begin with https://",
    }
    for typed, cause in wrong.items():
        monkeypatch.setenv("OCX_OIDC_ISSUER", typed)
        assert cause in browser().submit("/sign-in/", BUTTON).text
