"""What a run's credential can and cannot do, and what people do with its branch."""

from datetime import UTC, datetime, timedelta

import pytest

from core.tools import registry as tool_registry
from nodes import placement, registry, wire
from nodes.run_tools import changes
from nodes.run_tools.file_tree import Tree
from ocxlib.fossil import artifacts, checkins
from ocxlib.sandbox.masking import Mask
from runs import stdin
from runs.models import Run
from tests.support import block
from tests.support.server import LINES, change_page, finished, merge_form, mirror, press_merge


@pytest.mark.parametrize("user", ["dev", "node-local", "ocx", "agent-", "Agent-A", "agent-taken"])
def test_a_run_user_may_not_be_a_person_a_node_or_ocx(repo, server, user):
    repo.grant("agent-taken", "i")
    run = repo.shell("true", user=user)
    server.sync()
    assert server.node.claim() is None
    assert ("did not create" if user == "agent-taken" else "must be a run user") in server.refusal(run)


def test_a_node_takes_no_run_whose_user_it_may_not_act_as(repo, server):
    registry.configure("local", user="admin", users=["agent-other"])
    run = repo.shell("true", user="agent-a", limits={"wait_seconds": 3600})
    assert "may act as agent-a" in placement.waits_for(server.run(run))
    assert server.node.claim() is None
    Run.objects.update(asked_at="2020-01-01T00:00Z", due="2020-01-01T00:00Z")
    server.sweep()
    assert "wait_seconds" in server.refusal(run)


def test_a_credential_pushes_only_to_its_branch(each_fossil, repo, server, begin):
    assert 'must begin with "ocx/"' in server.refusal(repo.shell("true", user="agent-a", limits={"branch": "trunk"}))
    trunk, lease_id = checkins.resolve(repo.repository, "trunk"), begin(limits={"branch": "work"})
    pushed = server.node.push(lease_id, files := {"a": b"new", "../up": b"x", "b/under-a-file": b"x"})
    assert pushed["branch"] == "work"
    assert sorted(pushed["left_out"]) == ["../up", "b/under-a-file"]
    assert server.node.push(lease_id, files)["checkin"] == pushed["checkin"]
    assert [checkins.resolve(repo.repository, each) for each in ("trunk", "work")] == [trunk, pushed["checkin"]]
    assert f"run {lease_id.run[:10]}" in repo.fossil("timeline", "-R", repo.path, "-W", "0").decode().replace("[", "")
    theirs = repo.commit({"a": "a person's"}, branch="work")
    assert server.node.push(lease_id, {"a": b"newer"})["branch"] == f"ocx/{lease_id.run[:10]}"
    assert checkins.resolve(repo.repository, "work") == theirs
    assert repo.repository.value("SELECT cap FROM user WHERE login = 'agent-a'") == ""


def test_a_credential_posts_only_where_it_may(repo, server, begin):
    elsewhere, (ticket, _) = repo.post("Another thread"), repo.ticket(title="A ticket")
    lease_id, tool = begin(limits={"own_thread": True}), server.node.tool
    assert tool(lease_id, "post", text="Hello")[1]["thread"] == lease_id.run
    assert repo.said()[-1].sender == "agent-a"
    for where in ({"thread": elsewhere}, {"title": "New"}, {"new_ticket": True}):
        assert tool(lease_id, "post", text="Hello", **where)[0] == 403
    lease_id = begin("member")
    assert [tool(lease_id, "post", text="Hello", thread=each)[0] for each in (elsewhere, ticket)] == [200, 403]


def test_a_credential_reads_only_what_its_asker_can(repo, server, begin):
    theirs, tool = begin("dev"), server.node.tool
    lease_id = begin("outsider")
    assert [tool(lease_id, name)[0] for name in ("read_file", "read_wiki", "read_thread", "read_ticket", "audit")] == [
        403
    ] * 4 + [404]
    assert [tool(lease_id, "log", run=each.run)[0] for each in (lease_id, theirs)] == [200, 404]
    assert tool(theirs, "read_file")[0] == 200
    assert tool(theirs, "read_file", project="other")[0] == 403
    assert tool(theirs, "stop", run=lease_id.run)[0] == 403
    repo.grant("dev", "2")
    assert tool(theirs, "read_file")[0] == 403


def test_a_credential_dies_with_its_run_and_is_no_other_nodes(server, begin):
    lease_id = begin()
    assert server.add_node("other").tool(lease_id, "status")[0] == 410
    server.node.finish(lease_id)
    assert server.node.tool(lease_id, "status")[0] == 410
    with pytest.raises(AssertionError, match="not held"):
        server.node.push(lease_id, {"a": b"late"})
    assert server.node.tool(begin(limits={"no_password": True}), "status")[0] == 403


