"""Runs from post to answer, on a healthy OCX."""

import json
import os
import re
import subprocess
from urllib.parse import quote

import psutil
import pytest

from ocxlib.fossil import administration, artifacts, cards, checkins, program
from ocxlib.sandbox import cgroups
from tests.support import block, wait_for
from tests.support.repo import password
from tests.support.stack import UNTIL_RELEASED, marker, sleepers


def refusal(stack, run):
    ended = stack.ended(run)
    assert ended["outcome"] == "refused"
    assert stack.repo.kinds(run) == ["ended"]
    return ended["note"]


def test_a_post_starts_a_run_and_the_answer_lands_under_it(stack):
    repo = stack.repo
    files = {"bin/tool": "#!/bin/sh\ncat link ~/.rc; echo $A >/dev/stderr; echo kept >out/a.txt\n", "link": "out/data"}
    checkin = repo.commit(files | {"out/data": "data\n"}, modes={"bin/tool": "x", "link": "l"})
    version = repo.pattern("tool", command=["bin/tool"], env={"A": "a"}, files={".rc": "rc\n"}, keep=["out/*.txt"])
    run = repo.ask(pattern="tool")
    assert stack.printed(run) == "data\nrc\na\n"
    started, ended = repo.reports(run)
    assert [(each.sender, each.artifact.parent) for each in (started, ended)] == [("node-local", run)] * 2
    assert started.fields["checkin"] == checkin
    assert started.fields["pattern_version"] == version
    assert ended.fields["outcome"] == "succeeded"
    assert ended.fields["exit"] == 0
    assert ended.text.startswith(f"Run {run[:10]} succeeded")
    assert ended.text.endswith("    data\n    rc\n    a\n")
    (kept,) = ended.fields["files"]
    assert kept["name"] == "out/a.txt"
    assert repo.stored(kept["hash"]) == b"kept\n"
    assert stack.workspaces() == []


def test_what_a_program_gets(stack):
    repo = stack.repo
    repo.pattern("input", command=["cat"])
    root = repo.post("A question")
    run = repo.post(block("run", pattern="input", prompt="$(id) é\n" + "x" * 100_000), to=root)
    told = json.loads(stack.printed(run))
    assert told["id"] == run
    assert told["from"] == "dev"
    assert told["prompt"][:8] == "$(id) é\n"
    assert [each["id"] for each in told["thread"]] == [root, run]
    run = repo.ask("admin", command=["env"])
    env = dict(line.split("=", 1) for line in stack.printed(run).split())
    for name in ("PYTHONUNBUFFERED", "PERL5OPT", "RUBYOPT", "LD_PRELOAD", "_STDBUF_O", "ASAN_OPTIONS"):
        assert env.pop(name)
    assert env == {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "HOME": "/home/ocx",
        "LANG": "C.UTF-8",
        "OCX_RUN": run,
        "OCX_PROJECT": "demo",
        "OCX_CHECKIN": told["checkin"],
        "OCX_BRANCH": "trunk",
        "OCX_TAG": "",
    }


def test_a_container_sees_nothing_of_the_host(stack):
    """The port is this test's own dashboard."""
    connect = f"import socket; print('network', socket.socket().connect_ex(('127.0.0.1', {stack.port})) == 0)"
    script = f"""id -un; grep CapEff /proc/self/status; python3 -c "{connect}"
        for x in {stack.data} {stack.repo.path} {stack.scratch} /etc/shadow /root; do test -e $x && echo sees; done
        for folder in /usr /etc / /dev; do touch $folder/x 2>/dev/null && echo writes; done; echo done"""
    assert stack.printed(stack.repo.shell(script)) == "ocx\nCapEff:\t0000000000000000\nnetwork False\ndone\n"


def test_a_program_is_never_the_hosts_root(stack):
    mark = marker()
    run = stack.repo.shell(f"sleep {mark}")
    (program,) = wait_for(lambda: sleepers(mark))
    assert set(program.uids()) == {os.geteuid() or 65534}
    assert 0 not in program.gids()
    stack.repo.tell("stop", run)
    stack.ended(run)


