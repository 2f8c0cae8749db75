"""What is merged is what was shown, and all of it."""

import html
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner
from django.db import connection

from changes import commands, services
from core.accounts import people
from core.mirror import direct_checkins
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, checkins, merger, program
from ocxlib.fossil.artifacts import Tag
from ocxweb.cli import main
from runs.models import Run
from tests.support.server import LINES, Server, change_page, finished, merge_form, press_merge

ON_WORK = (Tag("*", "branch", "*", "work"), Tag("*", "sym-work", "*"), Tag("-", "sym-trunk", "*"))


def trunk(repo):
    return {path: content for path, (_, content) in repo.tree(checkins.resolve(repo.repository, "trunk")).items()}


def merge(server, branch, checkin, login="dev"):
    return services.merge(people.actor(server.project, login), branch, checkin)


def ocx(*words):
    return CliRunner().invoke(main, words)


def test_merges_made_at_once_all_land_on_one_leaf(repo, transactional_db, monkeypatch, tmp_path):
    server, together, compute = Server(repo), threading.Barrier(3), merger.merge
    tips = {name: repo.commit({name: name}, branch=name) for name in ("one", "two", "three")}

    def in_step(*arguments):
        with suppress(threading.BrokenBarrierError):  # it breaks if they take turns, as they must
            together.wait(0.5)
        return compute(*arguments)

    def press(name):
        connection.settings_dict = connection.settings_dict | {"NAME": tmp_path / "db"}
        try:
            merge(server, name, tips[name])
        finally:
            connection.close()

    monkeypatch.setattr(merger, "merge", in_step)
    server.sync()
    # The tests' database is in memory, where a thread fails in place of waiting for another's write.
    connection.cursor().execute("VACUUM INTO %s", [str(tmp_path / "db")])
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(press, tips))
    assert len(checkins.leaves(repo.repository, "trunk")) == 1
    assert trunk(repo).keys() == tips.keys()


def test_a_push_that_meets_the_merge_forks_nothing(each_fossil, repo, server, begin, monkeypatch):
    page, push = finished(server, begin(), {"new": b"n"}), direct_checkins.push
    with monkeypatch.context() as patch:
        patch.setattr(direct_checkins, "push", lambda *given: (repo.commit({"a": LINES, "theirs": "t"}), push(*given)))
        assert "at the same moment" in press_merge(server.browser("dev"), page).text
    assert len(checkins.leaves(repo.repository, "trunk")) == 1
    assert trunk(repo).keys() == {"a", "theirs"}
    assert "Merged into trunk by dev" in press_merge(server.browser("dev"), page).text
    assert trunk(repo).keys() == {"a", "theirs", "new"}


def test_a_push_after_the_diff_was_shown_is_not_merged(repo, server, begin):
    lease_id, dev = begin(), server.browser("dev")
    server.node.push(lease_id, {"seen": b"1"})
    shown = merge_form(change_page(dev, f"/projects/demo/runs/{lease_id.run}/"))
    server.node.push(lease_id, {"seen": b"1", "unseen": b"2"})
    assert "has moved" in dev.post(*shown, follow=True).text
    assert trunk(repo).keys() == {"a", "b"}


def test_a_merge_is_refused_if_the_named_target_has_moved(repo, server, begin):
    dev, onto = server.browser("dev"), repo.tip()
    page = change_page(dev, finished(server, begin(), {"new": b"n"}))
    (action, shown), branch = merge_form(page), page.context["change"].branch
    repo.commit({"a": LINES})
    with pytest.raises(OcxError, match="trunk has moved"):
        services.merge(people.actor(server.project, "dev"), branch, shown["checkin"], onto)
    assert "names the check-in that you reviewed" in dev.post(action, follow=True).text
    assert trunk(repo).keys() == {"a"}
    dev.post(action, shown)  # the page names none, so that merges can queue
    assert trunk(repo).keys() == {"a", "new"}


