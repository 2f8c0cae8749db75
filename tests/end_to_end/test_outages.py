"""PostgreSQL, Redis or the data folder fails under a running server. It says so, and goes on by itself afterwards."""

import re
import subprocess
import sys
from contextlib import ExitStack

import psycopg
import pytest
import redis

from tests.support import as_read, free_port, services, wait_for
from tests.support.dashboard import Dashboard, fetch, visitor
from tests.support.network import Network
from tests.support.repo import Repo
from tests.support.stack import UNTIL_RELEASED, Stack

TWO_QUERIES = """
import django
django.setup()
from django.db import OperationalError, connection
connection.cursor().execute("SELECT 1")
input("Connected\\n")
try:
    connection.cursor().execute("SELECT 1")
except OperationalError:
    print("Given up")
"""


@pytest.fixture
def holds():
    with ExitStack() as holds:
        yield holds


def started(holds, folder, **env):
    return holds.enter_context(Stack(folder, holds.enter_context(Repo(folder / "demo.fossil")), **env)).start()


def start_waiting(stack):
    stack.log.write_text("")
    stack.process = stack.spawn(*stack.up_arguments())
    wait_for(lambda: "Waiting for it." in stack.output)


def assert_refused(stack, token, words):
    with visitor(base_url=stack.url, headers={"Authorization": f"Bearer {token}"}) as client:
        for answer in (client.post("/api/v1/tools/post/", json={"text": "Hello"}), client.get("/healthz")):
            assert (answer.status_code, words in answer.text) == (503, True), answer.text


def test_a_postgresql_that_turns_read_only_is_named_and_read(holds, tmp_path):
    stack = started(holds, tmp_path, DATABASE_URL=holds.enter_context(services.postgresql()))
    token = stack.ocx("token", "admin").stdout.strip()
    stack.await_output(running := stack.repo.shell(UNTIL_RELEASED))
    db = holds.enter_context(psycopg.connect(stack.env["DATABASE_URL"], autocommit=True))
    db.execute("ALTER DATABASE ocx SET default_transaction_read_only = on")
    db.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'ocx' AND pid <> pg_backend_pid()"
    )
    stack.release(running)
    posted = stack.repo.shell("true")

    assert_refused(stack, token, "database")
    assert fetch(f"{stack.url}/api/v1/", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    for command in (["doctor"], ["token", "admin"]):
        done = stack.ocx(*command)
        assert "read-only transaction" in done.stdout + done.stderr
        assert (done.returncode, "Traceback" in done.stderr) == (1, False)

    db.execute("ALTER DATABASE ocx RESET default_transaction_read_only")
    assert [stack.ended(run)["outcome"] for run in (running, posted)] == ["succeeded"] * 2
    stack.await_health()

    stack.stop()
    db.execute("ALTER DATABASE ocx SET default_transaction_read_only = on")
    start_waiting(stack)
    db.execute("ALTER DATABASE ocx RESET default_transaction_read_only")
    wait_for(lambda: "Ctrl-C" in stack.output)


def test_without_postgresql_git_is_told_why_and_a_start_waits_and_serves_the_apps(holds, tmp_path):
    folder = holds.enter_context(services.open_folder())
    with services.postgresql(folder=folder) as url:
        stack = started(holds, tmp_path, DATABASE_URL=url)
        stack.repo.app("site")
        with Dashboard(stack) as admin:
            admin.ship("site", {"index.html": "Served"})
            app = admin.url("site")
    asked = subprocess.run(["git", "ls-remote", f"{stack.url}/git/demo.git"], capture_output=True, text=True)
    assert "remote: The server's database does not answer" in asked.stderr
    stack.stop()
    start_waiting(stack)
    wait_for(lambda: fetch(app).text == "Served")
    with services.postgresql(folder=folder):
        wait_for(lambda: "Ctrl-C" in stack.output)
        stack.settle()
        stack.stop()


def test_a_query_to_a_postgresql_whose_host_has_vanished_is_given_up(holds, tmp_path):
    network = holds.enter_context(Network(tmp_path, "server", "postgres"))
    holds.enter_context(services.postgresql(network.on("postgres"), on_network=True))
    env = Stack(tmp_path, DATABASE_URL="postgresql://ocx:secret@postgres/ocx").env
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options["env"] = env | {"DJANGO_SETTINGS_MODULE": "ocxweb.settings"}
    client = holds.enter_context(
        services.running([*network.on("server"), sys.executable, "-c", TWO_QUERIES], **options)
    )
    assert client.stdout.readline() == "Connected\n"
    with network.cut_off("postgres"):
        assert client.communicate("\n", timeout=120)[0] == "Given up\n"


def test_a_full_redis_is_named_and_runs_go_on(holds, tmp_path):
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port := free_port(), "--save", ""]
    holds.enter_context(services.running(command, stdout=subprocess.DEVNULL))
    stack = started(holds, tmp_path, OCX_REDIS_URL=f"redis://127.0.0.1:{port}")
    shared = holds.enter_context(redis.Redis(port=port))
    shared.config_set("maxmemory", 1)
    assert "takes no writes" in stack.problems()["redis"]
    assert "maxmemory" in stack.ocx("doctor").stdout
    stack.settle()
    shared.config_set("maxmemory", 0)
    shared.execute_command("ACL SETUSER default resetkeys ~server* ~node.* ~_kombu* ~unacked*")  # which is no fault
    stack.await_health()


