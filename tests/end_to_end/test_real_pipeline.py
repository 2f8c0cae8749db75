"""A real package's tests on two Pythons with PostgreSQL, and a Node build. The toolchains are conda-forge's own."""

import json
import tarfile

from tests.support import wait_for
from tests.support.mirror import Mirror

REQUIREMENTS = ["pytest==8.3.5", "freezegun==1.5.1", "pg8000==1.31.2"]
WITH_DATABASE = """
import os, sys
import pg8000.native
from itsdangerous import URLSafeSerializer

def test_a_token_survives_the_database():
    assert sys.version.startswith(os.environ["MATRIX_PYTHON"] + ".")
    signer, database = URLSafeSerializer("key"), pg8000.native.Connection("postgres")
    [[token]] = database.run("SELECT CAST(:token AS text)", token=signer.dumps([1]))
    database.close()
    assert signer.loads(token) == [1]
"""
FILE = """
jobs:
  test:
    matrix: {python: ["3.11", "3.13"]}
    packages: ["python={python}", postgresql]
    cache: {paths: [.venv], key: [requirements.txt]}
    env: {PYTHONPATH: src}
    services:
      db:
        run: initdb -A trust -U postgres /tmp/db && postgres -D /tmp/db -k /tmp
        ready: pg_isready -h localhost -U postgres
    steps: [pip install -r requirements.txt, pytest --junitxml=report.xml]
    reports: [report.xml]
  build:
    needs: [test]
    packages: [nodejs=22]
    steps:
      - npm install
      - until node -e 'fetch(process.env.npm_config_registry + "go").then(r => process.exit(+!r.ok))'; do :; done
      - npm run build
    artifacts: [dist]
  show: {needs: [build], steps: [cat dist/index.html]}
"""


def project(mirror):
    mirror.pip_download(*REQUIREMENTS)
    mirror.pip_download("--no-deps", "--no-binary=itsdangerous", "itsdangerous==2.2.0")
    mirror.npm_pack("marked@15.0.12")
    with tarfile.open(mirror.folder / "itsdangerous-2.2.0.tar.gz") as tar:
        files = {each.name.partition("/")[2]: tar.extractfile(each).read() for each in tar if each.isreg()}
    build = "mkdir dist && marked -i page.md -o dist/index.html"
    return files | {
        "ci.yml": FILE,
        "requirements.txt": "\n".join(REQUIREMENTS),
        "tests/test_database.py": WITH_DATABASE,
        "package.json": json.dumps({"dependencies": {"marked": "15.0.12"}, "scripts": {"build": build}}),
        "page.md": "# Built",
    }


def test_it_ends_once_although_its_node_is_killed_and_the_rest_can_run_again(stack, tmp_path):
    def ended(run):
        wait_for(lambda: stack.repo.reports(run, "ended"), "the pipeline's end", 600)
        return stack.ended(run)

    def jobs(run):
        return dict(stack.query("SELECT job, hash FROM runs_run WHERE cause = ?", run))

    with Mirror(tmp_path) as mirror:
        stack.repo.pattern("ci", pipeline="ci.yml", env=mirror.env, limits={"network": [mirror.host]})
        stack.repo.commit(project(mirror))
        first = stack.repo.ask(pattern="ci")
        wait_for(lambda: "/go" in mirror.asked or stack.repo.reports(first, "ended"), "the build", 900)
        assert "/go" in mirror.asked, stack.printed(first)
        stack.kill("node")
        assert ended(first)["note"] == "Jobs: 1 lost, 2 succeeded, 1 skipped. See build."
        for version in ("3.11", "3.13"):
            job = jobs(first)[f"test ({version})"]
            assert stack.ended(job)["tests"] == {"passed": 298, "failed": 0, "skipped": 0}
            assert f"Python {version}." in stack.printed(job)
        (mirror.folder / "go").touch()
        second = json.loads(stack.ocx("retry", first, "--json").stdout)["id"]
        assert ended(second)["note"] == "Jobs: 4 succeeded.", stack.printed(second)
    assert set(jobs(second)) == {"build", "show"}
    assert "<h1>Built</h1>" in stack.printed(jobs(second)["show"])
    assert stack.repo.kinds(first) == ["started", "ended"]
    assert stack.ocx("audit").returncode == 0
