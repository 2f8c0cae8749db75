"""A pattern's `apis` on the server: who sets them, the measured tokens, and the monthly cap."""

from datetime import timedelta

import pytest

from nodes import wire
from ocxlib.protocol.apis import Tokens
from ocxlib.protocol.pages import Pattern
from ocxlib.protocol.schemas import Invalid
from runs import usage
from runs.models import Run
from tests.support import as_read, block
from tests.support.server import as_shown, mirror

API = {"url": "https://api.test", "secret": "KEY", "header": "X-Api-Key"}
PAGE = "/projects/demo/usage/"


@pytest.fixture(autouse=True)
def _patterns(repo):
    repo.commit({"a": "1\n"})
    for name in ("one", "two"):
        repo.pattern(name, command=["true"], apis={"URL": API}, limits={"tokens": 10_000})
    repo.pattern("plain", command=["true"])


def tokens(thousands):
    return Tokens(input_tokens=900 * thousands, cached_tokens=500, output_tokens=100 * thousands, thinking_tokens=60)


def spend(server, thousands, login="dev", pattern="one"):
    server.repo.ask(login, pattern=pattern)
    return server.carry_out(usage=tokens(thousands).as_usage())


def allowance(server, lease_id, thousands):
    output = wire.Output(lease_id=lease_id, offset=0, data=b"", tokens=tokens(thousands))
    return server.node.call("log", output).json()["allowance"]


@pytest.mark.parametrize(
    ("api", "rest", "why"),
    [
        *(
            ({"url": url}, {}, "must be an address")
            for url in (
                "api.test",
                "ftp://a",
                "https://u:p@a",
                "https://a?k=1",
                "https://*.a",
                "https://a:0",
                "http://a b",
            )
        ),
        ({"header": "X-Api-Key: "}, {}, "with no colon"),
        ({"header": "Host"}, {}, "cannot carry a key"),
        ({"header": None}, {}, 'needs both "secret" and "header"'),
        ({"prefix": "Bearer"}, {}, "needs a space"),
        ({"prefix": "a\r\nb: "}, {}, "must be text such as"),
        ({"heder": "A"}, {}, 'did you mean "header"'),
        ({}, {"secrets": ["KEY"]}, 'keeps KEY from the program with "apis"'),
        ({}, {"env": {"URL": "x"}}, 'remove it from "env"'),
        ({}, {"command": None, "person": True}, 'has "person"'),
    ],
)
def test_a_wrong_api_is_explained(api, rest, why):
    with pytest.raises(Invalid, match=why):
        Pattern.read({"command": ["true"], "apis": {"URL": API | api}} | rest)


@pytest.mark.parametrize(
    ("login", "request_", "why"),
    [
        ("admin", {"pattern": "plain", "apis": {"URL": API}}, "Only a pattern's page"),
        ("admin", {"pattern": "one", "env": {"URL": "http://a.test"}}, "Only a pattern's page"),
        ("dev", {"pattern": "one", "limits": {"tokens": 10_001}}, "looser"),
        ("dev", {"pattern": "plain", "limits": {"tokens": 1}}, "the pattern has none"),
    ],
)
def test_a_request_changes_no_api(repo, server, login, request_, why):
    assert why in server.refusal(repo.ask(login, **request_))


def test_the_page_adds_up_by_pattern_person_and_month_and_a_rebuild_keeps_it(repo, server):
    spend(server, 1), spend(server, 2, "dev2"), spend(server, 4, "dev2", "two")
    repo.ask(pattern="plain")
    reported = server.carry_out(usage={"input_tokens": 70_000})
    before = mirror()
    server.lose_database()
    assert mirror() == before
    browser = server.browser("dev")
    assert "as the program reports them 70,000 in" in as_read(browser.get(f"/projects/demo/runs/{reported}/").text)
    text, month = as_read(browser.get(PAGE).text), usage.this_month()
    assert "two 1 3,600 500 400 60 4,000 one 2 2,700 1,000 300 120 3,000 By person" in text
    assert "dev2 2 5,400 1,000 600 120 6,000 dev 1 900 500 100 60 1,000 By month" in text
    assert f"{month:%B %Y} 3 6,300 1,500 700 180 7,000" in text
    assert "Monthly cap" not in text

    Run.objects.filter(pattern="two").update(ended_at=(earlier := month - timedelta(seconds=1)))
    page = browser.get(PAGE, {"month": f"{earlier:%Y-%m}"})
    assert page.context["used"] == 3000
    assert [row["name"] for row in page.context["patterns"]] == ["two"]
    assert [row["total"] for row in page.context["months"]] == [3000, 4000]
    assert browser.get(PAGE, {"month": "0000-99"}).context["month"] == month


def test_the_cap_is_shared_by_running_runs_and_refuses_new_ones(repo, server):
    admin = server.browser("admin")

    def set_cap(typed):
        return admin.post(f"{PAGE}cap/", as_shown(admin, PAGE) | {"tokens": typed}, follow=True).text

    for typed in ("-1", "many", "1" * 16):
        assert "must be a whole number" in set_cap(typed)
    assert "of its 5,000 tokens" in as_read(set_cap("5000"))
    spend(server, 1)
    repo.ask(pattern="one"), repo.ask(pattern="two")
    first, second = server.begin(), server.begin()
    assert allowance(server, first, 3) == 4000
    assert allowance(server, second, 1) == 1000
    assert allowance(server, first, 3) == 3000

    server.node.call("abandon", wire.Abandon(lease_id=first, why="died"))
    assert server.run(first.run).ended["usage"] == tokens(3).as_usage()
    server.node.finish(second, usage=tokens(1).as_usage())
    server.lose_database()
    refused, plain = repo.ask(pattern="one"), repo.ask(pattern="plain")
    assert server.carry_out() == plain
    assert "has used 5,000 tokens this month, and its monthly cap is 5,000" in server.refusal(refused)
    assert "The cap is reached" in admin.get(PAGE).text

    assert "It has no cap" in as_read(set_cap(""))
    assert server.run(spend(server, 1)).outcome == "succeeded"


def test_the_page_says_that_tokens_are_missing(repo, server):
    spend(server, 1)
    assert "missing here" not in server.browser("dev").get(PAGE).text
    repo.ask(pattern="one")
    server.carry_out(usage={"unmeasured": 1})
    assert "1 run had an answer that broke off" in as_read(server.browser("dev").get(PAGE).text)


def test_only_an_admins_page_is_the_cap_and_a_broken_one_refuses(repo, server):
    repo.wiki("cap/monthly", block("cap", tokens=0), "dev")
    spend(server, 1)
    repo.wiki("Cap/Monthly", block("cap", token=5))
    refused = repo.ask(pattern="one")
    server.sync()
    assert server.node.claim() is None
    assert "cap/monthly is broken" in server.refusal(refused)
    admin = server.browser("admin")
    assert "is broken" in admin.get(PAGE).text
    admin.post(f"{PAGE}cap/", as_shown(admin, PAGE) | {"tokens": "7"})
    assert usage.cap(server.project) == 7