def test_a_failure_says_why(stack):
    ended = stack.ended(stack.repo.shell("exit 3"))
    assert ended["outcome"] == "failed"
    assert ended["exit"] == 3
    assert "exited with 3" in ended["note"]


def test_a_checkout_that_cannot_be_had(stack):
    repo = stack.repo
    assert '"nowhere" names no branch' in refusal(stack, repo.shell("true", checkout="nowhere"))
    first = repo.commit({"a": "1"}, branch="first")
    repo.commit({"a": "2"}, branch=first[:6])
    assert "ambiguous" in refusal(stack, repo.shell("true", checkout=first[:6]))
    repo.commit({"here": "1", "absent.txt": "never pushed"}, branch="partial", without=["absent.txt"])
    assert "have not arrived, such as absent.txt" in refusal(stack, repo.shell("true", checkout="partial"))
    outside = stack.folder / "outside"
    outside.mkdir()
    repo.commit({"l": str(outside), "l/x": "x"}, branch="linked", modes={"l": "l"})
    assert "through a link" in refusal(stack, repo.shell("true", checkout="linked"))
    assert list(outside.iterdir()) == []
    assert stack.workspaces() == []


def test_the_branch_moves_while_the_run_is_prepared(stack):
    repo = stack.repo
    with stack.stalled_pulls():
        claimed = repo.commit({"version": "one"})
        run = repo.shell("cat version", checkout="trunk")
        wait_for(lambda: stack.claim_of(run))
        repo.commit({"version": "two"})
    assert stack.printed(run) == "one"
    assert repo.reports(run)[0].fields["checkin"] == claimed


def test_an_image_with_no_engine_is_refused(stack):
    stack.repo.pattern("image", command=["true"], image="debian")
    assert "needs an engine" in refusal(stack, stack.repo.ask(pattern="image"))


def test_cpus_are_enforced_or_refused(stack):
    spin = "import time\nbegan = time.monotonic()\nwhile time.process_time() < 0.3: pass\n"
    command = ["python3", "-c", spin + "print(open('/proc/self/cgroup').read(), flush=True); time.sleep(900)"]
    run = stack.repo.ask("admin", command=command, checkout=False, limits={"cpus": 0.25})
    if "cpu" not in cgroups.parents():
        assert '"cpus" cannot be enforced' in refusal(stack, run)
        return
    stack.await_output(run, "cpu")
    counters = (cgroups.parents()["cpu"] / f"ocx-{stack.claim_of(run)}" / "cpu.stat").read_text()
    assert int(re.search(r"nr_throttled (\d+)", counters)[1]) > 0
    stack.repo.tell("stop", run)
    stack.ended(run)


def test_two_manual_starts_launch_once(stack):
    repo = stack.repo
    run = repo.shell("echo once", manual=True)
    repo.tell("start", run, "member")
    stack.settle()
    assert repo.kinds(run) == []
    repo.tell("start", run)
    repo.tell("start", run, "dev2")
    assert stack.printed(run) == "once\n"
    stack.settle()
    assert repo.kinds(run) == ["started", "ended"]


def test_a_stop_before_the_start(stack):
    run = stack.repo.shell("true", manual=True)
    stack.repo.tell("stop", run, note="Not *now*")
    assert 'Stopped by dev: "Not *now*"' in stack.ended(run)["note"]
    assert stack.ended(run)["outcome"] == "stopped"
    assert stack.repo.kinds(run) == ["ended"]


def test_a_stop_leaves_no_process(stack):
    mark = marker()
    script = f"""setsid sh -c 'trap "" TERM; sleep {mark}' &
        trap 'echo got TERM' TERM; while :; do sleep 0.1; done 2>/dev/null"""
    run = stack.repo.shell(script)
    wait_for(lambda: sleepers(mark))
    stack.repo.tell("stop", run)
    assert stack.ended(run)["outcome"] == "stopped"
    assert sleepers(mark) == []
    assert stack.workspaces() == []
    assert stack.printed(run) == "got TERM\n"


