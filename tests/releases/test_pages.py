"""The app's form, and what the review page shows to whom."""

import pytest
from django.utils.html import strip_tags

from core.mirror import pages
from ocxlib.protocol import message_finder
from releases.models import App
from tests.support import as_read, block
from tests.support.server import as_shown

PAGE = "/projects/demo/apps/site/"


def test_the_form_writes_the_page_in_the_admins_name(site):
    site.repo.pattern("test", command=["true"])
    site.server.sync()
    typed = {"name": " My-App ", "serve": "service", "command": "sh -c 'a && b' \\\r\n  c", "checks": "Test, ;"}
    typed |= {"env": '# note\r\nexport A = "x y"\r\n\r\nB=1=2', "limits.memory_mb": " 64", "private": "on"}
    assert site.server.browser("admin").post("/projects/demo/new-app/", typed).status_code == 302
    version = pages.active(site.server.project, "app/my-app")
    assert version.artifact.sender == "admin"
    assert message_finder.find(version.text).fields == {
        "serve": "service",
        "command": ["sh", "-c", "a && b", "c"],
        "checks": ["test"],
        "private": True,
    } | {"env": {"A": "x y", "B": "1=2"}, "limits": {"memory_mb": 64}}
    assert site.server.browser("dev").post("/projects/demo/new-app/", typed | {"name": "b"}).status_code == 403


@pytest.mark.parametrize(
    ("typed", "field", "cause"),
    [
        ({"name": "site"}, "name", "defined already"),
        ({"name": "a_b"}, "name", "single dashes"),
        ({"serve": "cgi"}, "__all__", 'needs "Command"'),
        ({"serve": "cgi", "command": "a 'b"}, "command", "quotation"),
        ({"serve": "cgi", "command": "a && b"}, "command", "sh -c"),
        ({"serve": "cgi", "command": "serve --port=$PORT"}, "command", "$PORT would stay"),
        ({"accept": "admns"}, "accept", "no login"),
        ({"env": "A"}, "env", "Line 1"),
        ({"env": "1A=b"}, "env", "not a variable"),
        ({"build": "absent"}, "build", "no pattern"),
        ({"limits.memory_mb": "0"}, "limits.memory_mb", "greater than"),
        ({"domain": "a.example.org:80"}, "domain", "no port"),
        ({"domain": "site--demo.localhost"}, "domain", "already at this name"),
        ({"prose": block("app", serve="cgi")}, "prose", "holds an OCX block"),
    ],
)
def test_the_form_names_each_error_and_keeps_what_was_typed(site, typed, field, cause):
    typed = {"name": "new", "serve": "static", "folder": "<kept>"} | typed
    response = site.server.browser("admin").post("/projects/demo/new-app/", typed)
    assert cause in response.context["form"].errors[field][0]
    assert response.status_code == 400
    assert "&lt;kept&gt;" in response.text


def test_saving_keeps_the_prose_and_what_the_form_cannot_say_and_overwrites_nothing(site):
    settings = {"serve": "cgi", "command": ["a\nb", ""], "accept": [], "env": {"A": " two\nlines"}}
    settings |= {"limits": {"output_mb": 1}}
    site.repo.wiki("app/site", f"Before.\r\n\r\n{block('app', **settings)}\r\nAfter.")
    site.server.sync()
    admin, url = site.server.browser("admin"), f"{PAGE}settings/"
    shown = as_shown(admin, url)
    assert admin.post(url, shown | {"private": "on", "env": shown["env"] + "\r\nB=c"}).status_code == 302
    text = pages.active(site.server.project, "app/site").text
    assert text.startswith("Before.\n\n```")
    assert text.endswith("```\n\nAfter.")
    assert site.app.settings == settings | {"private": True, "env": {"A": " two\nlines", "B": "c"}}
    assert "arrived while you were editing" in admin.post(url, shown | {"folder": "late"}).text
    assert "folder" not in site.app.settings


def test_the_form_asks_before_previews_get_the_served_apps_hosts(site):
    site.repo.app("site", serve="cgi", command=["true"], preview_network=[], limits={"network": ["localhost:5432"]})
    site.server.sync()
    admin, url = site.server.browser("admin"), f"{PAGE}settings/"
    assert "may reach every host" in admin.post(url, as_shown(admin, url) | {"preview_network": ""}).text


def test_the_form_fixes_a_broken_page(site):
    site.repo.app("site", serve="cgi", command="run me", privat=True, checks=7, limits=[])
    site.server.sync()
    admin, url = site.server.browser("admin"), f"{PAGE}settings/"
    question = admin.post(url, typed := as_shown(admin, url) | {"checks": ""}).context["form"].question
    assert question.sentences == ['The page has "privat", which is no setting, and is dropped.']
    assert admin.post(url, typed | {"confirmed": question.answer}).status_code == 302
    assert site.app.settings == {"serve": "cgi", "command": ["run", "me"]}


def test_the_review_page_shows_what_changes(site):
    site.ship("one\n")
    run = site.repo.shell("true", user="agent-a", checkout="trunk")
    lease_id = site.server.begin()
    made = site.server.node.push(lease_id, {"index.html": b"<two>\n", "blob": b"\0"})["checkin"]
    release = site.server.answer(site.repo.stage("site", checkout=made)).hash
    page = site.server.browser("dev").get(f"{PAGE}releases/{release}/").text
    assert made[:10] in page
    assert "agent-a, " in as_read(page)
    assert f"run {run[:10]}" in as_read(page)
    assert "-one" in strip_tags(page)  # the changed word has a mark of its own
    assert "+&lt;two&gt;" in strip_tags(page)
    assert ">binary<" in page
    assert "<code>blob</code>" in page
    assert "takes away" not in page
    site.repo.app("site", branches=["*"])
    site.server.sync()
    site.accept(release)
    older = site.server.browser("dev").get(f"{PAGE}releases/{site.app.releases[1].hash}/").text
    assert made[:10] in older.split("takes away")[1]


def test_a_reader_sees_what_fossil_would_show(site):
    release = site.stage("a secret of the source")
    outsider = site.server.browser("outsider")
    for path in ("", f"releases/{release}/", f"releases/{release}/log/", f"enter/?to={release}"):
        assert outsider.get(PAGE + path).status_code == 404
    assert "site" not in outsider.get("/projects/demo/apps/").text.split("<main")[1].split("An app is")[0]
    assert release[:10] not in outsider.get("/").text
    assert release[:10] in site.server.browser("dev").get("/projects/demo/apps/").text
    assert release[:10] in site.server.browser("admin").get("/").text
    member = site.server.browser("member")
    assert ">Stage<" not in member.get(PAGE).text
    assert member.post(f"{PAGE}stage/").status_code == 403
    assert member.get(f"{PAGE}settings/").status_code == 403
    assert member.get(f"{PAGE}releases/{release}/log/").status_code == 403
    site.repo.app("site", accept=["outsider"])
    site.server.sync()
    page = outsider.get(PAGE).text
    assert 'id="accept"' in page
    assert "secret of the source" not in page


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ('["node", "s.js"]', ["node", "s.js"]),
        ('app --greeting="Hello "', ["app", "--greeting=Hello "]),
        ('sh -c "echo \\"a\\" && b"', ["sh", "-c", 'echo "a" && b']),
    ],
)
def test_a_command_is_taken_as_people_type_it(site, typed, words):
    form = {"name": "new", "serve": "cgi", "command": typed, "env": 'A="\\ud800"'}
    assert site.server.browser("admin").post("/projects/demo/new-app/", form).status_code == 302
    assert App.named("demo", "new").settings["command"] == words


def test_a_build_is_typed_as_a_command(site):
    typed = {"name": "blog", "serve": "static", "build_command": "npm ci &&\r\n npm run build", "folder": "dist"}
    typed |= {"packages": "nodejs=22", "build_network": "registry.example.org"}
    admin = site.server.browser("admin")
    assert "Keep one of them" in admin.post("/projects/demo/new-app/", typed | {"build": "other"}).text
    assert admin.post("/projects/demo/new-app/", typed).status_code == 302
    site.repo.stage("blog")
    site.server.keep()
    plan = site.server.node.claim().plan
    assert plan.command == ["sh", "-ec", "npm ci &&\n npm run build"]
    assert plan.archive == "dist"
    assert plan.packages == ["nodejs=22"]
    assert plan.limits.network == ["registry.example.org"]
    assert "<strong>build</strong>" in admin.get("/projects/demo/runs/").text


def test_a_command_of_several_lines_comes_through_the_form(site):
    settings = {"serve": "cgi", "command": ["true"], "schedule": {"0 2 * * *": ["sh", "-c", "one\ntwo >é"]}}
    site.repo.app("site", **settings)
    site.server.sync()
    admin, url = site.server.browser("admin"), f"{PAGE}settings/"
    assert admin.post(url, as_shown(admin, url) | {"folder": "www"}).status_code == 302
    assert site.app.settings == settings | {"folder": "www"}


def test_another_kind_drops_the_settings_that_it_cannot_have(site):
    site.repo.app("site", serve="cgi", command=["true"], ext=False, workers={"mail": ["true"]}, folder="www")
    site.server.sync()
    admin, url = site.server.browser("admin"), f"{PAGE}settings/"
    assert admin.post(url, as_shown(admin, url) | {"serve": "static"}).status_code == 302
    assert site.app.settings == {"serve": "static", "folder": "www"}