def test_a_persons_fix_on_the_branch_is_shown_and_merged(repo, server, begin):
    page = finished(server, lease_id := begin(), {"new": b"wrong\n"})
    branch = f"ocx/{lease_id.run[:10]}"
    repo.commit({"a": LINES, "b": "b\n", "new": "right\n"}, branch=branch, parent=branch)
    dev = server.browser("dev")
    assert "+right" in dev.get(page).text
    assert "+right" in change_page(dev, page).text
    assert "came after this run" in dev.get(page).text
    press_merge(dev, page)
    assert trunk(repo)["new"] == b"right\n"


def test_a_forked_branch_is_not_merged_by_half(repo, server):
    first = repo.commit({"a": "1"}, branch="work")
    for name in ("left", "right"):
        child = artifacts.Checkin(date=artifacts.next_date(), user="dev", comment=name, files=(), parents=(first,))
        tip = repo.push("dev", child)
    with pytest.raises(OcxError, match="has forked"):
        merge(server, "work", tip)


def test_an_incomplete_result_is_not_merged_until_it_is_whole(repo, server, begin):
    lease_id = begin()
    server.node.push(lease_id, {"new": b"n"})
    server.node.finish(lease_id, left_out={"large": "It is too large."})
    branch, dev = f"ocx/{lease_id.run[:10]}", server.browser("dev")
    page = change_page(dev, url := f"/projects/demo/runs/{lease_id.run}/")
    assert all("changes to large were left out" in each.text for each in (page, dev.get(url)))
    assert re.search(r'id="merge"\s+disabled', page.text)
    files = {"a": LINES, "b": "b\n", "new": "n"}
    with pytest.raises(OcxError, match="incomplete"):
        merge(server, branch, repo.commit(files | {"other": ""}, branch=branch, parent=branch))
    merge(server, branch, repo.commit(files | {"large": "all"}, branch=branch, parent=branch))
    assert trunk(repo)["large"] == b"all"


def test_a_result_with_unnamed_gaps_is_merged_only_after_a_persons_checkin(repo, server, begin):
    hold = begin()
    made = server.node.push(hold, {"new": b"n"}, left_out={"large": "It is too large."})
    server.node.finish(hold, outcome="stopped")
    with pytest.raises(OcxError, match="incomplete"):
        merge(server, made["branch"], made["checkin"])
    merge(server, made["branch"], repo.commit({"large": "all"}, branch=made["branch"], parent=made["branch"]))
    assert trunk(repo) == {"large": b"all"}


def test_a_wrong_clock_does_not_move_the_merge_base(repo, server, monkeypatch):
    with monkeypatch.context() as ahead:
        ahead.setattr(artifacts, "next_date", lambda: datetime.now(UTC) + timedelta(minutes=10))
        repo.commit({"a": "1"})
    base = repo.commit({"a": "1", "gone": "g"})
    branch = artifacts.Checkin(
        date=artifacts.next_date(), user="dev", comment="Remove all", files=(), parents=(base,), tags=ON_WORK
    )
    merge(server, "work", repo.push("dev", branch))
    assert trunk(repo) == {}


def test_read_diff_shows_what_a_merge_would_bring(repo, server):
    repo.commit({"a": "1\n"})
    tip = repo.commit({"a": "1\n", "mine": "m\n"}, branch="work")
    repo.commit({"a": "2\n"})
    shown = server.api("dev").call("read_diff", checkout="work", for_merge=True)
    assert shown["text"] == "--- /dev/null\n+++ mine\n@@ -0,0 +1 @@\n+m\n"
    assert tip[:10] in shown["more"]


def test_a_branch_whose_files_have_not_arrived_is_not_merged(repo, server):
    with pytest.raises(OcxError, match="have not arrived"):
        merge(server, "work", repo.commit({"late": "content"}, branch="work", without=["late"]))


EDIT_TOP, EDIT_END = "sed -i 1s/0/top/", "sed -i 20s/19/end/"


