"""A person's own password, and their second factor."""

import time

import pyotp
import pytest

from core.accounts import credentials, people
from ocxlib.errors import OcxError
from ocxlib.fossil import administration, users
from tests.support import as_read
from tests.support.browser import shown
from tests.support.repo import password

OLD, NEW = password("dev"), " nine green bøttles "


def fossil_takes(repo, typed, login="dev"):
    return users.password_matches(repo.repository, users.find(repo.repository, login), typed)


def change(browser, old=OLD, new=NEW, again=None):
    form = {"password": old, "new_password": new, "again": again or new}
    return browser.submit("/settings/password/", "Change the password", **form)


@pytest.fixture
def laptop(browser):
    laptop = browser()
    laptop.sign_in("dev")
    return laptop


def test_a_new_password_holds_in_every_project_and_ends_other_sign_ins(repo, second, fossil, laptop, browser, tmp_path):
    phone = browser()
    phone.sign_in("dev")
    assert "changed in every project" in change(laptop, new="nine-green-bottles").text
    assert laptop.in_dashboard() == "dev"
    assert laptop.in_fossil("second") == "dev"
    assert phone.in_dashboard() is None
    assert phone.in_fossil() is None
    assert not fossil_takes(second, OLD)
    second.grant("dev", "go")
    url = fossil.replace("//", "//dev:nine-green-bottles@")
    repo.fossil("clone", "--no-open", "--save-http-password", f"{url}/second", tmp_path / "clone.fossil")
    phone.sign_in("dev", "nine-green-bottles")
    assert phone.in_dashboard() == "dev"


def test_a_namesake_keeps_their_password(repo, second, browser):
    administration.set_user(second.repository, "dev", "s", "of another person")
    laptop = browser()
    laptop.sign_in("dev")
    change(laptop)
    assert fossil_takes(repo, NEW)
    assert fossil_takes(second, "of another person")


def test_what_is_no_new_password(repo, laptop):
    refused = {
        "not your password": {"old": "guess"},
        "The two differ": {"again": "another one"},
        "at least 8": {"new": "short"},
        "too common": {"new": "password123"},
        "for a hash": {"new": "x1" * 20},
        "at most 200": {"new": "x" * 201},
    }
    for cause, typed in refused.items():
        assert cause in change(laptop, **typed).text
    assert fossil_takes(repo, OLD)


def test_guesses_from_a_signed_in_browser_are_counted(repo, laptop):
    for _ in range(5):
        change(laptop, old="guess")
    assert change(laptop).status_code == 429
    assert fossil_takes(repo, OLD)


class Factor:
    def __init__(self, browser):
        page = browser.get("/settings/second-factor/")
        self.app = pyotp.TOTP(shown(page, "key"))
        assert browser.submit(page, "Turn it on", password=OLD, code="no code").status_code == 400
        self.first = self.app.now()
        page = browser.submit(page, "Turn it on", password=OLD, code=self.first)
        self.codes, self.fossil_password = shown(page, "codes").split(), shown(page, "fossil-password")

    def next_code(self):
        return self.app.at(int(time.time()) + 30)


def sign_in(browser, code, typed=OLD):
    return browser.submit(browser.sign_in("dev", typed), "Sign in", code=code)


def test_with_a_second_factor_the_password_alone_opens_nothing(each_fossil, repo, fossil, laptop, browser, tmp_path):
    earlier, thief = browser(), browser()
    earlier.sign_in("dev")
    factor = Factor(laptop)
    assert laptop.in_dashboard() == "dev"
    assert earlier.in_dashboard() is None
    assert earlier.in_fossil() is None

    assert thief.sign_in("dev").url.path == "/sign-in/code/"
    thief.get("/sign-in/fossil/")
    thief.submit(f"{fossil}/second/login", "Login", u="dev", p=OLD)
    assert thief.in_dashboard() is None
    assert thief.in_fossil() is None
    assert thief.in_fossil("second") is None
    assert "do not match" in thief.sign_in("dev", factor.fossil_password).text

    def clone(typed):
        url = fossil.replace("//", f"//dev:{typed.replace(' ', '%20')}@")
        repo.fossil("clone", "--no-open", "--save-http-password", url, tmp_path / "clone.fossil")

    repo.grant("dev", "go")
    with pytest.raises(OcxError):
        clone(OLD)
    clone(factor.fossil_password)

    code = factor.next_code()
    sign_in(earlier, f" {code[:3]} {code[3:]} ")
    assert earlier.in_fossil("second") == "dev"