def test_two_agents_cannot_keep_each_other_going(repo, server, begin):
    registry.configure("local", user="admin", slots=9)
    settings = {"mention": True, "session": True, "ask": ["developers", "agent-a", "agent-b"]}
    repo.pattern("other", command=["true"], user="agent-b", **settings)
    repo.pattern("closed", command=["true"])
    lease_ids, tool = [begin(**settings)], server.node.tool
    for text in ("@other go on", block("run", pattern="other")):
        tool(lease_ids[0], "post", text=text)
    repo.post("@other go on", "agent-a", to=lease_ids[0].run)
    assert server.run(lease_ids[0].run).depth == 1
    assert Run.objects.count() == 1
    assert tool(lease_ids[0], "create", pattern="closed")[0] == 403
    for name in ("other", "agent"):
        assert tool(lease_ids[-1], "create", pattern=name)[0] == 200
        lease_ids.append(server.begin())
    assert "only 3 deep" in tool(lease_ids[-1], "create", pattern="other")[1]
    assert list(Run.objects.order_by("position").values_list("asker", "principal")) == [
        ("dev", "dev"),
        ("agent-a", "dev"),
        ("agent-b", "dev"),
    ]
    tool(lease_ids[1], "post", text="Your turn")
    assert stdin.later(server.run(lease_ids[0].run), 0)[0] == ""
    before = mirror()
    server.lose_database()
    assert mirror() == before


def test_merge_joins_both_sides_in_the_persons_name(each_fossil, repo, server, begin):
    page = finished(server, begin(), {"a": LINES.replace("1\n", "<one>\n", 1).encode(), "new": b"n"}, removed=["b"])
    repo.commit({"a": LINES + "last\n", "b": "b\n", "c": "c"})
    repo.app("site")
    server.sync()
    member, dev = server.browser("member"), server.browser("dev2")
    assert "<mark>&lt;one&gt;</mark>" in member.get(page).text
    assert "Merge into" not in change_page(member, page).text
    assert member.post(*merge_form(change_page(member, page))).status_code == 403
    assert "Stage site" in dev.get(page).text
    assert all(each in change_page(dev, page).text for each in ("Merge into trunk", "Stage site"))
    assert "Merged into trunk by dev2" in press_merge(dev, page).text
    assert "It is in trunk" in dev.get(page).text
    tip = checkins.resolve(repo.repository, "trunk")
    expected = {"a": (LINES.replace("1\n", "<one>\n", 1) + "last\n").encode(), "c": b"c", "new": b"n"}
    assert {path: content for path, (_, content) in repo.tree(tip).items()} == expected
    assert repo.repository.blobs([tip])[0].sender == "dev2"
    assert "is merged, so it takes no merge" in press_merge(dev, page).text


@pytest.mark.parametrize("theirs", [{"a": "other\n", "b": "b\n"}, {"b": "b\n"}], ids=["both changed", "removed"])
def test_a_conflict_is_reported_and_changes_nothing(each_fossil, repo, server, begin, theirs):
    page = finished(server, begin(), {"a": b"mine\n"})
    tip = repo.commit(theirs)
    assert "conflicts with trunk in a," in press_merge(server.browser("dev"), page).text
    assert checkins.resolve(repo.repository, "trunk") == tip


def test_a_runs_id_names_its_branch_to_the_reading_tools(repo, server, begin):
    finished(server, lease_id := begin(), {"new": b"mine\n"})
    dev = server.api("dev")
    assert dev.call("read_diff", checkout=f" {lease_id.run[:10].upper()} ")["text"].endswith("+mine\n")
    assert dev.call("read_file", path="new", checkout=lease_id.run)["text"] == "mine\n"


def test_work_that_began_on_no_branch_is_not_merged_into_the_main_one(repo, server, begin):
    base = checkins.resolve(repo.repository, "trunk")
    page = finished(server, begin(), {"a": b"mine\n"})
    repo.fossil("tag", "cancel", "--raw", "branch", base, "-R", repo.path, "--user", "admin")
    dev = server.browser("dev")
    assert "began on no branch" in dev.get(page).text
    assert "or its target, is no longer in Fossil" in press_merge(dev, page).text
    assert checkins.resolve(repo.repository, "trunk") == base


def test_the_reply_box_posts_or_continues_the_branch(repo, server, begin):
    first, dev = begin(), server.browser("dev")
    refused = dev.post(f"/projects/demo/runs/{first.run}/reply/", {"text": "<typed>", "go_on": ""})
    assert refused.status_code == 400
    assert "&lt;typed&gt;" in refused.text
    page = finished(server, first, {"a": b"1"})
    dev.post(f"{page}reply/", {"text": "Thanks\r\n"})
    assert repo.said()[-1].sender == "dev"
    assert repo.said()[-1].text == "Thanks"
    dev.post(f"{page}reply/", {"text": "More", "go_on": ""})
    pushed = server.node.push(server.begin(), {"b": b"2"})
    assert pushed["branch"] == f"ocx/{first.run[:10]}"
    assert repo.tree(pushed["checkin"])["a"][1] == b"1"


