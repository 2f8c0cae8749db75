"""What a node reads from a job's checkout, and puts into it."""

import io
import json
import re

import pytest

from nodes import wire
from nodes.worker import artifact_files, job_result, junit, kept_files
from nodes.worker.spool import SpoolEntry
from ocxlib.errors import OcxError
from ocxlib.protocol import job_script
from ocxlib.protocol.jobs import Job
from ocxlib.protocol.messages import Ended
from ocxlib.protocol.planner import Plan
from ocxlib.sandbox import temp_workspace
from ocxlib.sandbox.container import Container
from ocxlib.sandbox.masking import Mask
from tests.support.pipelines import tar_of

CASES = """<testcase classname="a" name="passes"/><testcase classname="a" name="waits"><skipped/></testcase>
<testcase classname="a" name="fails é"><failure message="with hunter2-secret">Text</failure></testcase>
<testcase classname="a" name="breaks"><error message="Boom"/></testcase>"""
SUITE = f'<testsuite name="s">{CASES}</testsuite>'
MASK = Mask(["hunter2-secret"])


@pytest.fixture
def workspace():
    with temp_workspace.workspace() as workspace:
        yield workspace


@pytest.mark.parametrize(
    "report",
    [
        SUITE.encode(),
        f"<testsuites>{SUITE}</testsuites>".encode("utf-8-sig"),
        f"<testsuites>{CASES}</testsuites>".encode(),
        f'<testsuites><testsuite name="outer">{SUITE}</testsuite></testsuites>'.encode(),
        f'<?xml version="1.0" encoding="UTF-16"?>{SUITE}'.encode("utf-16"),
        f'<?xml version="1.0" encoding="ISO-8859-1"?>{SUITE}'.encode("latin-1"),
        f'<testsuites xmlns="https://example.org/junit">{SUITE}</testsuites>'.encode(),
    ],
)
def test_reports_are_read_as_runners_write_them(workspace, report):
    workspace.put(workspace.src, "out/report.xml", report)
    counts, file, note = junit.read(workspace, ["out/*.xml"], MASK)
    assert (counts.passed, counts.failed, counts.skipped, note) == (1, 2, 1, "")
    assert [each["test"] for each in json.loads(file)["failures"]] == ["a fails é", "a breaks"]
    assert b"hunter2" not in file


@pytest.mark.parametrize("escape", ["\x1b", "&#27;", "&#x1B;", "&#x001b;"])
def test_colours_and_other_controls_that_xml_forbids_are_left_out(workspace, escape):
    failure = f'<failure message="{escape}[1;31mred{escape}[0m{escape}">hunter2{escape}[m-secret&#10;é&#8;\0!</failure>'
    output = "<system-out><![CDATA[\x1b[2K\x07]]></system-out>"
    workspace.put(
        workspace.src, "a.xml", f'<testsuite><testcase name="a">{failure}{output}</testcase></testsuite>'.encode()
    )
    _, file, note = junit.read(workspace, ["a.xml"], MASK)
    assert note == ""
    text = MASK.hide_in("hunter2-secret\né!")
    assert json.loads(file)["failures"] == [{"test": "a", "message": "red", "text": text}]


@pytest.mark.parametrize("bad", [b"", b"<html/>", SUITE.encode()[:50], b"\0\xff"])
def test_a_bad_report_is_named_and_the_others_are_read(workspace, bad):
    workspace.put(workspace.src, "bad.xml", bad)
    workspace.put(workspace.src, "good.xml", SUITE.encode())
    counts, _, note = junit.read(workspace, ["*.xml", "missing"], MASK)
    assert counts.failed == 2
    assert re.fullmatch(
        r'No file matches "missing" in "reports". "bad.xml" could not be read as JUnit XML \(.+\).', note
    )


def test_an_entity_brings_no_file_of_the_node_into_a_report(workspace, tmp_path):
    (tmp_path / "private").write_text("of the node")
    report = f"""<!DOCTYPE testsuite [<!ENTITY file SYSTEM "file://{tmp_path}/private">]>
                 <testsuite><testcase name="a"><failure>&file;</failure></testcase></testsuite>"""
    workspace.put(workspace.src, "report.xml", report.encode())
    counts, file, note = junit.read(workspace, ["report.xml"], MASK)
    assert (counts, file) == (None, b"")
    assert note.startswith('"report.xml" could not be read as JUnit XML (undefined entity &file;: line 2')


