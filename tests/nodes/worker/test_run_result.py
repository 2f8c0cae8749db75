"""What a node makes of the files and the output that a program leaves."""

import json
import secrets
import subprocess
from types import SimpleNamespace

import pytest

from nodes import wire
from nodes.worker import run_result
from nodes.worker.client import Gone
from nodes.worker.spool import SpoolEntry
from ocxlib.errors import NotAllowed
from ocxlib.protocol.planner import Plan
from ocxlib.sandbox.container import Exit
from ocxlib.sandbox.host_filter import HostFilter
from ocxlib.sandbox.masking import Mask


@pytest.fixture
def collect(tmp_path):
    (tmp_path / "entry").mkdir()
    entry = SpoolEntry(tmp_path / "entry", wire.LeaseId(project="demo", run="0" * 64, claim=secrets.token_hex(16)))
    entry.workspace.create()

    def collect(script="true", log="", **settings):
        subprocess.run(["sh", "-ec", script], cwd=entry.workspace.src, check=True)
        entry.log.write_text(log)
        plan = Plan.read({"command": ["true"], "limits": {}, **settings})
        return run_result.result(entry, entry.workspace, plan, Exit(0), Mask(["hunter2-hunter2"]), [], None)

    yield collect
    entry.workspace.remove()


@pytest.mark.parametrize("glob", ["out", "out/", "./out", "out/**", "out/**/*", "/src/out", "**/out"])
def test_a_folder_keeps_its_files(collect, glob):
    result = collect("mkdir -p out/deep; touch out/a out/deep/b outer", keep=[glob])
    assert list(result.files) == ["out/a", "out/deep/b"]
    assert result.ended.note is None


def test_what_was_not_kept_is_noted(collect):
    result = collect("mkdir out; touch out/a; ln -s a out/link; mkfifo out/pipe", keep=["out", "*.xml"])
    assert result.ended.outcome == "succeeded"
    assert 'No file matches "*.xml"' in result.ended.note
    assert '"out/link", "out/pipe"' in result.ended.note


def test_two_names_that_are_masked_alike_both_stay(collect):
    result = collect("echo 1 >hunter2-hunter2; echo 2 >'[secret]'", keep=["*"])
    assert sorted(result.files.values()) == [b"1\n", b"2\n"]


def test_an_answer_is_found_anywhere_and_kept_whole(collect):
    log = json.dumps({"said": "x" * 50_000}) + "\n" + (json.dumps({"noise": "y" * 300}) + "\n") * 30_000
    result = collect(log=log, answer={"text": "said"})
    assert result.answer == "x" * 50_000


def test_blocked_hosts_past_those_named_are_counted():
    host_filter = HostFilter([])
    for number in range(25):
        with pytest.raises(NotAllowed):
            host_filter.connect(f"host{number}.invalid", 80)
    assert host_filter.blocked[-1] == "5 more"


def test_a_lost_runs_late_log_says_what_went_with_it(collect, tmp_path):
    def finish(_):
        raise Gone("The run is lost.")

    result, late = collect("touch report", log="Done\n", keep=["report"]), []
    result.push = wire.Push(lease_id=result.lease_id, comment="", removed=["a"])
    entry = SpoolEntry(tmp_path / "entry", result.lease_id)
    entry.keep(result)
    entry.report(SimpleNamespace(finish=finish, late=late.append), "")
    assert late[0].log.endswith(b"the changes that it had not pushed and its kept files.\n")