@pytest.mark.parametrize(
    ("on_trunk", "on_branch"),
    [
        (["fossil mv --hard a z"], [f"{EDIT_TOP} a"]),
        ([f"{EDIT_TOP} a"], ["fossil mv --hard a dir/z"]),
        (["fossil mv --hard a y", f"fossil mv --hard y z; {EDIT_END} z"], [f"{EDIT_TOP} a"]),
        (["fossil mv --hard a z"], ["fossil merge trunk", f"{EDIT_TOP} z", "TRUNK fossil mv --hard z y"]),
        (["chmod +x a"], [f"{EDIT_TOP} a"]),
    ],
    ids=["trunk renames", "the branch renames", "twice", "after a merge", "a mode"],
)
def test_renames_are_followed_as_fossil_follows_them(each_fossil, repo, server, tmp_path, on_trunk, on_branch):
    (work := tmp_path / "work").mkdir()

    def shell(script):
        script = f'fossil() {{ command "{program.executable()}" "$@"; }}; set -e; {script}'
        env = program.environment(tmp_path) | {"USER": "dev"}
        subprocess.run(["sh", "-c", script], cwd=work, env=env, check=True, capture_output=True)

    def commit(branch, script):
        shell(f"fossil update {branch}; {script}; fossil commit --hash -m change")

    repo.commit({"a": LINES, "b": "b\n"})
    shell(f"fossil open {repo.path}; fossil branch new work trunk")
    for script in on_trunk:
        commit("trunk", script)
    for script in on_branch:
        commit("trunk" if script.startswith("TRUNK") else "work", script.removeprefix("TRUNK"))
    shell("fossil update trunk; fossil merge work")
    by_fossil = {str(path.relative_to(work)): path.read_bytes() for path in work.rglob("[a-z]*") if path.is_file()}
    merge(server, "work", checkins.tip(repo.repository, "work"))
    assert trunk(repo) == by_fossil
    assert any(content.startswith(b"top\n") for content in by_fossil.values())


def test_a_merge_records_the_renames_that_it_brings(repo, server):
    repo.commit({"a": LINES})
    edit = repo.commit({"a": LINES + "more\n"}, branch="edit")
    merge(server, "move", repo.commit({"z": LINES}, branch="move", renames={"z": "a"}))
    merge(server, "edit", edit)
    assert trunk(repo) == {"z": (LINES + "more\n").encode()}


def test_an_edit_follows_its_file_and_not_a_new_one_of_that_name(repo, server):
    repo.commit({"a": LINES})
    edit = repo.commit({"a": LINES + "more\n"}, branch="edit")
    repo.commit({"z": LINES}, renames={"z": "a"})
    repo.commit({"z": LINES, "a": LINES})
    repo.commit({"z": LINES, "y": LINES}, renames={"y": "a"})
    repo.commit({"z": LINES, "y": LINES, "a": "other\n"})
    merge(server, "edit", edit)
    assert trunk(repo) == {"a": b"other\n", "y": LINES.encode(), "z": (LINES + "more\n").encode()}


def test_two_names_for_one_file_conflict(repo, server):
    repo.commit({"a": LINES})
    tip = repo.commit({"y": LINES}, branch="work", renames={"y": "a"})
    repo.commit({"z": LINES}, renames={"z": "a"})
    with pytest.raises(OcxError, match="conflicts with trunk in z"):
        merge(server, "work", tip)


@pytest.mark.parametrize(
    ("last", "becomes"),
    [("x" * 70_000 + "\n", "y" * 70_000 + "\n"), ("last\n", "last"), ("last\n", "<<<<<<< BEGIN MERGE CONFLICT\r\n")],
    ids=["a very long line", "the last line break", "a conflict's mark"],
)
def test_a_text_merge_keeps_every_byte_of_both_sides(each_fossil, repo, server, last, becomes):
    repo.commit({"a": LINES + last})
    tip = repo.commit({"a": LINES + becomes}, branch="work")
    repo.commit({"a": "first\n" + LINES + last})
    merge(server, "work", tip)
    assert trunk(repo) == {"a": ("first\n" + LINES + becomes).encode()}


