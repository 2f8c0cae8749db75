"""`ocx up` and the other commands, as an operator meets them."""

import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from ocxlib.fossil import program, users
from tests.support import contents_of, free_port, wait_for
from tests.support.dashboard import fetch
from tests.support.repo import Repo
from tests.support.stack import Stack

TOP = Path(__file__).parents[2]


def get(url, **options):
    return httpx.get(url, trust_env=False, **options)


def error_of(done):
    assert done.returncode != 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr


@pytest.fixture
def installed(tmp_path):
    """The `ocx` of a wheel, built from the source archive and installed with no development package."""

    def uv(*arguments):
        subprocess.run([shutil.which("uv") or TOP / ".tools/uv/bin/uv", "--quiet", *arguments], cwd=TOP, check=True)

    uv("build", "--out-dir", tmp_path / "dist")
    uv("export", "--locked", "--no-dev", "--no-emit-project", "--no-hashes", "--output-file", tmp_path / "pins.txt")
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    (wheel,) = tmp_path.glob("dist/*.whl")
    uv("pip", "install", "--python", tmp_path / "venv", "--constraint", tmp_path / "pins.txt", wheel)
    return str(tmp_path / "venv/bin/ocx")


def test_a_first_start_from_a_wheel(installed, tmp_path):
    with Stack(tmp_path, program=installed) as stack:
        output = stack.start().output
        assert "Ran 4 tests" in output, output
        assert "succeeded" in output, output
        assert "ERROR" not in output, output
        assert f"{stack.url}/" in output
        assert f"{stack.fossil_url}/" in output
        password = re.search(r"Password +(\S+)", output)[1]
        assert stack.data.stat().st_mode & 0o777 == 0o700
        files = contents_of(*stack.data.rglob("*"))
        assert [path for path in files if password.encode() in files[path]] == []
        with Repo(stack.data / "projects/starter.fossil", create=False) as repo:
            kinds = [each.fields.get("kind") for each in repo.said()]
            assert kinds[:6] == ["run", "started", "ended", None, "stage", "staged"]
            staged = repo.said()[5]
            assert staged.fields["checks"] == [repo.said()[0].hash]  # it has passed already
            assert stack.ocx("accept", "guestbook", staged.hash).returncode == 0
            guestbook = f"http://guestbook--starter.localhost:{stack.port}"
            assert "<li>Hello</li>" in fetch(guestbook, "POST", data={"note": "Hello"}, follow_redirects=True).text
            assert users.password_matches(repo.repository, users.find(repo.repository, "admin"), password)
            assert [users.find(repo.repository, name).capabilities for name in ("nobody", "anonymous")] == ["", ""]
        for asset in re.findall(r'"(/static/[^"]+)"', get(f"{stack.url}/sign-in/").text):
            assert get(stack.url + asset).status_code == 200
        assert "URLconf" not in get(f"{stack.url}/nowhere").text

        token = stack.ocx("token", "Admin").stdout
        whose = get(f"{stack.url}/api/v1/", headers={"Authorization": f"Bearer {token.strip()}"}).json()
        assert token.count("\n") == 1
        assert whose["projects"][0]["role"] == "admin"
        assert "No person signs in" in error_of(stack.ocx("token", "node-local"))
        doctor = stack.ocx("doctor")
        assert doctor.returncode == 0
        assert "would carry out a run" in doctor.stdout
        assert stack.ocx("audit").returncode == 0
        assert "already running" in error_of(stack.ocx("up", "--port", free_port(), "--fossil-port", free_port()))

        assert stack.stop() == []
        assert "Password" not in stack.start("--slots", "3").output
        assert stack.query("SELECT count(*) FROM runs_run") == [(1,)]
        assert "<li>Hello</li>" in fetch(guestbook).text
        assert stack.query("SELECT settings FROM nodes_node") == [('{"slots": 3}',)]


def test_several_projects(each_fossil, repo, tmp_path):
    with Repo(tmp_path / "My Other.fossil") as other, Stack(tmp_path, repo) as stack:
        other.grant("nobody", "o")
        stack.start(repo.path, other.path)
        assert "Attached my-other: turned on WAL" in stack.output
        assert "Warning, my-other: Anyone" in stack.output
        for stack.repo, name in ((repo, "demo"), (other, "my-other")):
            stack.repo.commit({"name": name})
            assert stack.printed(stack.repo.shell("cat name; echo $OCX_PROJECT", checkout="trunk")) == f"{name * 2}\n"
            assert get(f"{stack.fossil_url}/{name}/login").status_code == 200