def mention(repo, server, thread, name="agent"):
    post = repo.post(f"@{name} go on", to=thread)
    server.sync()
    return Run.objects.get(cause=post).request.get("checkout")


def test_a_later_runs_page_shows_all_that_merge_would_bring(repo, server, begin):
    first = begin(mention=True)
    finished(server, first, {"earlier": b"1"})
    assert mention(repo, server, first.run) == f"ocx/{first.run[:10]}"
    dev, url = server.browser("dev"), finished(server, server.begin(), {"later": b"2"})
    for page in (dev.get(url), change_page(dev, url)):
        assert all(each in page.text for each in ("<code>earlier</code>", "<code>later</code>"))
    assert "Merge into trunk" in page.text


def test_a_mention_continues_only_its_own_open_work(repo, server, begin):
    first = begin("member", mention=True)
    finished(server, first, {"unreviewed": b"1"})
    repo.pattern("deploy", command=["true"], mention=True)
    assert mention(repo, server, first.run, "deploy") is None
    repo.fossil("branch", "close", f"ocx/{first.run[:10]}", "-R", repo.path, "--user", "admin")
    assert mention(repo, server, first.run) is None


def test_a_run_forks_no_branch_even_its_own_or_one_dated_ahead(repo, server, begin, monkeypatch):
    with monkeypatch.context() as ahead:
        ahead.setattr(artifacts, "next_date", lambda: datetime.now(UTC) + timedelta(minutes=10))
        repo.commit({"a": "ahead"})
    lease_id = begin()
    pushed = server.node.push(lease_id, {"a": b"1"})
    date = checkins.date_after(repo.repository, pushed["checkin"])
    theirs = repo.push(
        "dev", artifacts.Checkin(date=date, user="dev", comment="Mine", files=(), parents=(pushed["checkin"],))
    )
    branches = {server.node.push(lease_id, {"a": each})["branch"] for each in (b"2", b"3")}
    assert len(branches - {pushed["branch"]}) == 1
    assert checkins.tip(repo.repository, pushed["branch"]) == theirs
    page = finished(server, lease_id, {"a": b"3"})
    assert "Merged into trunk" in press_merge(server.browser("dev"), page).text


def test_a_trial_is_no_way_around_a_runs_limits(repo, server, begin):
    repo.pattern("online", command=["true"], limits={"network": ["shared.example", "other.example"]})
    repo.pattern("deploy", command=["true"], manual=True)
    lease_id = begin(limits={"network": ["shared.example"]})
    assert server.node.tool(lease_id, "read_plan", pattern="online")[1]["plan"]["limits"]["network"] == [
        "shared.example"
    ]
    assert server.node.tool(lease_id, "read_plan", pattern="deploy")[0] == 403


def test_a_stray_build_does_not_crowd_out_the_real_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "PUSH_FILES", 3)
    for name, text in ({f"junk{number}": "" for number in range(5)} | {"source": "edited"}).items():
        (tmp_path / name).write_text(text)
    lease_id, base = (
        wire.LeaseId(project="demo", run="r", claim="0" * 32),
        {"source": artifacts.File("source", "0" * 64)},
    )
    push = changes.to_push(lease_id, "", Tree(tmp_path), base, Mask([]))
    assert "source" in push.files
    assert len(push.left_out) == 3


def test_a_mention_in_the_reply_box_reaches_a_session_or_starts_a_run(repo, server, begin):
    lease_id, dev = begin(mention=True, session=True), server.browser("dev")
    page = f"/projects/demo/runs/{lease_id.run}/"
    dev.post(f"{page}reply/", {"text": "@Agent: are you there"})
    server.node.push(lease_id, {"a": b"so far"})
    assert '"text": "are you there"' in stdin.later(Run.objects.get(), 0)[0]
    assert "so far" in dev.get(page).text
    server.node.finish(lease_id)
    dev.post(f"{page}reply/", {"text": "@agent more"})
    assert Run.objects.get(request__prompt="more").request["checkout"] == f"ocx/{lease_id.run[:10]}"
    assert "starts nothing" in dev.post(f"{page}reply/", {"text": "@agnet more"}, follow=True).text


def test_a_run_may_call_only_the_tools_that_are_listed_for_it(repo, server):
    repo.shell("true", user="agent-a")
    lease_id = server.begin()
    offered = {tool["name"] for tool in server.node.tool(lease_id, "")[1]["tools"]}
    for_people = {tool["name"] for tool in tool_registry.descriptions(writes_memory=False)} - offered
    assert for_people == {
        "audit",
        "compare",
        "stop_comparison",
        "hand_in",
        "retry",
        "run",
        "stage",
        "take",
        "apply_suggestion",
        "fix_change",
        "close_change",
    }
    for name in for_people:
        assert server.node.tool(lease_id, name)[0] == 404
