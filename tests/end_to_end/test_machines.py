"""A server on PostgreSQL and two nodes, each on a host of its own, with real partitions.

Node a goes through the example proxy, and has the shared Redis. Both need TLS.
Node b is installed from the server's wheel. It uses plain HTTP, has no Redis, and its clock is three days ahead.
"""

import json
import re
import secrets
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import psycopg
import pytest

from nodes.installer import WHEEL
from tests.support import services, wait_for
from tests.support.network import Network
from tests.support.repo import Repo
from tests.support.stack import UNTIL_RELEASED, Stack, is_alive, marker, sleepers

LEASE = 8  # a beat that a partition swallowed takes 5 s to give up, and the next must still be in time
PUBLIC = "https://ocx.example.org:8443"


class Machine(Stack):
    def up(self, *arguments, **env):
        self.process = self.spawn("node", "up", *arguments, **env)
        self.server.await_node(self.folder.name)

    def __exit__(self, *_):
        self.stop(signal.SIGUSR2)

    def records(self):
        return list(self.data.glob("nodes/*/runs/[!.]*"))

    def release(self):
        (workspace,) = self.workspaces()
        (workspace / "go").touch()


class Server(Stack):
    def query(self, sql, *values):
        with psycopg.connect(self.env["DATABASE_URL"]) as db:
            return db.execute(sql.replace("?", "%s"), values or None).fetchall()

    def await_node(self, name):
        lately = "SELECT 1 FROM nodes_presence WHERE name = ? AND seen > ? AND NOT draining"
        ((now,),) = self.query("SELECT now()")
        wait_for(lambda: self.query(lately, name, now), f"node {name}")


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machines")
    with ExitStack() as holds:
        network = holds.enter_context(Network(folder, "server ocx.example.org impostor.example.org", "a", "b"))
        here, address = network.on("server"), network.addresses["server"]
        authority = services.certificate(folder / "keys", "ocx.example.org")
        redis = ["redis-server", "--port", "0", "--tls-port", "6380", "--tls-auth-clients", "no", "--save", ""]
        redis += ["--tls-cert-file", authority, "--tls-key-file", folder / "keys/key.pem", "--requirepass", "a/secret"]
        holds.enter_context(services.running([*here, *redis], stdout=subprocess.DEVNULL))
        env = {"OCX_REDIS_URL": "rediss://:a%2Fsecret@ocx.example.org:6380", "SSL_CERT_FILE": authority}
        env |= {"DATABASE_URL": holds.enter_context(services.postgresql()), "OCX_PUBLIC_URL": PUBLIC}
        repo = holds.enter_context(Repo(folder / "demo.fossil"))
        repo.commit({"hello.txt": "Hello\n"})
        server = Server(folder, repo, prefix=here, OCX_LEASE_SECONDS=str(LEASE), OCX_LOG_LEVEL="info", **env)
        holds.enter_context(server).start(repo.path, "--bind", address, "--slots", "0")
        holds.enter_context(services.nginx(here, folder / "keys", {" 443": " 8443", ":8000": f":{server.port}"}))
        server.network, server.plain = network, f"http://{address}:{server.port}"

        machines = []
        for name in "ab":
            (folder / name).mkdir()
            machines.append(holds.enter_context(Machine(folder / name, prefix=network.on(name))))
            added = server.ocx("node", "add", name.upper(), "--label", f" Only-{name}")
            assert re.fullmatch(r"ocxnode_\S+\n", added.stdout), added.stderr
            machines[-1].server, machines[-1].token = server, added.stdout.strip()
        a, b = machines
        a.env["SSL_CERT_FILE"] = authority
        a.up(OCX_URL=PUBLIC, OCX_TOKEN=a.token)

        header, uv = f"Authorization: Bearer {b.token}", shutil.which("uv") or services.TOP / ".tools/uv/bin/uv"
        assert services.succeeds(
            *b.prefix, "curl", "-fo", b.folder / WHEEL, "-H", header, f"{server.plain}/node/v1/{WHEEL}"
        )
        assert services.succeeds(uv, "venv", "--python", sys.executable, b.folder / "venv")
        subprocess.run([uv, "pip", "install", "-q", "--python", b.folder / "venv", b.folder / WHEEL], check=True)
        b.program = str(b.folder / "venv/bin/ocx")
        b.prefix = [*b.prefix, "datefudge", "+3 days"]
        b.env["OCX_REDIS_URL"] = ""
        b.up("--allow-http", OCX_URL=server.plain, OCX_TOKEN=f" {b.token}\r\n")
        yield server, a, b