def test_a_status_and_a_suites_own_error_count(workspace):
    cases = "".join(f'<testcase name="{each}" status="{each}"/>' for each in ("run", "notrun", "disabled", "fail"))
    broken = '<testsuite name="broken"><error message="No such module"/></testsuite>'
    workspace.put(workspace.src, "a.xml", f"<testsuites><testsuite>{cases}</testsuite>{broken}</testsuites>".encode())
    counts, file, _ = junit.read(workspace, ["a.xml"], MASK)
    assert (counts.passed, counts.skipped, counts.failed) == (1, 2, 2)
    assert json.loads(file)["failures"][1] == {"test": "broken", "message": "No such module"}


def test_a_glob_may_hold_alternatives_or_make_an_exception(workspace):
    for name in ("dist/a.js", "dist/a.map", "dist/kept.map", "lib/b", "other"):
        workspace.put(workspace.src, name, b"")
    entries, _, unmatched = kept_files.matching(workspace, ["{dist,lib}", "!dist/*.map", "*/kept.*", "!absent"])
    assert ([each.name for each in entries], unmatched) == (["dist/a.js", "dist/kept.map", "lib/b"], [])
    workspace.put(workspace.src, "one, file", b"")
    entries, _, unmatched = kept_files.matching(workspace, ["other, misspelt", "/src/one, f*"])
    assert ([each.name for each in entries], unmatched) == (["one, file", "other"], ["misspelt"])


def test_a_link_to_a_file_of_the_node_is_no_report(workspace, tmp_path):
    (tmp_path / "other.xml").write_text(SUITE)
    workspace.put(workspace.src, "report.xml", bytes(tmp_path / "other.xml"), "l")
    assert junit.read(workspace, ["report.xml"], MASK)[0] is None


def test_artifacts_with_a_secret_are_not_stored(workspace):
    workspace.put(workspace.src, "dist/config", b"key=hunter2-secret")
    with pytest.raises(OcxError, match="wrote a secret"):
        artifact_files.pack(workspace, ["dist"], MASK, io.BytesIO())


def test_artifacts_replace_a_link_and_do_not_follow_it(workspace, tmp_path):
    workspace.put(workspace.src, "dist", bytes(tmp_path), "l")
    inputs = [io.BytesIO(tar_of({"dist/a": content})) for content in (b"first", b"another", b"second")]
    assert 'stored "dist/a". ' in artifact_files.unpack(workspace, inputs, 10)
    assert (workspace.src / "dist/a").read_bytes() == b"second"
    assert not (tmp_path / "a").exists()


def test_a_mark_that_a_program_prints_out_of_order_splits_no_log():
    first = b"out\n==> Step 1: again\n==> Step 9: none\n==> Step 2 exited with 0 after 1.00 s\n"
    log = b"==> Step 1: a\n" + first + b"\n==> Step 1 exited with 0 after 0.25 s\n==> Step 2: b\nso far"
    _, one, two = job_script.sections(io.BytesIO(log), 2)
    assert (log[one.start : one.end], one.exit, one.seconds) == (first, 0, 0.25)
    assert (log[two.start : two.end], two.exit) == (b"so far", None)


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("a/b/c.xml", 1),
        ("a/b", 1),
        ("a", 2),
        ("a/[b]/*", 1),
        ("a*/c.xml", 2),
        ("**/c.xml", 3),
        ("/src/a/", 2),
        (".", 4),
    ],
)
def test_a_glob_finds_its_files_at_any_depth(workspace, glob, found):
    for name in ("a/b/c.xml", "a/bb/d", "ab/c.xml", "c.xml"):
        workspace.put(workspace.src, name, b"")
    assert len(kept_files.matching(workspace, [glob])[0]) == found


@pytest.mark.parametrize(
    ("run", "seconds", "why"),
    [("exit 3", 120, "ended with an error before it was ready"), ("true", 0, "was not ready within 0 s")],
)
def test_the_note_names_a_service_that_did_not_start(workspace, tmp_path, monkeypatch, run, seconds, why):
    monkeypatch.setattr(job_script, "READY_SECONDS", seconds)
    services = {"fine": {"run": "true", "ready": "true"}, "my-db": {"run": run, "ready": "false"}}
    job = Job.read({"name": "a", "group": "a", "steps": [{"run": "true"}], "services": services})
    entry = SpoolEntry(tmp_path, wire.LeaseId.model_construct())
    limits = Plan.read({"command": ["sh"]}).limits
    with entry.log.open("wb") as log:
        exit = Container(workspace, ["sh", "-c", job_script.text(job, None)], {}, limits).run(io.BytesIO(), log, str)
    result = wire.Result.model_construct(ended=Ended.read({"run": "a" * 64, "outcome": "failed", "exit": exit.code}))
    assert job_result.added_to(result, job, entry, workspace, MASK).ended.note == f"Service my-db {why}."
