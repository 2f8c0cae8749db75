"""What a released version stored opens whole. tests/stored/make.py says how the folders were made."""

import json
import subprocess

import pytest

from tests.stored.make import FINDING, HERE, NOTE, SECRET, call, records
from tests.support import wait_for
from tests.support.dashboard import Dashboard, fetch
from tests.support.repo import Repo
from tests.support.stack import Stack

ARCHIVES = sorted(HERE.glob("*.tar.xz"))


def test_there_is_a_folder_to_open():
    assert ARCHIVES


@pytest.mark.parametrize(
    ("archive", "what"),
    [*((each, "folder") for each in ARCHIVES), *((each, "backup") for each in ARCHIVES[:1])],
    ids=lambda each: getattr(each, "name", each),
)
def test_it_opens_whole(archive, what, tmp_path):
    members = ["expected.json", "data" if what == "folder" else "backup.zip"]
    subprocess.run(["tar", "-xf", archive, "--no-same-owner", *members], cwd=tmp_path, check=True)
    expected = json.loads((tmp_path / "expected.json").read_text())
    token = expected["token"]
    with Stack(tmp_path) as stack:
        if what == "backup":
            assert stack.ocx("restore", "backup.zip").returncode == 0
        with Repo(stack.data / "projects/starter.fossil", create=False) as stack.repo:
            said = len(stack.repo.said())
            stack.start()
            for name, rows in records(stack, token).items():  # a later version may add fields
                before = expected["records"][name]
                assert [{key: row[key] for key in old} for row, old in zip(rows, before, strict=True)] == before, name
            assert len(stack.repo.said()) == said
            (app,) = records(stack, token)["apps"]
            assert app["current_release"].startswith('trunk, "Add a guestbook and its tests", by admin (')

            with Dashboard(stack, "dev") as dev:
                assert NOTE in fetch(dev.url("guestbook") + "/").text
            failed = next(run for run in expected["records"]["runs"] if run["outcome"] == "failed")
            assert call(stack, token, "tools/log", run=failed["id"])["text"] == "failing\n"
            wait_for(lambda: FINDING in json.dumps(call(stack, token, "tools/brain_search", query="marmot")))
            assert stack.printed(stack.repo.ask(pattern="secretive")) == f"{len(SECRET)}\n"
            as_node = {"Authorization": f"Bearer {expected['node']}"}
            assert fetch(f"{stack.url}/node/v1/hello", "POST", headers=as_node, json={}).json()["name"] == "builder"
            assert call(stack, token, "tools/audit", project="starter")["ok"]
