"""Adds a data folder to those that every later version must open: python -m tests.stored.make NAME [PATH/bin/ocx]

Never make an existing one again. It stands for what users have.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from ocxlib.fossil import administration
from tests import settings  # noqa: F401 (it sets the variables that a stack needs)
from tests.support import block, wait_for
from tests.support.dashboard import Dashboard, fetch
from tests.support.repo import CAST, Repo, password
from tests.support.stack import OCX, Stack

HERE = Path(__file__).parent
RESOURCES = "runs patterns apps releases tasks comparisons threads posts tickets wiki-versions checkins"
NOTE, FINDING, SECRET = "Signed long ago", "A marmot whistles when it sees an eagle", "an old secret"
_PASSING = ("url", "review_url", "preview_url", "fossil_url")


def call(stack, token, path, **arguments):
    method, headers = "POST" if path.startswith("tools/") else "GET", {"Authorization": f"Bearer {token}"}
    response = fetch(f"{stack.url}/api/v1/{path}/", method, headers=headers, json=arguments or None)
    assert response.status_code == 200, response.text
    return response.json()


def records(stack, token):
    """Without the addresses, which have a port in them."""
    return {
        name: [
            {key: value for key, value in row.items() if key not in _PASSING}
            for row in call(stack, token, name)["results"]
        ]
        for name in RESOURCES.split()
    }


def fill(stack, repo):
    for login, capabilities in CAST.items():
        administration.set_user(repo.repository, login, capabilities, password(login))
    token = stack.ocx("token", "admin", "--days=3650", "--local", "--memory-write").stdout.strip()
    node = stack.ocx("node", "add", "builder", "--label=big").stdout.strip()
    stack.ocx("secret", "set", "KEY", stdin=SECRET)
    repo.pattern("secretive", command=["sh", "-c", 'echo "${#KEY}"'], secrets=["KEY"], checkout=False)
    repo.pattern("agent", command=["sh", "-c", "echo more >>README.md; ocx post Done."], user="agent-old")
    repo.ticket(title="A fault", status="Open", icomment="It breaks.")
    repo.wiki("task/mend", "Mend it.\n\n" + block("task", check="test"))
    for run in (repo.shell("echo failing; exit 3"), repo.ask("member", pattern="test"), repo.ask(pattern="secretive")):
        stack.ended(run)
    call(stack, token, "tools/brain_ingest", text=FINDING)
    comparison = repo.post(block("compare", task="mend", patterns=["agent"]))
    wait_for(lambda: call(stack, token, f"comparisons/{comparison}")["status"] == "ended", "the comparison")
    with Dashboard(stack) as admin:
        (release,) = call(stack, token, "releases")["results"]
        assert admin.switch("accept", "guestbook", release["id"])["kind"] == "served"
        assert NOTE in fetch(admin.url("guestbook") + "/", "POST", data={"note": NOTE}, follow_redirects=True).text
    stack.settle()
    assert stack.ocx("backup", "backup.zip").returncode == 0
    return {"token": token, "node": node, "records": records(stack, token)}


def main(name, program=OCX):
    with tempfile.TemporaryDirectory() as temporary, Stack(folder := Path(temporary), program=program) as stack:
        stack.start()
        with Repo(stack.data / "projects/starter.fossil", create=False) as stack.repo:
            (folder / "expected.json").write_text(json.dumps(fill(stack, stack.repo)))
        stack.stop()
        with tarfile.open(HERE / f"{name}.tar.xz", "x:xz") as archive:
            for each in ("data", "backup.zip", "expected.json"):
                archive.add(folder / each, each, filter=_anyones)


def _anyones(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    main(*sys.argv[1:])