def test_a_copy_of_the_data_folder_has_the_repositories_inside_to_itself(repo, tmp_path):
    (inside := tmp_path / "data/projects").mkdir(parents=True)
    with Repo(inside / "own.fossil") as own, Stack(tmp_path, own) as original:
        original.start(own.path, repo.path).stop()
        shutil.copytree(original.data, tmp_path / "copy/data", symlinks=True)
        with Stack(tmp_path / "copy") as copy, Repo(tmp_path / "copy/data/projects/own.fossil", create=False) as its:
            copy.start().repo = its
            assert copy.printed(its.shell("echo copy")) == "copy\n"
            assert f"demo: OCX can read and write {repo.path}." in copy.ocx("doctor").stdout
        assert own.said() == []


def test_a_start_reads_pages_as_this_version_does(repo, tmp_path):
    with Stack(tmp_path, repo) as stack:
        repo.pattern("once-broken", command=["echo", "whole"], checkout=False)
        repo.pattern("once-whole", command=["true"], colour="red")
        stack.start().stop()
        with closing(sqlite3.connect(stack.data / "ocx.sqlite3")) as db, db:
            as_stored = "UPDATE patterns_pattern SET settings = ?, fault = ? WHERE name = ?"
            assert db.execute(as_stored, (None, "it has an unknown key", "once-broken")).rowcount
            assert db.execute(as_stored, ('{"command": ["true"], "colour": "red"}', "", "once-whole")).rowcount
        taken, refused = repo.ask(pattern="once-broken"), repo.ask(pattern="once-whole")
        stack.start()
        assert stack.printed(taken) == "whole\n"
        assert 'unknown key "colour"' in stack.ended(refused)["note"]


def test_a_repository_that_is_already_served(repo, tmp_path):
    port = free_port()
    command = [program.executable(), "server", repo.path, "--localhost", "--nojail", "--port", str(port)]
    with subprocess.Popen(command, env=program.environment(tmp_path)) as theirs, Stack(tmp_path, repo) as stack:
        try:
            stack.start(repo.path, "--fossil-url", f"http://127.0.0.1:{port}/")
            repo.commit({"a": "served elsewhere"})
            assert stack.printed(repo.shell("cat a", checkout="trunk")) == "served elsewhere"
            assert f"Fossil     http://127.0.0.1:{port}/" in stack.output
            assert stack.part("fossil") is None
        finally:
            theirs.terminate()
        wait_for(lambda: "fossil" in stack.problems())
        repo.commit({"a": "out of reach"})
        run = repo.shell("cat a", checkout="trunk")
        ((cause,),) = wait_for(lambda: stack.query("SELECT cause FROM runs_fetchfailure"), "a failed pull")
        assert "`fossil pull`" in cause
        with subprocess.Popen(command, env=program.environment(tmp_path)) as theirs:
            try:
                assert stack.printed(run) == "out of reach"
            finally:
                theirs.terminate()


def test_bad_starts_say_why_and_attach_nothing(repo, tmp_path):
    stack = Stack(tmp_path)
    for port, option in ((stack.port, "--port"), (stack.fossil_port, "--fossil-port")):
        with socket.create_server(("127.0.0.1", port)):
            assert f"{port} is already in use. Choose another with {option}" in error_of(
                stack.ocx(*stack.up_arguments())
            )
    (tmp_path / "notes.txt").write_text("Not a repository. " * 100)
    assert "as a Fossil repository" in error_of(stack.ocx(*stack.up_arguments("notes.txt")))
    assert "does not exist" in error_of(stack.ocx("up", "absent.fossil"))
    assert "--fossil-url must begin with http" in error_of(
        stack.ocx("up", repo.path, "--fossil-url", "example.org/repo")
    )
    assert "OCX_LEASE_SECONDS" in error_of(stack.ocx(*stack.up_arguments(repo.path), OCX_LEASE_SECONDS="soon"))
    assert "no project yet" in error_of(stack.ocx("token", "admin"))


def test_doctor_looks_for_an_engine_only_once_a_page_names_an_image(tmp_path, repo):
    stack = Stack(tmp_path, OCX_ENGINE="none")
    assert stack.ocx("init", repo.path).returncode == 0
    assert "no engine was tried" in stack.ocx("doctor").stdout
    repo.pattern("boxed", command=["true"], image="localhost/any:1")
    assert stack.ocx("init").returncode == 0
    assert "Images cannot run here." in stack.ocx("doctor").stdout


def test_doctor_names_what_is_missing(tmp_path):
    stack = Stack(tmp_path)
    assert stack.ocx("doctor").returncode == 0
    done = stack.ocx("doctor", PATH=str(tmp_path), OCX_FOSSIL="")
    assert done.returncode == 1
    assert all(f"install the package {name}" in done.stdout for name in ("fossil", "redis-server", "bubblewrap"))