@pytest.fixture
def site(_site):
    yield _site
    print(*(each.output[-6000:] for each in _site), sep="\n----\n")


def answered_once(server, run, outcome, node):
    assert server.ended(run)["outcome"] == outcome
    assert [(each.fields["kind"], each.fields.get("node")) for each in server.repo.reports(run)] == [
        *(("started", node), ("ended", None))
    ]


def test_a_node_learns_the_rest_and_keeps_it_private(site):
    server, a, b = site
    assert [(each.data / f"nodes/{each.folder.name}/credentials.json").stat().st_mode & 0o777 for each in (a, b)] == [
        *(0o600, 0o600)
    ]
    assert server.part("redis") is None
    assert not (server.data / "ocx.sqlite3").exists()
    wait_for(
        lambda: (
            dict(server.query("SELECT name, hears_redis FROM nodes_presence")) == {"local": True, "a": True, "b": False}
        )
    )
    assert a.ocx("secret", "set", "KEY", stdin="only on a").returncode == 0
    server.repo.pattern("keyed", command=["sh", "-c", "echo ${#KEY}; cat hello*"], secrets=["KEY"], labels=["only-a"])
    run = server.repo.ask(pattern="keyed")
    assert server.printed(run) == "9\nHello\n"
    wait_for(lambda: all(f"run={run}: " in each.output for each in (server, a)), "the run's id in both logs")
    assert [each for each in (server, a, b) if "a/secret" in each.output or "a%2Fsecret" in each.output] == []


def test_the_shared_redis_wakes_a_node_and_its_certificate_is_checked(site):
    server, a, _ = site
    mark = marker()
    run = server.repo.shell(f"sleep {mark}", node="a")
    (program,) = wait_for(lambda: sleepers(mark))
    assert "nodes.worker.slot" not in [word for parent in program.parents() for word in parent.cmdline()]
    program.kill()
    server.ended(run)
    impostor = server.env["OCX_REDIS_URL"].replace("ocx.example", "impostor.example")
    assert "Hostname mismatch" in a.ocx("doctor", OCX_REDIS_URL=impostor).stdout


def test_plain_http_needs_the_flag(site):
    server, a, _ = site
    done = a.ocx("node", "up", OCX_URL=server.plain, OCX_TOKEN=a.token)
    assert done.returncode == 1
    assert "--allow-http" in done.stderr


def test_several_nodes_want_each_run(site):
    server, repo = site[0], site[0].repo
    runs = [repo.shell("echo waiting; sleep 900") for _ in range(4)]
    wait_for(lambda: all(map(repo.kinds, runs)), "all four slots")
    burst = [repo.shell("echo once") for _ in range(16)]
    for run in runs:
        repo.tell("stop", run)
    assert {server.printed(run) for run in burst} == {"once\n"}
    assert {tuple(repo.kinds(run)) for run in burst} == {("started", "ended")}
    assert Counter(repo.reports(run)[0].sender for run in runs) == {"node-a": 2, "node-b": 2}


def test_a_node_that_is_cut_off_before_started_does_not_launch(site):
    server, a, _ = site
    mark, repo = marker(), server.repo
    assert server.ocx("node", "pause", "b").returncode == 0
    pulls = a.stalled_pulls(repo, "a")
    repo.commit({"new": mark})
    run = repo.shell(f"sleep {mark}", checkout="trunk")
    wait_for(a.workspaces)
    with server.network.cut_off("a"):
        pulls.__exit__()
        wait_for(lambda: not server.claim_of(run), "the lease's end")
        assert sleepers(mark) == []
        assert repo.kinds(run) == []
        assert server.ocx("node", "resume", "B").returncode == 0
        (program,) = wait_for(lambda: sleepers(mark))
    wait_for(lambda: not a.records(), "a to let go")
    assert sleepers(mark) == [program]
    program.kill()
    answered_once(server, run, "failed", "b")


def test_the_server_is_down_while_runs_go_on(site):
    server, a, b = site
    runs = {name: server.repo.shell(UNTIL_RELEASED, node=name) for name in "ab"}
    for run in runs.values():
        server.await_output(run)
    overdue = f"SELECT 1 FROM runs_lease HAVING max(renewed) < now() - interval '{LEASE + 1} s'"
    with server.network.cut_off("server"), server.without("web"):
        a.release()
        wait_for(lambda: server.query(overdue), "longer than a lease")
    server.await_node("b")
    b.release()
    for name, run in runs.items():
        answered_once(server, run, "succeeded", name)


