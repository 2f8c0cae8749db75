"""Who can open an app, and when that changes."""

import importlib
import re
from urllib.parse import urlsplit

import httpx
import pytest
from django.apps import apps
from django.db import connection

from core.accounts import people
from ocxlib import paths
from ocxlib.fossil import administration
from releases import posts, private_auth, services
from releases.addresses import Address
from releases.host import proxy_answers, state
from releases.host.access_messages import Question
from releases.models import App
from tests.support import block
from tests.support.server import as_shown, mirror

PAGE = "/projects/demo/apps/site/"


def visit(url, cookie=""):
    """The status and the headers of the answer. It stands in for the proxy, and for the app host's call to Django."""
    parts = urlsplit(url)
    target = f"{parts.path or '/'}?{parts.query}".removesuffix("?")
    app, route = state.Reader().read().routes.get(parts.hostname, (None, None))
    if route and route.needs_sign_in:
        answer = private_auth.decide(
            Question(project="demo", app=app.name, to=route.to, target=target, passes=cookie)
        ).answer
        return (answer.status, dict(answer.headers)) if answer else (200, {})
    asked = {proxy_answers.ROUTE: parts.hostname, proxy_answers.METHOD: "GET", proxy_answers.TARGET: target}
    with httpx.Client(transport=httpx.HTTPTransport(uds=str(paths.socket("apps")))) as client:
        response = client.get("http://apps/", headers=asked)
    return response.status_code, response.headers


@pytest.fixture
def private(site):
    site.repo.app("site", private=True)
    site.server.sync()
    return site


def define_anew(site, **settings):
    site.repo.wiki("app/site", " \r\n")
    site.repo.app("site", **settings)
    site.server.sync()


def test_a_new_app_of_an_old_name_serves_nothing_until_an_accept(private):
    first, _ = private.ship("one"), private.ship("two")
    define_anew(private, domain="new.example.org")
    before = mirror()
    private.server.lose_database()
    assert mirror() == before
    assert visit(Address(private.app).origin)[0] == 404
    assert visit("http://new.example.org/")[0] == 404
    assert "/enter/" in visit(Address(private.app, private.app.next).origin)[1]["Location"]
    assert private.server.api("dev").get("/api/v1/apps/site/").json()["current"] is None
    assert "An earlier app had this name" in private.server.browser("admin").get(PAGE).text
    assert private.rollback(first)["kind"] == "declined"
    assert private.accept(first)["kind"] == "served"
    assert visit(Address(private.app).origin)[0] == 200


def test_an_upgrade_finds_an_app_that_was_already_defined_anew(private):
    private.ship("one")
    define_anew(private)
    App.objects.update(since=0)
    importlib.import_module("releases.migrations.0002_app_since").fill(apps, connection.schema_editor())
    assert private.app.current is None


def test_an_accept_for_the_earlier_app_is_declined(private):
    request = private.ask(services.accept, private.stage())
    define_anew(private)
    assert "was removed" in private.server.answer(request).fields["note"]


def test_a_waiting_accept_and_stage_end_with_their_person(site):
    requests = [site.ask(services.accept, site.stage()), site.repo.stage("site", sender="admin")]
    site.server.sync()
    site.repo.sql("UPDATE user SET info = 'expires 2025-01-31' WHERE login = 'admin'")
    assert [site.server.answer(each).fields["kind"] for each in requests] == ["declined", "declined"]


def test_signing_out_ends_only_that_sign_ins_pass(private):
    private.ship("one")
    url, browsers = Address(private.app).origin, [private.server.browser("dev") for _ in range(2)]
    cookies = [visit(each.get(f"{PAGE}enter/").url)[1]["Set-Cookie"].partition(";")[0] for each in browsers]
    unused_ticket = browsers[0].get(f"{PAGE}enter/").url
    assert visit(url, cookies[0])[0] == 200
    browsers[0].post("/sign-out/")
    assert visit(url, cookies[0])[0] == 302
    assert visit(unused_ticket)[0] == 403
    assert visit(url, cookies[1])[0] == 200


def answer_of(page):
    return {"confirmed": re.search(r'name="confirmed" value="(\w+)"', page.text)[1]}


@pytest.mark.parametrize("topic", ["dashboard", "admin site"])
@pytest.mark.parametrize(
    ("change", "sentence"),
    [
        ({"private": ""}, "become public"),
        ({"domain": "new.example.org"}, "served at new.example.org"),
        ({"ext": "on"}, "/ext/site"),
        ({"accept": "developers"}, "from admins to developers"),
    ],
    ids=["private", "domain", "ext", "accept"],
)
def test_a_setting_that_acts_at_once_is_asked_about_first(site, topic, change, sentence):
    site.repo.app("site", serve="cgi", command=["true"], private=True)
    site.server.sync()
    url = f"{PAGE}settings/" if topic == "dashboard" else f"/admin/releases/app/{site.app.pk}/change/"
    admin, before = site.server.browser("admin"), site.app.settings
    typed = as_shown(admin, url) | change
    asked = admin.post(url, typed)
    assert sentence in asked.text
    assert site.app.settings == before
    assert admin.post(url, typed | answer_of(asked)).status_code == 302
    assert site.app.settings != before


def test_a_yes_holds_only_for_what_was_asked(private):
    admin, url = private.server.browser("admin"), f"{PAGE}settings/"
    typed = as_shown(admin, url) | {"accept": "developers"}
    typed |= answer_of(admin.post(url, typed)) | {"private": ""}
    asked = admin.post(url, typed)
    assert private.app.rules.private
    saved = admin.post(url, typed | answer_of(asked), follow=True)
    assert "Active now: Who may accept, Private." in saved.text
    assert "The next release" not in saved.text


def test_correcting_a_broken_page_does_not_make_it_public_unasked(private):
    private.repo.app("site", privat=True)
    private.server.sync()
    admin, url = private.server.browser("admin"), f"{PAGE}settings/"
    assert "become public" in admin.post(url, as_shown(admin, url)).text


@pytest.mark.parametrize(
    ("on_ticket", "reader", "is_shown"), [(False, "4ij", True), (True, "4ij", False), (False, "4i", False)]
)
def test_a_failed_builds_note_is_shown_only_to_its_readers(site, on_ticket, reader, is_shown):
    site.repo.pattern("build", command=["true"])
    site.repo.app("site", build="build")
    administration.set_user(site.repo.repository, "dev2", reader)
    text = block("stage", app="site")
    request = site.repo.ticket(icomment=text)[1] if on_ticket else site.repo.post(text)
    site.server.keep()
    site.server.carry_out(outcome="failed", note="The merger is off.")
    site.server.keep()
    page = site.server.browser("dev2").get(f"{PAGE}requests/{request}/").text
    assert "The build, run" in page
    assert ("The merger is off." in page) == is_shown


def test_the_review_page_counts_the_requests_that_it_leaves_out(site):
    for _ in range(12):
        services.stage(people.actor(site.server.project, "dev"), site.app)
    assert "2 earlier requests wait too" in site.server.browser("dev").get(PAGE).text


def test_a_long_note_says_that_it_is_cut(site, caplog):
    request = services.stage(people.actor(site.server.project, "dev"), site.app)
    posts.decline(request, "word " * 500 + "the end")
    assert "is cut here" in site.server.answer(request.hash).fields["note"]
    assert "the end" in caplog.text
