"""What the pages say and offer about an app at work: its health, its warnings, its snapshots and its deletion."""

import re
from functools import partial
from types import SimpleNamespace

import pytest

from ocxlib import paths
from ocxlib.errors import Busy
from ops.models import Notification
from releases import alerts, runtime, services
from releases.host import snapshots
from releases.host.spec import Secrets
from releases.models import App
from tests.support import as_read, wait_for

PAGE = "/projects/demo/apps/site/"
_CGI = ["sh", "-c", r"[ ! -e /data/sick ] || echo 'Status: 500 Sick'; printf 'Content-Type: text/plain\n\nWell'"]


def define(site, **settings):
    site.repo.app("site", **{"serve": "cgi", "command": _CGI, **settings})
    site.server.sync()


def data(name=""):
    return paths.data() / "apps/demo/site/data" / name


def hidden(page):
    return dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text))


def needs_you(browser):
    return as_read(browser.get("/").text).split("Needs you")[1].split("Running and waiting")[0]


@pytest.fixture
def check_at(site, settings, monkeypatch):
    """Checks as if at this second, and returns what has been told of failing apps so far."""
    settings.EMAIL_HOST, settings.WEBHOOK_URL = "localhost", "http://localhost/never-called"
    site.repo.sql("UPDATE user SET info = login || '@example.org' WHERE login IN ('admin', 'dev')")

    def check(second):
        monkeypatch.setattr(alerts, "time", SimpleNamespace(time=lambda: second))
        alerts.check()
        return list(Notification.objects.filter(event__startswith="app.unhealthy/").order_by("pk"))

    return check


def set_health(site, is_well):
    data("sick").unlink() if is_well else data("sick").touch()
    runtime.restart(site.app, preview=False)
    expected = "" if is_well else "Its health check, GET /, was answered with 500."
    wait_for(lambda: runtime.status(site.app, site.app.current, preview=False).error == expected)


def test_a_served_app_that_fails_is_red_and_needs_you(site, admin):
    define(site)
    site.ship("a")
    assert "status broken" not in admin.get("/projects/demo/apps/").text
    assert "site" not in needs_you(admin)
    set_health(site, False)
    for path in ("/", "/projects/demo/apps/", PAGE):
        page = admin.get(path).text
        assert re.search(r'status broken">.*?unhealthy<', page), path
        assert "was answered with 500" in page, path
    assert "site is served, but is not healthy" in needs_you(admin)
    assert "500" in site.server.api("dev").call("status")["apps"][0]["problem"]
    assert "500" not in needs_you(site.server.browser("outsider"))


def test_an_outage_is_told_once(site, check_at):
    define(site)
    site.ship("a")
    assert check_at(0) == []
    set_health(site, False)
    assert check_at(1) == check_at(5) == []
    call, mail = told = check_at(11)
    assert call.content["data"]["problem"].endswith("500.")
    assert (mail.to, mail.content["subject"]) == ("admin@example.org", "[demo] site is not healthy")
    assert check_at(100) == check_at(200) == told
    set_health(site, True)
    assert check_at(210) == told
    set_health(site, False)
    assert check_at(220) == check_at(240) == told
    set_health(site, True)
    assert check_at(400) == told
    set_health(site, False)
    assert check_at(410) == told
    assert len(check_at(420)) == 4


def test_a_dead_app_host_is_an_outage_and_deletes_nothing(site, admin, app_host, check_at):
    site.ship("a")
    form = hidden(admin.get(f"{PAGE}delete/")) | {"name": "site"}
    app_host.stop()
    try:
        assert "The app host does not answer" in needs_you(admin)
        assert check_at(0) == check_at(5000) == []  # OCX was stopped in between
        assert len(check_at(5010)) == 2
        assert "nothing was deleted" in admin.post(f"{PAGE}delete/", form).text
        assert site.app.current
    finally:
        app_host.start()


def test_the_page_shows_each_process_and_each_blocked_host(site, admin):
    call = "import socket; socket.create_connection(('unlisted.test', 443), 5)"
    workers = {"steady": ["sleep", "900"], "caller": ["python3", "-c", call]}
    define(site, workers=workers, schedule={"0 3 1 1 *": ["true"]}, limits={"network": ["listed.test:443"]})
    site.ship("a")

    def served():
        return as_read(admin.get(PAGE).text.split('id="served"')[1].split("<section")[0])

    wait_for(lambda: all(each in served() for each in ("running steady", "failing caller", "scheduled 0 3 1 1 *")))
    assert re.search(r"blocked.*unlisted\.test", served())
    assert "unlisted.test" not in site.server.browser("member").get(PAGE).text  # it is as private as the log
    wait_for(lambda: "caller: It keeps ending" in needs_you(admin))


