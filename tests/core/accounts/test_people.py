"""The People page: invitations, roles and removal."""

import re

import pytest
from click.testing import CliRunner

from core.accounts import commands, credentials, links, people, tokens
from core.accounts.commands import reset_password
from core.mirror.models import Project
from ocxlib.errors import OcxError
from ocxlib.fossil import administration, users
from tests.support import as_read, free_port
from tests.support.browser import shown

CHOSEN = "nine green bottles"


@pytest.fixture
def admin(second, browser):
    admin = browser()
    admin.sign_in("admin")
    return admin


def invite(admin, login="casey", **more):
    form = {"login": login, "address": "casey@example.org", "role_second": "developer"} | more
    return admin.submit("/people/invite/", "Invite", **form)


def accept(browser, link):
    return browser.submit(link, "Save it and sign in", new_password=CHOSEN, again=CHOSEN)


def roles(login):
    return [people.actor(each, login).sender.role for each in Project.attached()]


def page_of(login, rest=""):
    return f"/people/{links.named(login)[0].user.uid}/{rest}"


def test_an_invited_person_chooses_one_password_for_every_project(repo, second, fossil, admin, browser):
    link, casey = shown(invite(admin), "link"), browser()
    assert "casey casey@example.org Developer in second Invited" in as_read(admin.get("/people/").text)
    assert roles("casey") == ["stranger", "stranger"]
    assert link.split("/")[-2].encode() not in repo.fossil("sql", "-R", repo.path, "SELECT value FROM config")
    assert accept(casey, link).url.path == "/projects/second/"
    assert casey.in_fossil("second") == "casey"
    assert roles("casey") == ["member", "developer"]
    for each in (repo.repository, second.repository):
        assert users.address(each, "casey") == "casey@example.org"
        assert users.password_matches(each, users.find(each, "casey"), CHOSEN)
    assert browser().get(link).status_code == 404
    assert casey.get("/people/").status_code == 403


def test_a_token_for_an_invited_person_waits_for_their_password(admin, browser):
    link = shown(invite(admin), "link")
    for typed in ("casey", " Casey"):
        with pytest.raises(OcxError, match=r"open their invitation first\. `ocx reset-password casey`"):
            tokens.issue(typed)
    accept(browser(), link)
    assert tokens.issue("casey")


def test_the_link_is_mailed_and_not_shown(admin, browser, settings, mailoutbox):
    settings.EMAIL_HOST = "127.0.0.1"
    page = invite(admin)
    assert "on its way to casey@example.org" in page.text
    assert "/invitation/" not in page.text
    (mail,) = mailoutbox
    assert mail.to == ["casey@example.org"]
    assert accept(browser(), re.search(r"\S+/invitation/\S+", mail.body)[0]).url.path == "/projects/second/"


def test_if_the_mail_fails_the_admin_gets_the_link(admin, browser, settings):
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", free_port()
    page = invite(admin)
    assert "The mail to casey@example.org failed" in page.text
    assert browser().get(shown(page, "link")).status_code == 200


def test_a_link_ends_with_time_with_the_next_one_and_with_removal(admin, browser):
    def another():
        return shown(admin.submit(page_of("casey", "link/"), "Make a link", confirmed=""), "link")

    first, second = shown(invite(admin), "link"), another()
    assert browser().get(first).status_code == 404
    with credentials.editing(links.named("casey")[0].user) as theirs:
        theirs.invited_until -= 7 * 86400
    assert browser().get(second).status_code == 404
    assert "Invitation expired" in admin.get("/people/").text
    third = another()
    admin.submit(page_of("casey", "remove/"), "Remove", confirmed="")
    assert browser().get(third).status_code == 404


def test_correcting_an_address_ends_the_link_that_went_to_the_wrong_one(admin, browser):
    link = shown(invite(admin, address="cassy@example.org"), "link")
    assert "ends the link" in admin.get(page_of("casey")).text
    admin.submit(page_of("casey"), "Save", address="Cassy@example.org", role_second="admin")
    assert browser().get(link).status_code == 200
    admin.submit(page_of("casey"), "Save", address="casey@example.org", role_second="admin")
    assert browser().get(link).status_code == 404
    again = shown(admin.submit(page_of("casey", "link/"), "Make a link", confirmed=""), "link")
    assert accept(browser(), again).url.path == "/projects/second/"


def test_what_is_no_invitation(repo, second, admin):
    administration.set_user(second.repository, "Robin", "o", CHOSEN)
    refused = {
        "There is a user dev": {"login": " DEV "},
        "There is a user Robin": {"login": "robin"},
        "needs that login": {"login": "node-x"},
        "no spaces": {"login": "a b"},
        "not plain ASCII": {"login": "zoë"},
        "valid email": {"address": "casey@example.org, expires 2020"},
        "plain ASCII": {"address": "casey@bücher.example"},
        "at least one project": {"role_second": ""},
        "valid choice": {"role_second": "s"},
    }
    before = users.everyone(repo.repository)
    for cause, typed in refused.items():
        page = invite(admin, **typed)
        assert cause in page.text
        assert page.status_code == 400
    assert users.everyone(repo.repository) == before