def test_a_repository_that_turns_read_only_is_named_and_its_writes_wait(holds, tmp_path):
    (folder := tmp_path / "repositories").mkdir()
    network, repo = holds.enter_context(Network(tmp_path, "server")), holds.enter_context(Repo(folder / "demo.fossil"))
    stack = holds.enter_context(Stack(tmp_path, repo, prefix=network.on("server"))).start()
    token = stack.ocx("token", "admin").stdout.strip()
    post = ["curl", "--noproxy", "*", "-s", "-w", " %{http_code}", "-H", f"Authorization: Bearer {token}"]
    post = [*stack.prefix, *post, "--json", '{"text": "Hello"}', f"{stack.url}/api/v1/tools/post/"]
    subprocess.run([*network.on("server", as_root=True), "mount", "--bind", "-o", "ro", folder, folder], check=True)
    assert re.search("cannot be written. OCX has kept this.* 503$", subprocess.check_output(post, text=True))
    assert stack.ocx("doctor").stdout.count("mounted read-only") == 1
    subprocess.run([*network.on("server", as_root=True), "umount", "--lazy", folder], check=True)
    assert [each.text for each in wait_for(repo.said)] == ["Hello"]


def test_a_data_folder_that_is_moved_away_is_missed_and_not_made_again(holds, tmp_path):
    stack = started(holds, tmp_path)
    token = stack.ocx("token", "admin").stdout.strip()
    stack.repo.app("site")
    admin = holds.enter_context(Dashboard(stack))
    admin.ship("site", {"index.html": "Served"})
    app = admin.url("site")
    stack.data.rename(away := tmp_path / "away")
    posted = stack.repo.shell("true")
    assert_refused(stack, token, "data folder is gone")
    assert "data folder is gone" in as_read(admin.http.get("/").text)
    wait_for(lambda: "is gone. Put it back" in stack.output)
    assert not stack.data.exists()
    away.rename(stack.data)
    assert stack.ended(posted)["outcome"] == "succeeded"
    stack.await_health()

    stack.data.rename(away)
    stack.data.mkdir()  # as a mount point would stay
    assert_refused(stack, token, "data folder is gone")
    assert fetch(app).text == "Served"
    assert (stack.stop(), stack.process.returncode) == ([], 0)


def test_a_database_that_ocx_cannot_use_is_refused_with_the_remedy(holds, tmp_path):
    url, repo = holds.enter_context(services.postgresql()), holds.enter_context(Repo(tmp_path / "demo.fossil"))
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("CREATE DATABASE ascii ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
        db.execute("CREATE USER guest PASSWORD 'secret'")
    for wrong, cause in {
        url.removesuffix("ocx") + "ascii": "encoding SQL_ASCII",
        url.replace("//ocx:", "//guest:"): "must own its database",
        url.replace(":secret@", ":sec/ret@"): "percent-encoded",
        url.replace(":secret@", ":sec@ret@"): "percent-encoded",
    }.items():
        done = Stack(tmp_path, DATABASE_URL=wrong).ocx("init", repo.path)
        assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr
