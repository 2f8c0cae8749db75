"""A person, or an agent on their machine, does a run by the same rules as a program."""

import subprocess
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from core.accounts import people
from nodes import wire
from ocxlib.fossil import artifacts, checkins, program
from ocxlib.protocol.constants import RUN_TAG
from runs import human_runs
from runs.models import Lease, Run, Trial
from tests.support.server import mirror

FILES = {"a.txt": "one\ntwo\n", "dos.txt": "one\r\ntwo\r\n", "sub/naïve.sh": "exit 1\n", "gone": "x\n"}


@pytest.fixture
def run(repo, server):
    repo.commit(FILES, modes={"sub/naïve.sh": "x"})
    repo.pattern("person", person=True)
    return server.run(repo.ask(pattern="person", prompt="Mend it")).hash


@pytest.fixture
def dev(server, run):
    api = server.api("dev")
    assert api.call("take")["prompt"] == "Mend it"
    return api


def files_of(repo, checkin):
    return {path: content.decode() for path, (_, content) in repo.tree(checkin).items()}


def test_the_editor_names_the_branch_that_started_withholds(repo, server, run):
    repo.grant("member", "2o")
    server.api("dev").call("take")
    assert "branch" not in repo.reports(run)[0].fields["limits"]
    assert f"check-in on <code>ocx/{run[:10]}<" in server.browser("dev").get(f"/projects/demo/runs/{run}/work/").text


def test_an_empty_patch_does_not_end_the_run(server, run, dev):
    assert "The patch is empty" in dev.error("hand_in", 400, run=run, patch="\n")
    assert dev.call("hand_in", run=run, note="Nothing needs a change")["outcome"] == "succeeded"


def test_only_one_person_takes_it_and_no_node(repo, server, run):
    assert server.node.claim() is None
    assert "Take it" in server.browser("dev").get("/").text
    assert "Take it" not in server.browser("member").get("/").text
    assert '"take"' in server.api("member").error("take", 403, run=run)
    for _ in range(2):
        assert server.api("dev2").call("take", run=run)["run"]["person"] == "dev2"
    assert "dev2 has taken" in server.api("dev").error("take", 400, run=run)
    assert "has not taken" in server.api("dev").error("hand_in", 403, run=run)
    (started,) = repo.reports(run)
    assert started.sender == "ocx"
    assert started.fields["person"] == "dev2"
    assert "node" not in started.fields
    server.sweep()
    assert not Lease.objects.exists()


def test_a_second_taker_loses_even_before_fossil_has_the_first(repo, server, run, monkeypatch):
    with monkeypatch.context() as stalled:
        stalled.setattr("core.mirror.outbox.send", lambda *_: [])
        for login in ("dev", "dev2"):
            server.api(login).error("take", 503, run=run)
    assert server.run(run).person == "dev"
    assert repo.kinds(run) == ["started"]


def test_take_passes_over_a_run_that_cannot_begin_or_that_another_took_first(repo, server, run, monkeypatch):
    broken, free = repo.ask(pattern="person", checkout="absent"), repo.ask(pattern="person")
    server.sync()
    seen = list(Run.objects.order_by("position"))
    server.api("dev2").call("take")
    monkeypatch.setattr("runs.human_runs.open_to", lambda _: seen)
    assert server.api("dev").call("take")["run"]["id"] == free
    assert "absent" in server.refusal(broken)


@pytest.mark.parametrize("maker", ["git", "fossil", "fossil, pasted with CRLF"])
def test_a_patch_is_handed_in(repo, server, run, dev, tmp_path, maker):
    work = tmp_path / "work"
    work.mkdir()

    def call(*command):
        return subprocess.check_output(command, cwd=work, env=program.environment(tmp_path) | {"USER": "dev"})

    call(program.executable(), "open", repo.path, "--nosync")
    if maker == "git":
        call("git", "init", "-q"), call("git", "add", "--", *FILES)
    wanted = {"a.txt": "one\n2\n", "dos.txt": FILES["dos.txt"], "sub/naïve.sh": "true\n", "new/b": "b\n"}
    (work / "new").mkdir(), (work / "gone").unlink()
    for name, text in wanted.items():
        (work / name).write_bytes(text.encode())
    call(*(["git", "add", "-N", "new/b"] if maker == "git" else [program.executable(), "addremove"]))
    patch = call(*(["git", "diff"] if maker == "git" else [program.executable(), "diff", "-i", "-v"])).decode()
    arguments = {"patch": patch.replace("\n", "\r\n") if "CRLF" in maker else patch, "note": "Done", "cost": 0.5}
    for _ in range(2):
        ended = dev.call("hand_in", run=run, headers={"Idempotency-Key": "once"}, **arguments)
    assert ended["outcome"] == "succeeded"
    assert files_of(repo, ended["result"]) == wanted
    assert repo.tree(ended["result"])["sub/naïve.sh"][0] == "x"
    assert repo.repository.blobs([ended["result"]])[0].sender == "dev"
    assert repo.kinds(run) == ["started", "ended"]
    assert repo.reports(run)[1].text.endswith("> Done\n")
    before = mirror()
    server.lose_database()
    assert mirror() == before


@pytest.mark.parametrize(
    "patch",
    [
        "Some words",
        "--- a.txt\n+++ a.txt\n@@ -1 +1 @@\n-absent\n+x\n",
        "--- /dev/null\n+++ b/../outside\n@@ -0,0 +1 @@\n+x\n",
        f"--- /dev/null\n+++ b/shaped\n@@ -0,0 +1 @@\n+Z {'0' * 32}\n",
    ],
)
def test_a_bad_patch_changes_nothing_and_the_run_continues(repo, run, dev, patch):
    dev.error("hand_in", 400, run=run, patch=patch)
    assert repo.kinds(run) == ["started"]
    assert checkins.tip(repo.repository, f"ocx/{run[:10]}") == ""


def test_a_check_in_must_be_their_own_and_follow_from_the_runs(repo, server, run, dev):
    base = server.run(run).started["checkin"]
    tags = (artifacts.Tag("+", RUN_TAG, "*", run),)
    theirs = repo.push(
        "dev2",
        artifacts.Checkin(date=artifacts.next_date(), user="dev", comment="x", files=(), parents=(base,), tags=tags),
    )
    assert "did not push" in dev.error("hand_in", 403, run=run, checkin=theirs)
    assert "does not follow" in dev.error("hand_in", 400, run=run, checkin=base)
    assert 'id="result"' not in server.browser("dev").get(f"/projects/demo/runs/{run}/").text
    mine = repo.commit({"a.txt": "mine"}, branch="mine")
    assert dev.call("hand_in", run=run, checkin=" Mine ")["result"] == mine


def test_a_check_in_that_lacks_what_was_saved_says_so(repo, server, run, dev):
    human_runs.save(people.actor(server.project, "dev"), server.run(run), "Saved", {"a.txt": (b"saved", "")})
    dev.call("hand_in", run=run, checkin=repo.commit({"b.txt": "mine"}, branch="mine"))
    assert "lacks what was saved in the browser" in server.run(run).ended["note"]


@pytest.mark.parametrize(("end", "outcome"), [("late", "failed"), ("stop", "stopped"), ("give_up", "failed")])
def test_what_was_saved_is_the_result_however_it_ends(repo, server, run, dev, end, outcome):
    browser, page = server.browser("dev"), f"/projects/demo/runs/{run}/work/"
    base = browser.get(page, {"path": "dos.txt"}).context["file"]["base"]
    browser.post(page, {"path": "dos.txt", "base": base, "text": "one\r\n2\r\n", "save": ""})
    stale = browser.post(page, {"path": "dos.txt", "base": base, "text": "<typed>", "save": ""})
    assert stale.status_code == 400
    assert "&lt;typed&gt;" in stale.text
    browser.post(page, {"path": "new", "text": "a\r\nb", "open": "a.txt"})
    browser.post(page, {"path": "gone", "remove": ""})
    if end == "late":
        Run.objects.update(started_at=F("started_at") - timedelta(hours=2), due=timezone.now())
        assert "time is over" in dev.error("hand_in", 400, run=run)
    elif end == "stop":
        repo.tell("stop", run)
    else:
        browser.post(page, {"give_up": ""})
    server.sweep()
    ended = server.run(run).ended
    assert ended["outcome"] == outcome
    assert ended.get("limit") == ("seconds" if end == "late" else None)
    assert files_of(repo, ended["result"]) == {
        "a.txt": "one\ntwo\n",
        "dos.txt": "one\r\n2\r\n",
        "new": "a\nb",
        "sub/naïve.sh": "exit 1\n",
    }
    assert "&lt;late&gt;" in browser.post(page, {"path": "new", "text": "<late>"}).text


@pytest.mark.parametrize(("path", "why"), [("sub/" + "é" * 128, "over 255 bytes"), ("a.txt/x", "one of its folders")])
def test_a_name_that_no_checkout_can_have_is_refused(server, run, dev, path, why):
    refused = server.browser("dev").post(f"/projects/demo/runs/{run}/work/", {"path": path, "text": "Mine", "save": ""})
    assert refused.status_code == 400
    assert why in refused.text
    assert "Mine" in refused.text


def test_the_note_and_the_check_in_outlast_other_buttons_and_a_new_file_may_be_empty(repo, server, run, dev):
    browser, page = server.browser("dev"), f"/projects/demo/runs/{run}/work/"
    browser.post(page, {"path": "unwanted", "text": "", "open": "a.txt"})
    typed = {"path": "__init__.py", "text": "", "save": "", "note": "My note", "checkin": "my-branch"}
    shown = browser.post(page, typed, follow=True)
    assert ">My note<" in shown.text
    assert 'value="my-branch"' in shown.text
    assert set(shown.context["names"]) - FILES.keys() == {"__init__.py"}


def test_a_trial_lends_the_taker_none_of_the_askers_hosts(repo, server, run):
    repo.pattern("deploy", command=["true"], ask=["admins"], limits={"network": ["example.org"]})
    for login, hosts in (("dev", []), ("admin", ["example.org"])):
        asked = server.run(repo.ask("admin", pattern="person"))
        server.api(login).call("take", run=asked.hash)
        server.browser(login).post(f"{asked.get_absolute_url()}work/", {"trial": "", "pattern": "deploy"})
        assert server.node.claim().plan.limits.network == hosts


def test_a_persons_trial_goes_to_a_node_with_no_secret_and_not_to_fossil(repo, server, run, dev):
    repo.pattern("test", command=["true"], secrets=["KEY"], homes=["cache"], user="agent-a")
    server.sync()
    browser, page, node = server.browser("dev"), f"/projects/demo/runs/{run}/work/", server.node
    browser.post(page, {"path": "new", "text": "x", "trial": "", "pattern": "test"})
    before, told = repo.repository.last_receipt(), node.claim()
    assert told.plan.secrets == []
    assert told.plan.homes == []
    assert told.plan.user is None
    assert "new" in repo.tree(told.checkin)
    assert server.add_node("other").call("start", told.lease_id).status_code == 410
    assert node.claim() is None
    before = repo.repository.last_receipt()
    assert node.call("start", told.lease_id).status_code == 200
    assert node.finish(told.lease_id, "failed", b"<why>").status_code == 200
    assert "&lt;why&gt;" in browser.get(page).text
    assert repo.repository.last_receipt() == before
    browser.post(page, {"trial": "", "pattern": "test"})
    lease_id = node.claim().lease_id
    Trial.objects.update(at=timezone.now() - timedelta(minutes=1))
    server.sweep()
    assert node.call("log", wire.Output(lease_id=lease_id, offset=0, data=b"")).status_code == 410
    assert Trial.objects.get().status == "lost"