def test_the_terminal_merges_only_the_named_checkin(repo, server, monkeypatch):
    monkeypatch.setattr(commands, "set_up_django", lambda: None)  # it would look for the database on disk
    old = repo.commit({"a": "1"}, branch="work")
    new = repo.commit({"a": "2"}, branch="work", parent="work")
    for words, cause in (
        (["work", "--checkin", old], "has moved"),
        (["work", "--checkin", new, "--onto", old], "trunk has moved"),
        (["work", "--checkin", new, "--user", "member"], "Only a developer"),
        (["wrok", "--checkin", new], "has no branch"),
        (["work", "--checkin", "work"], "digits of its hash"),
    ):
        refused = ocx("merge", *words)
        assert refused.exit_code == 1
        assert cause in refused.output
    assert ocx("merge", "work", "--checkin", new[:8].upper(), "--user", "dev2", "--project", "demo").exit_code == 0
    assert trunk(repo) == {"a": b"2"}
    assert repo.repository.blobs([checkins.tip(repo.repository, "trunk")])[0].sender == "dev2"
    assert ocx("merge", "work", "--checkin", new).exit_code == 1


def test_no_token_merges(repo, server):
    tip = repo.commit({"a": "1"}, branch="work")
    assert "Only a person merges" in server.api("admin").error("merge", 404, branch="work", checkin=tip)
    with_token = CliRunner(env={"OCX_TOKEN": "ocx_any"}).invoke(main, ["merge", "work", "--checkin", tip])
    assert with_token.exit_code == 1
    assert trunk(repo) == {}


def opened(browser, text):
    """All that a page shows once each of its controls has been pressed."""
    links = re.findall(r'hx-get="([^"]*/diff/[^"]*)"', text)
    parts = (browser.get(html.unescape(link), headers={"HX-Request": "true"}).text for link in links)
    return text + "".join(opened(browser, part) for part in parts)


def test_every_line_of_every_file_can_be_opened(repo, server, begin):
    files = {"a-long": "".join(f"line {number}\n" for number in range(6000)).encode(), "binary": b"\0hidden\n"}
    files |= {f"many/{number}": b"content %d\n" % number for number in range(410)} | {"z": b"the last\n"}
    dev = server.browser("dev")
    first = dev.get(finished(server, begin(), files)).text
    assert "+content 0" in first
    assert "line 0" not in first
    shown = opened(dev, first)
    assert re.findall(r"\+line (\d+)<", shown) == [str(number) for number in range(6000)]
    assert len(re.findall(r"\+content \d+<", shown)) == 410
    assert "+the last" in shown
    assert "U+0000</span>hidden" in shown
    link = html.unescape(re.search(r'hx-get="([^"]*/diff/[^"]*)"', first)[1])
    assert server.browser("outsider").get(link).status_code == 403


def test_read_diff_gives_every_file_whole(repo, server):
    long = "".join(f"line {number}\n" for number in range(7000))
    repo.commit({"long": long, "wide": "x" * 480 + "end\n"})
    dev, text, more = server.api("dev"), "", True
    while more:
        part = dev.call("read_diff", offset=len(text), characters=30_000)
        text, more = text + part["text"], part["more"]
    assert text.count("+line ") == 7000
    assert text.endswith("xend\n")


def test_the_button_goes_on_from_this_runs_branch(repo, server, begin):
    page = finished(server, first := begin(), {"first": b"1"})
    server.api("dev").call("create", pattern="agent", thread=first.run)
    finished(server, server.begin(), {"second": b"2"})
    server.browser("dev").post(f"{page}reply/", {"text": "More", "go_on": ""})
    assert Run.objects.get(request__prompt="More").request["checkout"] == f"ocx/{first.run[:10]}"
