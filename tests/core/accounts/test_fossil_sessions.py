"""One sign-in for the dashboard and for each Fossil."""

import os
import re
import shutil

import pytest

from ocxlib import paths
from ocxlib.fossil import administration
from releases.host.proxy_answers import OWN_COOKIES
from tests.support import as_read
from tests.support.repo import password


@pytest.fixture(params=["same host", "another host"])
def top(request, fossil, settings):
    if request.param == "another host":
        settings.PUBLIC_FOSSIL_URL = fossil.replace("127.0.0.1", "fossil.example.test")
    return settings.PUBLIC_FOSSIL_URL or fossil


def test_signing_in_and_out_holds_for_every_fossil(each_fossil, top, browser):
    laptop, phone, thief = browser(), browser(), browser()
    assert laptop.in_fossil() is None
    assert laptop.sign_in("dev").url.path == "/"
    assert laptop.in_fossil() == "dev"
    assert laptop.in_fossil("second") == "dev"
    phone.sign_in("dev")
    assert laptop.in_fossil() == "dev"
    thief.cookies.update(laptop.cookies)
    assert thief.in_fossil() == "dev"

    laptop.submit("/", "Sign out")
    for each in (laptop, thief):
        assert each.in_dashboard() is None
        assert each.in_fossil() is None
        assert each.in_fossil("second") is None
        assert "User ID" in each.get(f"{top}/timeline").text

    for page in (f"{top}/timeline?n=7&y=ci", f"{top}/second/timeline?n=7&y=ci"):
        assert phone.get(page).url == page
    assert phone.in_fossil() == "dev"


def test_fossils_logout_ends_both(each_fossil, top, browser):
    laptop = browser()
    laptop.sign_in("dev")
    laptop.get("/sign-out/fossil/?proof=guess")
    assert laptop.in_dashboard() == "dev"
    assert laptop.submit(f"{top}/second/logout", "Logout", out="Logout").url.path == "/sign-in/"
    assert laptop.in_dashboard() is None
    assert laptop.in_fossil() is None


def test_the_admin_sites_sign_out_ends_both(fossil, browser):
    laptop = browser()
    laptop.sign_in("admin")
    laptop.submit("/admin/", "Sign out")
    assert laptop.in_dashboard() is None
    assert laptop.in_fossil() is None


def test_a_page_that_needs_another_capability_ends_at_fossils_login(each_fossil, fossil, browser):
    laptop = browser()
    laptop.sign_in("dev")
    assert laptop.get(f"{fossil}/setup").url.path == "/login"


def test_a_namesake_is_not_signed_in_to_until_its_password_is_shown(fossil, second, browser):
    administration.set_user(second.repository, "dev", "s", "of another person")
    laptop = browser()
    laptop.sign_in("dev")
    assert laptop.in_fossil("second") is None
    assert "User ID" in laptop.get(f"{fossil}/second/timeline").text
    assert "Not linked: second" in laptop.get("/settings/").text
    assert laptop.submit("/settings/link/", "Link it", password=password("dev")).status_code == 400
    laptop.submit("/settings/link/", "Link it", password="of another person")
    assert laptop.in_fossil("second") == "dev"


def test_guesses_at_a_namesakes_password_are_counted(second, browser):
    administration.set_user(second.repository, "dev", "s", "of another person")
    laptop = browser()
    laptop.sign_in("dev")
    for typed in [*["guess"] * 5, "of another person"]:
        page = laptop.submit("/settings/link/", "Link it", password=typed)
    assert page.status_code == 429
    assert "Not linked: second" in laptop.get("/settings/").text


def test_a_link_ends_when_the_login_passes_to_another_user(fossil, second, browser):
    browser().sign_in("dev")
    second.sql("UPDATE user SET login = 'former' WHERE login = 'dev'")
    administration.set_user(second.repository, "dev", "s", "of another person")
    laptop = browser()
    laptop.sign_in("dev")
    assert laptop.in_fossil("second") is None


def test_a_login_that_needs_quoting(each_fossil, repo, fossil, browser):
    administration.set_user(repo.repository, "zoe+o'b@example.org", "o", "long enough")
    laptop = browser()
    laptop.sign_in("zoe+o'b@example.org", "long enough")
    assert laptop.get(f"{fossil}/timeline", follow_redirects=False).status_code == 200


def test_no_one_is_sent_to_a_fossil_that_takes_no_ticket(fossil, settings, browser):
    settings.PUBLIC_FOSSIL_URL = fossil.replace("127.0.0.1", "fossil.example.test")
    shutil.rmtree(paths.inside("fossil/tickets"))
    assert [each.url.path for each in browser().sign_in("dev").history] == ["/sign-in/"]


def test_a_ticket_works_once_and_only_for_a_minute(fossil, settings, browser):
    settings.PUBLIC_FOSSIL_URL = fossil.replace("127.0.0.1", "fossil.example.test")
    laptop, thief = browser(), browser()
    assert thief.get(laptop.sign_in("dev").history[1].url).status_code == 403
    late = laptop.get("/sign-in/fossil/", follow_redirects=False).headers["Location"]
    os.utime(paths.inside("fossil/tickets") / late.rpartition("/")[2], (0, 0))
    assert thief.get(late).status_code == 403
    assert thief.in_fossil() is None


@pytest.mark.parametrize(
    "query",
    [
        "from=/login?g=//example.org/",
        "from=/login?g=https://example.org/",
        "from=/login?g=/\\example.org",
        "from=/login?g=//[",
    ],
)
def test_resuming_leads_only_to_fossil(fossil, browser, query):
    laptop = browser()
    laptop.sign_in("dev")
    assert laptop.get(f"/sign-in/fossil/?{query}", follow_redirects=False).headers["Location"].startswith(f"{fossil}/")
    assert laptop.get("/sign-in/fossil/?from=@example.org/login", follow_redirects=False).status_code == 400
    assert laptop.get("/sign-in/fossil/?next=//example.org", follow_redirects=False).headers["Location"] == "/"


def test_fossils_cookie_is_kept_from_apps_from_scripts_and_from_plain_http(server, client, settings):
    settings.SESSION_COOKIE_SECURE = True
    cookies = client.post("/sign-in/", {"username": "dev", "password": password("dev")}).cookies
    cookie = cookies[f"fossil-{server.repo.repository.project_code[:16]}"]
    assert [name for name in cookies if not re.match(OWN_COOKIES, name)] == []  # those that the proxy takes out
    assert cookie["httponly"]
    assert cookie["secure"]
    assert cookie["samesite"] == "Lax"


@pytest.mark.parametrize(
    ("change", "why"), [("cap = ''", "has no capability"), ("info = 'expires 2025-01-31'", "has expired")]
)
def test_the_right_password_of_an_account_without_access(repo, browser, change, why):
    repo.sql(f"UPDATE user SET {change} WHERE login = 'dev'")
    assert f"No access: the account dev {why}." in as_read(browser().sign_in("dev").text)
    wrong = as_read(browser().sign_in("dev", "guess").text)
    assert "do not match" in wrong
    assert "No access" not in wrong
