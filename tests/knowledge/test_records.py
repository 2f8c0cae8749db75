"""A search by an id, or by a run's prompt."""

import pytest

from ocxlib.fossil import git_ids
from tests.support import block


@pytest.fixture
def found(repo, server):
    repo.pattern("test", command=["true"])

    def found(query, login="dev"):
        server.sync()
        records = server.api(login).call("search", query=query)["records"]
        page = server.browser(login).get("/projects/demo/search/", {"q": query}).text
        assert all(f'href="{each["url"]}"' in page for each in records)
        return [(each["kind"], each["id"]) for each in records]

    return found


def test_an_id_is_found_however_it_is_pasted(repo, found):
    run, post, checkin = repo.ask(pattern="test"), repo.post("Hello"), repo.commit({"a": "1"})
    ticket, _ = repo.ticket(title="A fault")
    for kind, name in (("run", run), ("post", post), ("check-in", checkin), ("ticket", ticket)):
        for typed in (name, f" [{name[:10].upper()}] ", f"http://fossil.example/info/{name[:16]}"):
            assert found(typed) == [(kind, name)]
    assert found(ticket, "moderated") == [("ticket", ticket)]
    repo.grant("moderated", "j")
    assert [found(name, "moderated") for name in (run, post, checkin, ticket)] == [[]] * 4


def test_a_prompt_is_found_by_those_who_may_read_it(repo, server, found):
    public = repo.ask(pattern="test", prompt="Count the marmots in Zürich")
    _, private = repo.ticket(title="A fault", icomment=block("run", pattern="test", prompt="Hide the marmot"))
    assert found("marmot") == [("run", private), ("run", public)]
    assert found('zurich "COUNT') == [("run", public)]
    assert found("marmot badger") == []
    repo.grant("member", "2")
    assert found("marmot", "member") == [("run", public)]
    repo.shun(public)
    assert found("marmot") == [("run", private)]
    server.lose_database()
    assert found("marmot") == [("run", private)]


def test_a_change_is_found_by_its_id_title_and_branch(repo, server, found):
    repo.commit({"a": "1"})
    repo.commit({"a": "2"}, branch="quiet-marmot")
    change = repo.post(block("propose", branch="quiet-marmot", title="Rename the 数据库 tables"))
    for typed in (change[:10], "renamed table", "marmot", "数据库"):
        assert found(typed) == [("change", change)]
    repo.grant("member", "2")
    assert found("marmot", "member") == []
    server.lose_database()
    assert found("marmot") == [("change", change)]


def test_runs_are_found_by_title_and_are_counted_and_paged(repo, server, found):
    runs = [repo.ask(pattern="test") for _ in range(7)][::-1]
    assert found("test") == [("run", each) for each in runs[:5]]
    page = server.api("dev").call("search", query="test", kind="run", limit=4, offset=4)
    assert [each["id"] for each in page["records"]] == runs[4:]
    assert page["total"] == 7
    assert page["results"] == []


def test_a_check_in_is_found_by_its_id_in_git(repo, found):
    imported = repo.commit({"a": "1"}, tags=[("+", git_ids.IMPORTED, "*", "ab12" * 10)])
    served = repo.commit({"a": "2"})
    git_ids.path(repo.repository).parent.mkdir(exist_ok=True)
    git_ids.save(repo.repository, {served: "cd34" * 10})
    for typed in ("ab12" * 10, "AB12AB1", f"https://forge.example/team/demo/commit/{'ab12' * 10}"):
        assert found(typed) == [("check-in", imported)]
    assert found("cd34cd3") == [("check-in", served)]
    repo.grant("member", "2")
    assert found("ab12ab1", "member") == []
    repo.shun(imported)
    assert found("ab12ab1") == []
