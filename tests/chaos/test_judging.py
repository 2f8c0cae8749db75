"""Each judge of scripts/chaos passes a clean record, and fails each way of spoiling it."""

import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest

from tests.chaos import faults, judging
from tests.support import block
from tests.support.repo import Said


def said(name, sender, kind, **fields):
    return Said(name, sender, block(kind, **fields), None)


RUN, ACCEPT = said("r", "dev", "run"), said("q", "admin", "accept")
STARTED, ENDED = said("s", "node-a", "started", run="r"), said("e", "node-a", "ended", run="r", outcome="succeeded")
SERVED = [said(f"v{name}", "ocx", "served", request="q", release=name) for name in "AB"]
LAUNCHED, FINISHED = "a/r.launched.1", "a/r.finished.1"
ONE, TWO = ((200, " ".join(version * judging.PARTS)) for version in "12")


@pytest.mark.parametrize(
    ("record", "wrong"),
    [
        ([RUN, STARTED, ENDED, ACCEPT, SERVED[0]], 0),
        ([RUN, ENDED], 0),
        ([], 1),
        ([RUN, STARTED], 1),
        ([RUN, STARTED, ENDED, ENDED], 1),
        ([RUN, STARTED, STARTED, ENDED], 1),
        ([RUN, ENDED, STARTED], 1),
        ([RUN, said("e", "dev", "ended", run="r")], 1),
        ([RUN, ENDED, ACCEPT], 1),
        ([RUN, ENDED, ACCEPT, SERVED[0], said("d", "ocx", "declined", request="q")], 1),
    ],
)
def test_answers(record, wrong):
    assert len(judging.answers(record, ["r"])) == wrong


@pytest.mark.parametrize(
    ("record", "marks", "wrong"),
    [
        ([RUN, STARTED, ENDED], [LAUNCHED, FINISHED], 0),
        ([RUN, STARTED, ENDED], [LAUNCHED, FINISHED, "a/r.launched.2"], 1),
        ([RUN, STARTED, ENDED], ["b/r.launched.1", FINISHED], 1),
        ([RUN, STARTED, ENDED], [LAUNCHED], 1),
        ([RUN], [LAUNCHED], 1),
        ([], [LAUNCHED], 1),
    ],
)
def test_launches(record, marks, wrong):
    assert len(judging.launches(record, marks)) == wrong


@pytest.mark.parametrize(
    ("seen", "wrong"),
    [
        ([ONE, (0, ""), (503, "Busy"), ONE, TWO], 0),
        ([(200, ONE[1].replace("1", "2", 1)), TWO], 1),
        ([(200, ONE[1][2:]), TWO], 1),
        ([(200, ""), TWO], 1),
        ([(200, ONE[1].replace("1", "3")), TWO], 1),
        ([TWO, ONE, TWO], 1),
        ([(404, "No release"), TWO], 1),
        ([ONE], 1),
    ],
)
def test_releases(seen, wrong):
    assert len(judging.releases(SERVED, {"A": "1", "B": "2"}, seen)) == wrong


@pytest.mark.parametrize(
    "left",
    [
        f"scratch/x/{'a' * 32}",
        "scratch/x/app-1",
        "scratch/x/passing.ocx-draft-1",
        "data/nodes/a/runs/1",
        f"data/x/.ocx-draft-{'a' * 16}",
    ],
)
def test_leftover_files(tmp_path, left):
    for path in (left, "scratch/x/ext", "data/nodes/b/runs"):
        (tmp_path / path).mkdir(parents=True)
    assert judging.files(tmp_path / "scratch", [tmp_path / "data"]) == [f"{tmp_path / left} is left."]


def job(name, title, outcome="succeeded"):
    request = said(name, "ocx", "run", pattern="pipeline", job=title, cause="r")
    return [request, said(f"e{name}", "node-a", "ended", run=name, outcome=outcome)]


@pytest.mark.parametrize(
    ("jobs", "wrong"),
    [
        ([*job("1", "a"), *job("2", "b")], 0),
        ([*job("1", "a"), *job("2", "a")], 1),
        ([*job("1", "a"), *job("2", "b", "lost")], 1),
        (job("1", "a"), 1),
    ],
)
def test_pipelines(jobs, wrong):
    assert len(judging.pipelines([said("r", "dev", "run", pattern="pipeline"), *jobs, ENDED], 2)) == wrong


@pytest.mark.parametrize(
    ("answer", "marks", "wrong"),
    [
        ("served", ["A.launched.1", "A.finished.1"], 0),
        ("declined", ["A.launched.1"], 0),
        ("served", ["A.launched.1"], 1),
        ("served", ["A.launched.1", "A.launched.2", "A.finished.1"], 1),
        ("declined", ["B.launched.1"], 1),
    ],
)
def test_migrations(answer, marks, wrong):
    record = [said("q", "admin", "accept", app="site", release="A"), said("v", "ocx", answer, request="q")]
    assert len(judging.migrations(record, "site", marks)) == wrong


@pytest.mark.parametrize(
    ("statuses", "kills", "wrong"),
    [
        ([200, 200], [], 0),
        ([200, 502, 0], [], 2),
        ([200, 0, 502, 200], [2.5], 0),
        ([0, 0, 200], [2.5], 1),
        ([200, 0, 200, 502], [2.5], 1),
        ([200, 200, 0], [1.9], 0),
    ],
)
def test_failed_visits(statuses, kills, wrong):
    visits = [(2 * number, 2 * number + 1, status) for number, status in enumerate(statuses)]
    assert len(judging.failed_visits(visits, kills)) == wrong


def test_leftover_processes():
    with subprocess.Popen(["sh", "-c", "echo; read line"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        found = [each for each in psutil.process_iter(["pid", "cmdline"]) if each.pid == child.pid]
        assert len(judging.processes(found)) == 1
        assert judging.processes(found, lambda words: words[0] == "sh") == []


def test_a_rebuild_may_differ_only_in_its_own_keys(tmp_path):
    def mirror(name, key, state):
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.executescript(
                f"""CREATE TABLE mirror_receipt AS SELECT {key} id, 1 number, 'demo' project_id;
                    CREATE TABLE mirror_artifact AS SELECT {key} id, 'r' hash, {key} receipt_id, 'demo' project_id;
                    CREATE TABLE runs_run AS SELECT {key} artifact_id, '{state}' state, 'demo' project_id;"""
            )
        return judging.mirror(tmp_path / name)

    live = mirror("live", 1, "ended")
    assert judging.rebuilt(live, mirror("same", 7, "ended")) == []
    assert len(judging.rebuilt(live, mirror("other", 1, "waiting"))) == 2


def test_the_seed_fixes_the_faults_and_a_round_has_every_kind():
    assert faults.schedule(1, 2) == faults.schedule(1, 2) != faults.schedule(2, 2)
    assert sorted(kind for kind, _, _ in faults.schedule(1, 1)) == sorted([*faults.SUDDEN, *faults.LASTING])


def test_trunk_must_have_one_leaf_that_holds_every_merge(repo):
    first = repo.tip()
    repo.commit({"one": ""})
    assert judging.merges(repo, ["one"]) == []
    assert len(judging.merges(repo, ["one", "lost"])) == 1
    assert len(judging.merges(repo, [])) == 1
    repo.post(block("merged", branch="posted"))
    repo.commit({"one": "", "change1": ""})
    assert len(judging.merges(repo, ["one"])) == 2
    repo.commit({"one": "", "two": ""}, branch=first, parent=first)
    assert judging.merges(repo, ["one"]) == ["Trunk has 2 leaves."]