def test_a_namesake_is_joined_only_when_the_admin_says_so(repo, second, admin, browser):
    administration.set_user(second.repository, "casey", "io", "their old one")
    assert "Only in Fossil" in admin.get("/people/?q=casey").text
    assert "second has an account casey already" in invite(admin, role_second="", role_demo="reader").text
    assert not users.find(repo.repository, "casey")
    accept(browser(), shown(invite(admin, role_second="", role_demo="reader", same_person="on"), "link"))
    there = users.find(second.repository, "casey")
    assert there.capabilities == "io"
    assert users.password_matches(second.repository, there, CHOSEN)


def test_a_role_in_another_project_gets_the_password_at_the_next_sign_in(second, admin, browser):
    accept(browser(), shown(invite(admin, role_second="", role_demo="reader"), "link"))
    admin.submit(page_of("casey"), "Save", address="casey@example.org", role_demo="reader", role_second="admin")
    assert roles("casey") == ["member", "admin"]
    assert users.address(second.repository, "casey") == "casey@example.org"
    browser().sign_in("casey", CHOSEN)
    assert users.password_matches(second.repository, users.find(second.repository, "casey"), CHOSEN)


def test_saving_keeps_what_was_set_in_fossil_and_a_lower_role_asks_first(repo, admin, browser):
    browser().sign_in("dev")
    repo.sql("UPDATE user SET info = 'Dev <old@example.org>, expires 2099-01-01' WHERE login = 'dev'")
    form = {"address": "new@example.org", "role_demo": "developer", "role_second": "developer"}
    admin.submit(page_of("dev"), "Save", **form)
    assert users.find(repo.repository, "dev").capabilities == "4Cijknrw"
    assert users.contact(repo.repository, "dev") == "Dev <new@example.org>, expires 2099-01-01"
    question = admin.submit(page_of("dev"), "Save", **form | {"role_demo": ""})
    assert "In demo: from developer to no role." in question.text
    assert roles("dev") == ["developer", "developer"]
    admin.submit(question, "Change their roles", confirmed="")
    assert roles("dev") == ["member", "developer"]


def test_an_unlinked_account_gets_no_role_until_it_is_confirmed(admin):
    form = {"role_demo": "developer", "role_second": "admin"}
    assert "Developer in second (not linked)" in admin.get("/people/?q=dev2").text
    assert "may be someone else" in admin.submit(page_of("dev2"), "Save", **form).text
    assert roles("dev2") == ["developer", "developer"]
    admin.submit(page_of("dev2"), "Save", **form, same_second="on")
    assert roles("dev2") == ["developer", "admin"]


def test_removal_asks_first_and_ends_everything(server, fossil, admin, browser):
    dev, api = browser(), server.api("dev")
    dev.sign_in("dev")
    admin.submit(page_of("dev", "remove/"), "Remove")
    assert dev.in_dashboard() == "dev"
    admin.submit(page_of("dev", "remove/"), "Remove", confirmed="")
    assert dev.in_fossil("second") is None
    assert dev.in_dashboard() is None
    assert "No access" in dev.sign_in("dev").text
    admin.submit(page_of("dev"), "Save", role_second="reader")
    assert dev.sign_in("dev").url.path == "/projects/second/"
    assert api.get("/api/v1/").status_code == 401


def test_a_sign_in_does_not_come_back_with_a_new_role(admin, browser):
    lost_laptop = browser()
    lost_laptop.sign_in("dev")
    admin.submit(page_of("dev", "remove/"), "Remove", confirmed="")
    admin.submit(page_of("dev"), "Save", role_second="reader")
    assert lost_laptop.in_dashboard() is None
    assert admin.in_dashboard() == "admin"


def test_an_admin_reaches_no_higher_than_in_fossil(repo, second, browser):
    repo.grant("dev", "a")
    second.sql("UPDATE user SET cap = '' WHERE login = 'member'")
    dev = browser()
    dev.sign_in("dev")
    for login in ("admin", "dev2", "dev"):  # a Setup user, someone with rights in another project, and themselves
        for act, button in {"link/": "Make a link", "remove/": "Remove", "second-factor/off/": "Turn it off"}.items():
            assert dev.submit(page_of(login, act), button, confirmed="").status_code == 403
    assert "Setup user" in dev.submit(page_of("admin"), "Save", address="dev@example.org", confirmed="").text
    dev.submit(page_of("admin"), "Save", role_demo="reader", confirmed="")
    dev.submit(page_of("dev"), "Save", role_demo="admin", role_second="admin")
    assert roles("admin") == ["admin", "admin"]
    assert roles("dev") == ["admin", "developer"]
    assert "in second" not in dev.get("/people/").text
    assert shown(dev.submit(page_of("member", "link/"), "Make a link", confirmed=""), "link")


def test_the_terminal_resets_a_password_and_a_second_factor(browser, monkeypatch):
    monkeypatch.setattr(commands, "set_up_django", lambda: None)
    with credentials.editing(people.live("admin")) as theirs:
        theirs.totp_secret = "A" * 32
    assert accept(browser(), CliRunner().invoke(reset_password, ["Admin"]).output.strip()).url.path == "/sign-in/code/"
    link = CliRunner().invoke(reset_password, ["admin", "--second-factor"]).output.strip()
    assert accept(browser(), link).url.path == "/"
    assert "No person" in str(CliRunner().invoke(reset_password, ["ocx"]).exception)