def test_a_node_returns_after_its_run_was_lost(site):
    server, a, _ = site
    mark, repo = marker(), server.repo
    run = repo.shell(
        f'{UNTIL_RELEASED}; printf \'```json\\n{{"ocx": 1, "kind": "run"}}\\n```\\n\'; sleep {mark}', node="a"
    )
    server.await_output(run)
    with server.network.cut_off("a"):
        a.release()
        assert server.ended(run)["outcome"] == "lost"
        (program,) = wait_for(lambda: sleepers(mark))
    (late,) = wait_for(lambda: [each for each in repo.said() if "is back" in each.text and each.artifact.root == run])
    assert is_alive(program) is False
    assert late.sender == "node-a"
    assert late.fields == {}
    assert "    released" in late.text
    assert repo.stored(re.search(r"/info/(\w+)", late.text)[1]).startswith(b"waiting\nreleased\n```json")
    answered_once(server, run, "lost", "a")


def test_a_node_pulls_first_and_its_clock_changes_nothing(site):
    server, _, b = site
    assert subprocess.check_output([*b.prefix, "date", "+%F"]) != subprocess.check_output(["date", "+%F"])
    text = secrets.token_hex()
    server.repo.commit({"fresh": text})
    run = server.repo.shell(f"cat fresh; {UNTIL_RELEASED}", checkout="trunk", node="b")
    server.await_output(run)
    wait_for(
        lambda: server.query(
            f"SELECT 1 FROM runs_run WHERE hash = ? AND started_at < now() - interval '{LEASE + 1} s'", run
        )
    )
    b.release()
    answered_once(server, run, "succeeded", "b")
    dates = [each.artifact.date for each in server.repo.said()]
    assert server.printed(run).startswith(text)
    assert (max(dates) - min(dates)).days == 0


def test_a_nodes_fossil_login_cannot_push_by_either_road(site):
    server, _, b = site
    header, clone = f"Authorization: Bearer {b.token}", next(b.data.glob("nodes/b/clones/[!.]*.fossil"))
    hello = subprocess.check_output([*b.prefix, "curl", "-sd{}", "-H", header, f"{server.plain}/node/v1/hello"])
    mine = json.loads(hello)["sources"][0]["password"]
    shutil.copy(clone, b.folder / "copy.fossil")
    env, before = b.env | {"FOSSIL_HOME": str(b.folder), "USER": "ocx"}, server.repo.repository.last_receipt()
    fossil = [*b.prefix, "fossil"]
    subprocess.run([*fossil, "wiki", "create", "x", "/etc/hosts", "-R", b.folder / "copy.fossil"], env=env, check=True)
    relay = server.plain.replace("//", "//admin:secret%20of%20admin@") + "/node/v1/fossil/demo/"
    direct = f"http://node-b:{mine}@{server.network.addresses['server']}:{server.fossil_port}/"
    for url, refusal in ((relay, "403"), (direct, "not authorized to write")):
        push = [*fossil, "push", url, "--once", "--httpauth", f"node:{b.token}", "-R", b.folder / "copy.fossil"]
        done = subprocess.run(push, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert refusal in done.stdout + done.stderr
    assert server.repo.repository.last_receipt() == before


def test_the_parts_outlive_a_loss_of_their_connections_to_postgresql(site):
    server = site[0]
    parts = [server.part(name) for name in ("web", "worker")]
    assert server.query(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'ocx' AND pid <> pg_backend_pid()"
    )
    server.settle()
    assert all(map(is_alive, parts))


@pytest.mark.parametrize("name", "ab")
def test_sigterm_drains_and_a_restart_needs_no_variable(site, name):
    server, machine = site[0], site[" ab".index(name)]
    run = server.repo.shell(UNTIL_RELEASED, node=name)
    server.await_output(run)
    machine.process.send_signal(signal.SIGTERM)
    wait_for(lambda: server.query("SELECT 1 FROM nodes_presence WHERE name = ? AND draining", name))
    later = server.repo.shell("true", node=name)
    machine.release()
    assert machine.process.wait(60) == 0
    answered_once(server, run, "succeeded", name)
    assert server.repo.kinds(later) == []
    machine.up()
    answered_once(server, later, "succeeded", name)


def test_removing_a_node_takes_effect_at_once(site):
    server, a, _ = site
    mark = marker()
    run = server.repo.shell(f"sleep {mark}", node="a")
    (program,) = wait_for(lambda: sleepers(mark))
    assert server.ocx("node", "remove", "a").returncode == 0
    assert "was removed" in server.repo.reports(run, "ended")[0].fields["note"]
    assert a.process.wait(60) == 1
    assert is_alive(program) is False
    assert "does not know this token" in a.output
    assert server.ocx("audit", DATABASE_URL=None).returncode == 0
