"""The dashboard's forms for patterns, and what its pages tell those who may not run one."""

import pytest

from core.mirror import pages, reader
from patterns import library
from patterns.forms import PatternForm
from patterns.models import Pattern
from tests.support import as_read, block
from tests.support.server import as_shown

TOP = "/projects/demo"
UNTOUCHED = {"hosted": "on", "memory": "read", "cancel_superseded": "auto"}


@pytest.fixture
def admin(server):
    return server.browser("admin")


def new(admin, **typed):
    return admin.post(f"{TOP}/new-pattern/", {"name": "job", "command": "true"} | UNTOUCHED | typed)


def test_a_pattern_is_made_edited_and_removed_with_no_json(server, admin):
    typed = {"name": " Unit Tests ", "command": "make test", "on": "trunk", "limits.seconds": "60"}
    typed |= {"cache.paths": ".venv, ~/.cache/pip", "cache.key": "requirements.txt", "install.run": "a\r\nb"}
    typed["apis"] = "# two\r\nA https://a.example.org/v1 Authorization: Bearer ${KEY}\r\n\r\nB=http://b.example.org"
    typed["limits.network"] = "a.example.org:443 b.example.org, c.example.org"
    assert new(admin, **typed)["Location"] == f"{TOP}/patterns/unit%20tests/"
    assert pages.active(server.project, "run/unit tests").artifact.sender == "admin"
    expected = {
        "command": ["make", "test"],
        "on": ["trunk"],
        "limits": {"seconds": 60, "network": ["a.example.org:443", "b.example.org", "c.example.org"]},
        "cache": {"paths": [".venv", "~/.cache/pip"], "key": ["requirements.txt"]},
        "install": {"run": "a\nb"},
        "apis": {
            "A": {"url": "https://a.example.org/v1", "secret": "KEY", "header": "Authorization", "prefix": "Bearer "},
            "B": {"url": "http://b.example.org"},
        },
    }
    assert Pattern.objects.get().settings == expected

    url = f"{TOP}/edit-pattern/unit tests/"
    shown = as_shown(admin, url)
    assert shown["apis"] == "A https://a.example.org/v1 Authorization: Bearer $KEY\r\nB http://b.example.org"
    assert admin.post(url, shown | {"cache.paths": "", "cache.key": "", "ask": "Admins"}).status_code == 302
    del expected["cache"]
    assert Pattern.objects.get().settings == expected | {"ask": ["admins"]}

    url = f"{TOP}/remove-pattern/unit tests/"
    assert "arrived while you were editing" in admin.post(url, {"base": shown["base"]}).text
    base = as_shown(admin, url)["base"]
    assert Pattern.objects.exists()
    assert admin.post(url, {"base": base}).status_code == 302
    assert not Pattern.objects.exists()
    assert admin.get(url).status_code == 404


@pytest.mark.parametrize("name", library.texts())
def test_editing_a_pattern_of_the_library_changes_nothing_else(admin, name):
    admin.post(f"{TOP}/install-pattern/", {"name": name})
    before, url = Pattern.objects.get().settings, f"{TOP}/edit-pattern/{name}/"
    assert admin.post(url, as_shown(admin, url) | {"keep": "out"}).status_code == 302
    assert Pattern.objects.get().settings == before | {"keep": ["out"]}


def test_the_form_has_a_field_for_every_setting(server):
    keys = PatternForm(server.project).helps
    assert {key.partition(".")[0] for key in keys} == set(Pattern.schema.model_fields)


@pytest.mark.parametrize(
    ("typed", "field", "cause"),
    [
        ({"command": ""}, "__all__", 'needs "Command", "Pipeline file" or "A person does it"'),
        ({"limits.seconds": "0"}, "limits.seconds", '"Time limit, in seconds" should be greater'),
        ({"packages": "python, /bin/sh"}, "packages", 'Entry 2 of "Packages" must be a conda-forge package'),
        ({"cache.key": "uv.lock"}, "cache.paths", '"Cached folders" is missing'),
        ({"apis": "A https://a.example.org X-Key: sk-the-key-itself"}, "apis", "where $API_KEY names a secret"),
        ({"apis": "A https://a.example.org\nA https://b.example.org"}, "apis", "Line 2 repeats A"),
        ({"apis": "A a.example.org"}, "apis", "must be an address"),
    ],
)
def test_an_error_is_in_the_forms_words_and_in_sight(admin, typed, field, cause):
    response = new(admin, **typed, prose="<kept>")
    form = response.context["form"]
    assert cause in form.errors[field][0]
    assert response.status_code == 400
    assert "&lt;kept&gt;" in response.text
    assert not any(each.errors for section in form.laid_out() if not section.is_open for each in section.fields)


def test_a_broken_page_is_fixed_in_the_form(server, admin):
    server.repo.pattern("job", command="make test", cache="all", apis={"A": 1}, install=[], netwrok=[])
    server.sync()
    url = f"{TOP}/edit-pattern/job/"
    assert "The page is broken: the block has the unknown key &quot;netwrok" in admin.get(url).text
    question = admin.post(url, typed := as_shown(admin, url) | {"apis": ""}).context["form"].question
    assert admin.post(url, typed | {"confirmed": question.answer}).status_code == 302
    assert Pattern.objects.get().settings == {"command": ["make", "test"]}


@pytest.mark.parametrize(
    ("typed", "warning"),
    [
        ({"ask": "dev, agent-new, devlopers"}, 'Did you mean "developers"?'),
        ({"take": "Dev"}, 'Did you mean "dev"?'),
        ({"checkout": "trnuk"}, 'The checkout "trnuk" names no branch'),
        ({"on": "main, release-*"}, 'There is no branch "main". The main branch is trunk.'),
        ({"jobs_of": "absent"}, 'There is no pattern "absent".'),
    ],
)
def test_a_name_that_stands_for_nothing_is_saved_only_after_a_warning(admin, typed, warning):
    question = new(admin, **typed).context["form"].question
    (sentence,) = question.sentences
    assert warning in sentence
    assert not Pattern.objects.exists()
    saved = new(admin, **typed, confirmed=question.answer)
    assert sentence in admin.get(saved["Location"]).context["warnings"]
    url = f"{TOP}/edit-pattern/job/"
    assert admin.post(url, as_shown(admin, url) | {"keep": "out"}).status_code == 302  # it does not ask again


def test_a_mistyped_key_is_dropped_only_after_a_warning(server, admin):
    server.repo.pattern("typo", command=["true"], aks=["admins"], limits={"secnds": 5})
    server.sync()
    question = admin.post(url := f"{TOP}/edit-pattern/typo/", as_shown(admin, url)).context["form"].question
    assert [each.split('"')[1] for each in question.sentences] == ["aks", "limits.secnds"]
    assert Pattern.objects.get(name="typo").fault


def test_a_form_does_not_write_over_a_version_that_was_copied_but_not_yet_read(server, admin, monkeypatch):
    server.repo.pattern("open", command=["true"], ask=["anyone"])
    server.sync()
    server.repo.pattern("open", command=["true"], ask=["admins"])
    with monkeypatch.context() as patched:
        patched.setattr(reader, "read", lambda *_: False)
        server.sync()
        shown = as_shown(admin, url := f"{TOP}/edit-pattern/open/")
    assert shown["ask"] == "anyone"
    assert "arrived while you were editing" in admin.post(url, shown | {"rounds": "1"}).text


def test_a_task_warns_of_an_unknown_checkout_and_is_removed(server, admin):
    new(admin, name="test")
    typed = {"name": "fix", "prose": "Fix it.", "check": "test", "checkout": "absent"}
    question = admin.post(f"{TOP}/new-task/", typed).context["form"].question
    assert 'The checkout "absent" names no branch' in question.sentences[0]
    assert not pages.active(server.project, "task/fix")
    assert admin.post(f"{TOP}/new-task/", typed | {"confirmed": question.answer}).status_code == 302
    admin.post(f"{TOP}/remove-task/fix/", {"base": as_shown(admin, f"{TOP}/remove-task/fix/")["base"]})
    assert not pages.active(server.project, "task/fix")


def test_removing_a_pattern_names_what_uses_it(server, admin):
    repo = server.repo
    repo.pattern("test", command=["true"])
    repo.pattern("agent", command=["true"], user="agent-a", toolchain_of="test")
    repo.wiki("task/fix", "Fix it.\n\n" + block("task", check="test"))
    repo.wiki("branch/trunk", block("branch", checks=["run/Test"]))
    repo.app("site", build="test")
    repo.app("other")
    server.sync()
    for url in (
        f"{TOP}/remove-pattern/test/",
        f"/admin/patterns/pattern/{Pattern.objects.get(name='test').pk}/delete/",
    ):
        page = as_read(admin.get(url).text)
        for user in ("pattern agent", "task fix", "gate trunk", "app site"):
            assert f"The {user} uses it" in page
        assert page.count("uses it") == 4


def test_those_who_may_not_run_a_pattern_are_told_the_real_reason(server):
    repo = server.repo
    repo.pattern("test", command=["true"])
    repo.pattern("publish", command=["true"], ask=["dev2"])
    server.sync()
    member, dev, outsider = (
        as_read(server.browser(each).get(f"{TOP}/patterns/").text) for each in ("member", "dev", "outsider")
    )
    assert "you are not one of its developers" in member
    assert "test What it does. You cannot run it. It is for developers." in member
    assert "No pattern is open to you" in outsider
    assert "publish" not in outsider
    assert "publish What it does. You cannot run it. It is only for those whom" in dev
    assert "capability" not in dev
    refusal = server.refusal(repo.ask("dev", pattern="publish"))
    assert 'only for those whom the pattern\'s "ask" lists' in refusal
    assert "capability" not in refusal
    assert "dev2" not in refusal
    assert "grant the capability to check in" in server.refusal(repo.ask("member", pattern="test"))


@pytest.mark.parametrize("kind", ["pattern", "node", "app", "task", "gate"])
def test_labels_are_words(admin, kind):
    sections = {"pattern": "patterns/pattern", "node": "nodes/node", "app": "releases/app", "task": "comparisons/task"}
    for url in (f"{TOP}/new-{kind}/", f"/admin/{sections.get(kind, 'changes/branchrule')}/add/"):
        labels = [field.label for field in admin.get(url).context["form"].visible_fields()]
        assert [each for each in labels if "_" in each or not each[0].isupper()] == []
        assert len(set(labels)) == len(labels)