def test_each_code_works_once_and_outlasts_the_database(server, laptop, browser):
    factor = Factor(laptop)
    server.lose_database()
    assert sign_in(browser(), factor.first).status_code == 400
    assert "you have 9 more" in sign_in(browser(), factor.codes[0].upper()).text
    assert sign_in(browser(), factor.codes[0]).status_code == 400
    renewed = shown(laptop.submit("/settings/recovery-codes/", "Make new codes", password=OLD), "codes").split()
    assert sign_in(browser(), factor.codes[1]).status_code == 400
    assert sign_in(browser(), renewed[0]).url.path == "/"


def test_wrong_codes_pause_the_account_whatever_the_browser(laptop, browser):
    factor = Factor(laptop)
    for _ in range(5):
        assert "is wrong" in sign_in(browser(), "guess").text
    assert "too many wrong codes" in sign_in(browser(), factor.next_code()).text
    with credentials.editing(people.live("dev")) as theirs:
        theirs.paused_until = 0
    assert sign_in(browser(), factor.next_code()).url.path == "/"


def test_a_sign_in_that_awaits_its_code_ends_with_the_password(repo, second, laptop, browser):
    factor, thief = Factor(laptop), browser()
    waiting = thief.sign_in("dev")
    made = shown(change(laptop), "fossil-password")
    assert "Start again" in thief.submit(waiting, "Sign in", code=factor.next_code()).text
    assert not fossil_takes(repo, NEW)
    assert not fossil_takes(second, factor.fossil_password)
    assert fossil_takes(second, made)
    assert sign_in(browser(), factor.next_code(), NEW).url.path == "/"


def test_a_password_that_is_set_in_fossil_is_taken_out_at_the_next_sign_in(repo, laptop, browser):
    factor = Factor(laptop)
    repo.fossil("user", "password", "dev", "set at the terminal", "-R", repo.path)
    assert "do not match" in browser().sign_in("dev").text
    assert "no longer works in Fossil" in as_read(browser().sign_in("dev", "set at the terminal").text)
    assert not fossil_takes(repo, "set at the terminal")
    assert sign_in(browser(), factor.next_code(), "set at the terminal").url.path == "/"


def test_a_new_fossil_password_and_turning_the_factor_off(repo, laptop, browser):
    factor = Factor(laptop)
    made = shown(laptop.submit("/settings/fossil-password/", "Make a password", password=OLD), "fossil-password")
    assert fossil_takes(repo, made)
    assert not fossil_takes(repo, factor.fossil_password)
    assert laptop.submit("/settings/second-factor/off/", "Turn it off", password="guess").status_code == 400
    laptop.submit("/settings/second-factor/off/", "Turn it off", password=OLD)
    assert browser().sign_in("dev").url.path == "/"
    change(laptop)
    assert fossil_takes(repo, NEW)


def test_an_admin_turns_off_a_lost_factor_after_a_question(repo, laptop, browser):
    Factor(laptop)
    admin, url = browser(), f"/people/{people.live('dev').uid}/second-factor/off/"
    admin.sign_in("admin")
    admin.submit(url, "Turn it off")
    assert browser().sign_in("dev").url.path == "/sign-in/code/"
    admin.submit(url, "Turn it off", confirmed="")
    assert browser().sign_in("dev").url.path == "/"


def test_no_clone_gets_the_key(repo, fossil, laptop, tmp_path):
    repo.grant("dev", "s")
    factor = Factor(laptop)
    url = fossil.replace("//", f"//dev:{factor.fossil_password}@")
    repo.fossil("clone", "--no-open", "--save-http-password", url, tmp_path / "clone.fossil")
    repo.fossil("configuration", "pull", "all", "-R", tmp_path / "clone.fossil")
    assert factor.app.secret.encode() not in (tmp_path / "clone.fossil").read_bytes()


def test_the_next_person_with_that_login_and_uid_inherits_nothing(repo, server, laptop, browser):
    Factor(laptop)
    uid = people.live("dev").uid
    repo.sql("DELETE FROM user WHERE login = 'dev'")
    server.sweep()
    repo.sql("INSERT INTO user(uid, login, pw, cap, info) VALUES (?, 'dev', 'their own', 'o', '')", uid)
    assert browser().sign_in("dev", "their own").url.path == "/"