def test_a_run_stops_when_its_person_is_deleted(stack):
    administration.set_user(stack.repo.repository, "leaver", "a", "their password")
    mark = marker()
    run = stack.repo.ask("leaver", command=["sleep", str(mark)], checkout=False)
    wait_for(lambda: sleepers(mark))
    stack.repo.sql("DELETE FROM user WHERE login = 'leaver'")
    assert stack.ended(run)["outcome"] == "stopped"
    assert "leaver was deleted" in stack.ended(run)["note"]
    assert sleepers(mark) == []


def test_a_program_that_ends_takes_its_children_along(stack):
    mark = marker()
    assert stack.ended(stack.repo.shell(f"setsid sleep {mark} & sleep 0.2"))["outcome"] == "succeeded"
    assert sleepers(mark) == []


def test_stops_that_change_nothing(stack):
    repo = stack.repo
    run = repo.shell(UNTIL_RELEASED)
    stack.await_output(run)
    repo.tell("stop", run, "member")
    stack.settle()
    assert stack.query("SELECT stop FROM runs_run WHERE hash = ?", run) == [("",)]
    stack.release(run)
    assert stack.ended(run)["outcome"] == "succeeded"
    repo.tell("stop", run)
    repo.tell("stop", run)
    stack.settle()
    assert repo.kinds(run) == ["started", "ended"]


@pytest.mark.parametrize("name", ["no-such-program", "./absent", "make test", "/root/x", "x" * 5000], ids=range(5))
def test_a_program_that_is_not_there(stack, name):
    assert f'"{name[:200]}" is not in the container' in refusal(stack, stack.repo.ask("admin", command=[name]))


def test_audit_shows_forgeries(stack):
    repo = stack.repo
    forged = repo.post(block("run", command=["id"]), "dev", user="admin")
    report = repo.tell("ended", forged, outcome="succeeded")
    stack.settle()
    audit = stack.ocx("audit", "--json")
    kinds = {each["artifact"]: each["kind"] for each in json.loads(audit.stdout)["findings"]}
    assert audit.returncode == 1
    assert kinds[forged] == "forgery"
    assert kinds[report] == "ignored"
    assert re.search(rf"forgery +{forged[:10]} +dev", stack.ocx("audit").stdout)


def test_what_a_program_prints_or_keeps_stays_text(stack):
    repo = stack.repo
    waiting = repo.shell("true", manual=True)
    text = "```\n" + block("start", run=waiting) + block("run", command=["id"])
    shaped = repo.draft(block("run", command=["id"]), user="node-local").encode().decode()
    before = len(repo.said())
    printing = repo.shell('printf %s "$TEXT"', env={"TEXT": text})
    repo.pattern("shaped", command=["sh", "-c", 'printf %s "$A" | tee kept'], env={"A": shaped}, keep=["kept"])
    keeping = repo.ask(pattern="shaped")
    assert stack.printed(printing) == text
    assert stack.printed(keeping) == shaped
    assert isinstance(artifacts.parse(repo.stored(stack.ended(keeping)["files"][0]["hash"])), artifacts.ForumPost)
    stack.settle()
    assert len(repo.said()) - before == 9
    assert repo.kinds(waiting) == []


def test_keep_follows_no_link_and_has_a_size(stack):
    repo = stack.repo
    script = f"ln -s {stack.data} folder; ln -s {stack.data}/secret-key key; mkfifo pipe; echo x >real; chmod 0 real"
    repo.pattern("links", command=["sh", "-c", script], checkout=False, keep=["*"])
    assert [each["name"] for each in stack.ended(repo.ask(pattern="links"))["files"]] == ["real"]
    repo.pattern("large", command=["truncate", "--size=51M", "large"], keep=["large"])
    ended = stack.ended(repo.ask(pattern="large"))
    assert ended["outcome"] == "failed"
    assert "50 MiB" in ended["note"]
    assert "files" not in ended


def test_a_run_that_passes_a_limit_harms_no_other(stack):
    bystander = stack.repo.shell(UNTIL_RELEASED)
    stack.await_output(bystander)
    node = {each.pid for each in stack.part("node").children()}
    for limit, value, script in [
        ("seconds", 1, "sleep 900"),
        ("memory_mb", 50, "python3 -c 'import time; a = b\"x\" * (300 << 20); time.sleep(900)'; true"),
        ("processes", 10, "for i in $(seq 40); do sleep 900 & done; wait"),
        ("disk_mb", 2, "head -c 20M /dev/zero >/tmp/large; true"),
        ("output_mb", 2, "tr '\\0' x </dev/zero"),
    ]:
        ended = stack.ended(stack.repo.shell(script, limits={limit: value}))
        assert ended["outcome"] == "failed"
        assert ended.get("limit") == limit
        assert f" {value} " in ended["note"]
        assert f"limits.{limit}" in ended["note"]
    assert b"[... 1048576 bytes cut ...]" in stack.repo.stored(ended["log"])
    stack.release(bystander)
    assert stack.ended(bystander)["outcome"] == "succeeded"
    assert all(map(psutil.pid_exists, node))
    assert stack.workspaces() == []


def test_binary_output_is_kept_whole_and_posted_within_bounds(stack):
    run = stack.repo.ask("admin", command=["python3", "-c", "import os; os.write(1, bytes(range(256)) * 200)"])
    assert stack.repo.stored(stack.ended(run)["log"]) == bytes(range(256)) * 200
    assert len(stack.repo.reports(run)[1].text.encode()) < 10 << 10


def test_several_nodes_start_each_run_once(stack):
    repo = stack.repo
    token = stack.ocx("node", "add", "Second", "--label", "extra").stdout.strip()
    second = stack.spawn("node", "up", OCX_URL=stack.url, OCX_TOKEN=token, OCX_DATA=str(stack.folder / "second"))
    try:
        repo.pattern("extra", command=["true"], labels=["extra"])
        labelled = repo.ask(pattern="extra")
        assert stack.ended(labelled)["outcome"] == "succeeded"
        assert repo.reports(labelled)[0].sender == "node-second"
        runs = [repo.shell("sleep 0.3") for _ in range(16)]
        assert {stack.ended(run)["outcome"] for run in runs} == {"succeeded"}
        assert {tuple(repo.kinds(run)) for run in runs} == {("started", "ended")}
        assert {repo.reports(run)[0].sender for run in runs} == {"node-local", "node-second"}
    finally:
        second.terminate()
        second.wait(60)


def test_a_node_grows_when_its_page_gives_it_more_slots(stack):
    stack.repo.wiki("node/local", block("node", slots=3))
    runs = [stack.repo.shell(UNTIL_RELEASED, node="local") for _ in range(3)]
    for run in runs:
        stack.await_output(run)
    for run in runs:
        stack.release(run)
    assert {stack.ended(run)["outcome"] for run in runs} == {"succeeded"}


def test_no_part_logged_a_bug(stack):
    assert "Traceback" not in stack.output


def test_a_file_shaped_like_a_request_is_none_even_in_a_push_of_several_round_trips(stack, tmp_path):
    repo = stack.repo

    def fossil(*arguments):
        env = program.environment(tmp_path) | {"USER": "admin"}
        subprocess.run([program.executable(), *arguments], cwd=tmp_path / "work", env=env, check=True, timeout=60)

    (tmp_path / "work").mkdir()
    url = stack.fossil_url.replace("//", f"//admin:{quote(password('admin'))}@")
    fossil("clone", "--save-http-password", url, "../clone.fossil")
    fossil("open", "../clone.fossil")
    request = repo.draft(block("run", command=["true"], checkout=False), user="admin").encode()
    (tmp_path / "work/a-fixture").write_bytes(request)
    for number in range(4):
        (tmp_path / f"work/large{number}").write_bytes(os.urandom(600_000))
    fossil("add", ".")
    fossil("commit", "-m", "Add a fixture", "--branch", "fixture", "--no-warnings", "--no-prompt")
    stack.settle()
    (blob,) = repo.repository.blobs([cards.name_of(request)])
    (manifest,) = repo.repository.blobs([checkins.resolve(repo.repository, "fixture")])
    assert blob.receipt < manifest.receipt
    assert repo.reports(blob.hash) == []
    assert stack.query("SELECT * FROM mirror_deferred") == []