def test_a_release_whose_preview_failed_does_not_wait_to_be_accepted(site, admin):
    define(site, command=["false"])
    site.stage()
    wait_for(lambda: "Its preview is not healthy" in admin.get(PAGE).text)
    assert "its preview is not healthy" in needs_you(admin)
    assert "waits to be" not in needs_you(admin)


def test_accept_warns_of_a_site_with_no_home_page(site, admin):
    release = site.server.answer(site.repo.stage("site", checkout=site.repo.commit({"public/index.html": "a"}))).hash
    question = admin.post(f"{PAGE}accept/", {"release": release})  # before any page has started its preview
    assert "index.html" in question.text
    assert "&quot;folder&quot;" in question.text
    assert site.app.current is None
    assert "&quot;folder&quot;" in admin.get(PAGE).text
    admin.post(f"{PAGE}accept/", hidden(question))
    assert site.app.current.hash == release


def test_a_branchs_preview_keeps_its_address(site, admin):
    def addresses(text, branch):
        checkin = site.repo.commit({"index.html": text}, branch=branch, parent=branch if text == "moved" else "trunk")
        site.server.answer(site.repo.stage("site", checkout=checkin))
        return re.findall(r'id="visit-\w+"\s+class="out"\s+href="([^"]+)"', admin.get(PAGE).text)

    (blue,) = addresses("first", "blue")
    red, same = addresses("other", "red")
    assert addresses("moved", "blue") == [blue, red]
    assert same == blue != red
    assert site.server.api("dev").get("/api/v1/releases/").json()["results"][0]["branch_url"] == blue


def test_a_rollback_restores_the_data_only_if_asked_and_that_can_be_undone(site, admin):
    define(site, migrate=["sh", "-c", "echo -n old >/data/rows"])
    first = site.ship("a")
    define(site, migrate=["sh", "-c", "echo -n ' migrated' >>/data/rows"])
    second = site.ship("b")
    snapshot, _ = runtime.snapshots(site.app)
    url = f"{PAGE}rollback/?release={first}"
    question = admin.get(url)
    assert re.findall(r'name="restore"\s+value="(\w*)"[^>]*checked', question.text) == [""]
    for words in ("as this release left it", "loses everything", "outside /data are not touched", "new snapshot"):
        assert words in as_read(question.text)
    assert "does not name one snapshot" in admin.post(url, hidden(question) | {"restore": "0" * 64}).text

    admin.post(url, hidden(question) | {"restore": ""})
    assert (site.app.current.hash, data("rows").read_text()) == (first, "old migrated")
    site.rollback(second)
    page = admin.post(url, hidden(question) | {"restore": snapshot.name}, follow=True)
    assert (site.app.current.hash, data("rows").read_text()) == (first, "old")
    assert f"restored from snapshot {snapshot.name[:10]}" in page.text

    undo = re.search(r'id="restore-\w+"[^>]*href="([^"]+)"', page.text)[1].replace("&amp;", "&")
    question = admin.get(undo)
    (chosen,) = re.findall(r'name="restore"\s+value="(\w*)"[^>]*checked', question.text)
    admin.post(undo, hidden(question) | {"restore": chosen})
    assert (site.app.current.hash, data("rows").read_text()) == (second, "old migrated")


def test_a_restore_migrates_only_data_that_lacks_the_releases_migration(site):
    def ship(step):
        define(site, migrate=["sh", "-c", f"echo -n {step} >>/data/rows"])
        return site.ship(step), runtime.snapshots(site.app)[0].name

    def roll_back(release, restore=None):
        site.server.answer(site.ask(partial(services.rollback, restore=restore), release))
        assert site.app.current.hash == release
        return data("rows").read_text()

    (first, _), (second, before_second) = ship("1"), ship("2")
    assert [roll_back(second, before_second), roll_back(first), roll_back(second), roll_back(first)] == ["12"] * 4
    _, before_third = ship("3")
    assert roll_back(second, before_third) == "12"
    assert [roll_back(first, before_second), roll_back(first, before_second)] == ["1", "1"]
    assert roll_back(second, runtime.snapshots(site.app)[0].name) == "12"


def test_a_release_that_is_served_again_on_data_from_before_it_is_migrated_again(site, admin):
    def roll_back(release, restore=""):
        question = admin.get(url := f"{PAGE}rollback/?release={release}")
        admin.post(url, hidden(question) | {"restore": restore})
        site.server.keep()
        assert site.app.current.hash == release
        return data("rows").read_text(), "so that runs again first" in as_read(question.text)

    releases = []
    for step in "123":
        define(site, migrate=["sh", "-c", f"echo -n {step} >>/data/rows"])
        releases.append(site.ship(step))
    first, second, third = releases
    before_third, before_second, _ = (each.name for each in runtime.snapshots(site.app))
    assert roll_back(first, before_second) == ("1", False)
    assert roll_back(second) == ("12", True)
    assert [roll_back(each) for each in (first, second)] == [("12", False)] * 2
    assert roll_back(third) == ("123", True)
    assert roll_back(first, before_third) == ("12", False)
    assert roll_back(second) == ("12", False)


def test_a_migration_is_not_repeated_if_the_next_accept_was_asked_before_it_was_served(site):
    def roll_back(release, restore=None):
        assert (
            site.server.answer(site.ask(partial(services.rollback, restore=restore), release)).fields["kind"]
            == "served"
        )
        return data("rows").read_text()

    releases = []
    for step in "123":
        define(site, migrate=["sh", "-c", f"echo -n {step} >>/data/rows"])
        releases.append(site.ship(step) if step == "1" else site.stage(step))
    first, second, third = releases
    site.ask(services.accept, second)
    before_third = site.ask(services.accept, third, replaces=second)
    site.server.keep()
    assert [roll_back(first, before_third), roll_back(second), roll_back(third)] == ["12", "12", "123"]


def test_a_reader_is_offered_neither_the_log_nor_a_reply(site, admin):
    define(site)
    site.ship("a")
    site.repo.grant("member", "2ghjoprz")
    run = site.server.run(site.repo.shell("true")).get_absolute_url()
    for browser, is_offered in ((admin, True), (site.server.browser("member"), False)):
        assert ("Read its log." in browser.get(PAGE).text) == is_offered
        assert (f"{run}reply/" in browser.get(run).text) == is_offered
    assert "You may not read this project's runs" in as_read(site.server.browser("outsider").get("/").text)


def test_an_app_is_deleted_once_its_name_is_typed(site, admin):
    define(site, secrets=["KEY"], migrate=["touch", "/data/rows"])
    Secrets("demo", "site", preview=False).write("KEY", "value")
    site.ship("a")
    assert f"{PAGE}delete/" in admin.get(f"{PAGE}settings/").text
    question = admin.get(f"{PAGE}delete/")
    assert "1 snapshot of that data. The value of KEY. Its logs." in as_read(question.text)
    assert admin.post(f"{PAGE}delete/", hidden(question) | {"name": "other"}).status_code == 400
    assert site.server.browser("dev").post(f"{PAGE}delete/", hidden(question) | {"name": "site"}).status_code == 403
    assert data("rows").exists()
    assert "site is deleted" in admin.post(f"{PAGE}delete/", hidden(question) | {"name": " Site"}, follow=True).text
    assert site.app is None
    assert [path for path in data().parent.rglob("*") if path.is_file()] == []
    define(site)
    assert "site" not in needs_you(admin)


def test_deleting_a_page_with_a_bad_name_removes_no_folder(site, admin):
    site.ship("a")
    data().mkdir(parents=True, exist_ok=True)
    site.repo.app("..")
    site.server.sync()
    url = "/projects/demo/apps/%2E%2E/delete/"
    assert admin.post(url, hidden(admin.get(url)) | {"name": ".."}).status_code == 302
    assert App.named("demo", "..") is None
    assert data().exists()


def test_an_accept_is_taken_up_again_after_the_data_folder_was_gone(site, monkeypatch):
    define(site, migrate=["true"])
    site.ship("1")
    second, take, outages = site.stage("2"), snapshots.take, [paths.FolderGone("The data folder is gone.")]

    def once_gone(*given):
        if outages:
            raise outages.pop()
        return take(*given)

    monkeypatch.setattr(snapshots, "take", once_gone)
    request = site.ask(services.accept, second)
    with pytest.raises(Busy):
        site.server.answer(request)
    assert site.server.answer(request).fields["kind"] == "served"
