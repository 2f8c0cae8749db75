"""Backups, notifications and metrics, beside a Fossil that is a CGI under Apache."""

import base64
import email
import hmac
import json
import os
import sqlite3
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller
from prometheus_client.parser import text_string_to_metric_families

from ocxlib.fossil import program
from tests.support import free_port, programs, services, wait_for
from tests.support.dashboard import Dashboard, fetch, visitor
from tests.support.repo import Repo, password
from tests.support.stack import Stack

KEY = b"a key of some length"
LEDGER = """#!/usr/bin/python3
import os, sqlite3
db = sqlite3.connect("/data/ledger", timeout=30)
db.executescript("PRAGMA journal_mode=WAL; CREATE TABLE IF NOT EXISTS rows(padding)")
os.path.lexists("/data/link") or os.symlink("/etc/os-release", "/data/link")
with db:
    db.executemany("INSERT INTO rows VALUES (randomblob(9000))", [()] * 10)
print("Content-Type: text/plain\\n\\none", os.environ.get("KEY"), *db.execute("SELECT count(*) FROM rows").fetchone())
"""


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append((self.headers, body))
        self.server.answers.wait(60)
        self.send_response(self.server.statuses.pop() if self.server.statuses else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content)))
        return "250 OK"


def apache(folder, repository, port):
    (folder / "ext").mkdir()
    (folder / "repo").write_text(
        f"#!{services.program(program.executable())}\nrepository: {repository}\nextroot: {folder}/ext\n"
    )
    (folder / "repo").chmod(0o755)
    modules = ("mpm_prefork", "authz_core", "alias", "cgi", "env")
    lines = [f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so" for name in modules]
    lines += [f"Listen 127.0.0.1:{port}", "ServerName localhost", f"PidFile {folder}/pid", f"ErrorLog {folder}/errors"]
    lines += [f"ScriptAlias /code {folder}/repo", f"SetEnv FOSSIL_HOME {folder}", "User #65534", "Group #65534"]
    (folder / "conf").write_text("\n".join(lines) + "\n")
    return services.running(
        [services.program("apache2"), "-DFOREGROUND", "-f", folder / "conf"], start_new_session=True
    )


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    with ExitStack() as holds:
        served, port = holds.enter_context(services.open_folder()), free_port()
        repo = holds.enter_context(Repo(served / "demo.fossil"))
        for login in ("admin", "dev"):
            repo.sql("UPDATE user SET info = ? WHERE login = ?", f"The {login} <{login}@example.org>", login)
        for path in served.iterdir() if os.geteuid() == 0 else ():
            os.chown(path, 65534, 65534)
        holds.enter_context(apache(served, repo.path, port))
        hook = holds.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Receiver))
        hook.calls, hook.statuses, hook.answers = [], [], threading.Event()
        hook.answers.set()
        threading.Thread(target=hook.serve_forever, args=[0.05]).start()
        holds.callback(hook.shutdown)
        smtp = Controller(Mailbox(), "127.0.0.1", free_port())
        smtp.start()
        holds.callback(smtp.stop)
        env = {"OCX_EMAIL_URL": f"smtp://127.0.0.1:{smtp.port}", "OCX_EMAIL_FROM": "ocx@example.org"}
        env |= {"OCX_WEBHOOK_URL": f"http://127.0.0.1:{hook.server_port}/hook", "OCX_EXTROOT": str(served / "ext")}
        env["OCX_WEBHOOK_HOSTS"] = f"127.0.0.1:{hook.server_port}"
        env["OCX_WEBHOOK_SECRET"] = f"whsec_{base64.b64encode(KEY).decode()}"
        stack = holds.enter_context(Stack(tmp_path_factory.mktemp("stack"), repo, **env))
        stack.fossil_url, stack.hook, stack.mail = f"http://127.0.0.1:{port}/code", hook, smtp.handler
        yield stack.start(repo.path, "--fossil-url", stack.fossil_url)


def test_runs_and_apps_work_beside_a_fossil_that_is_a_cgi(stack, admin):
    repo, top = stack.repo, stack.fossil_url
    repo.app("inside", serve="cgi", command=["./app.cgi"], ext=True)
    admin.ship("inside", {"app.cgi": programs.CGI}, modes={"app.cgi": "x"})
    repo.pattern("list", command=["ls"])
    with visitor(headers={"Referer": f"{top}/forumnew", "User-Agent": "Mozilla/5.0 Firefox/130.0"}) as dev:
        dev.post(f"{top}/login", data={"u": "dev", "p": password("dev")})
        text = '```json\r\n{"ocx": 1, "kind": "run", "pattern": "list"}\r\n```'
        form = {"title": "By CGI", "content": text, "mimetype": "text/x-markdown", "submit": "Submit"}
        assert dev.post(f"{top}/forume1", data=form).status_code == 302
        (run,) = [each.hash for each in repo.said() if getattr(each.artifact, "title", "") == "By CGI"]
        assert stack.printed(run) == "app.cgi\n"
        assert "succeeded" in dev.get(f"{top}/forumpost/{run}").text
        wait_for(lambda: "PATH_INFO" in dev.get(f"{top}/ext/inside/a").text)
        seen = programs.variables(dev.post(f"{top}/ext/inside/a?b=c", content="sent", headers={"Content-Type": "a/b"}))
        assert seen["FOSSIL_USER"] == "dev"
        assert seen["SCRIPT_NAME"] == "/code/ext/inside"
        assert seen["BODY"] == "sent"
        assert dev.get(f"{top}/ext/ocx/status?json=on").json()["patterns"] == ["list"]
    assert stack.part("fossil") is None


def events(stack, kind, name):
    return [(headers, body) for headers, body in stack.hook.calls if (kind, name) == about(body)]


def about(body):
    return json.loads(body)["type"], json.loads(body)["data"]["id"]


def test_the_end_of_a_run_is_mailed_and_its_signed_call_is_retried(stack):
    wait_for(lambda: not stack.query("SELECT 1 FROM care_notice WHERE due IS NOT NULL"))
    stack.hook.statuses.append(500)
    stack.repo.pattern("ünï code", command=["false"], checkout=False)
    run = stack.repo.ask(pattern="ünï code")
    first, (headers, body) = wait_for(lambda: len(calls := events(stack, "run.ended", run)) == 2 and calls)
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(hmac.digest(KEY, signed, 'sha256')).decode()}"
    assert first[0]["webhook-id"] == headers["webhook-id"]
    assert json.loads(body)["data"]["outcome"] == "failed"
    ((to, mail),) = [each for each in stack.mail if run.encode() in each[1].get_payload(decode=True)]
    subject = str(email.header.make_header(email.header.decode_header(mail["Subject"])))
    assert to == ["dev@example.org"]
    assert subject == "[demo] ünï code: failed"


def test_a_silent_webhook_holds_up_neither_the_sweep_nor_the_mail(stack):
    def last_sweep():
        return stack.query("SELECT at FROM mirror_pulse WHERE part = 'worker'")

    def mails_about(run):
        return [mail for _, mail in stack.mail if run.encode() in mail.get_payload(decode=True)]

    stack.repo.pattern("quick", command=["false"], checkout=False)
    stack.hook.answers.clear()
    try:
        run = stack.repo.ask(pattern="quick")
        wait_for(lambda: events(stack, "run.ended", run), "the webhook's call")
        before = last_sweep()
        wait_for(lambda: last_sweep() != before, "another sweep")
        wait_for(lambda: mails_about(run), "the mail")
        call = stack.query("SELECT tries, fault FROM care_notice WHERE channel = 'webhook' AND event LIKE ?", f"%{run}")
        assert call == [(1, "It was interrupted.")]  # as it is booked while the first try lasts
    finally:
        stack.hook.answers.set()


def test_the_sweep_and_the_tasks_that_it_begins_go_on_without_redis(stack):
    stack.repo.pattern("quick", command=["false"], checkout=False)
    with stack.without("redis"):
        run = stack.repo.ask(pattern="quick")
        wait_for(lambda: events(stack, "run.ended", run), "the webhook's call")
        assert list(stack.problems()) == ["redis"]
    stack.await_health()
    assert len(events(stack, "run.ended", run)) == 1


def test_an_app_whose_worker_keeps_ending_is_told_of(stack, admin):
    command = ["sh", "-c", r"printf 'Content-Type: text/plain\n\nWell'"]
    stack.repo.app("ailing", serve="cgi", command=command, workers={"mailer": ["false"]})
    admin.ship("ailing", {"a": "b"})
    told = wait_for(lambda: [to for to, mail in stack.mail if mail["Subject"] == "[demo] ailing is not healthy"])
    assert told == [["admin@example.org"]]
    stack.repo.wiki("app/ailing", "")


def test_a_release_is_told_of_once_when_its_checks_have_passed(stack, admin):
    releases = {}
    for name in ("false", "true"):
        stack.repo.pattern(name, command=[name])
        stack.repo.app(name, checks=[name])
        releases[name] = admin.stage(name, {"index.html": name})
    wait_for(lambda: events(stack, "release.waiting", releases["true"]))
    waiting = wait_for(
        lambda: [(to, " ".join(mail["Subject"].split())) for to, mail in stack.mail if "] true: a" in mail["Subject"]]
    )
    named = f'trunk, "A change", by dev ({releases["true"][:10]})'
    assert waiting == [(["admin@example.org"], f"[demo] true: a release waits for you: {named}")]
    stack.settle()
    assert stack.query("SELECT count(*) FROM care_notice WHERE event LIKE ?", f"%{releases['false']}") == [(0,)]
    with closing(sqlite3.connect(stack.data / "ocx.sqlite3", timeout=30)) as db, db:
        db.execute("DELETE FROM care_notice WHERE event LIKE ?", [f"%{releases['true']}"])
    assert stack.ocx("rebuild").returncode == 0
    assert stack.query("SELECT 1 FROM care_notice WHERE event LIKE ?", f"%{releases['true']}") == []


def test_metrics_follow_the_runs_and_the_syncs_lag(stack):
    headers = {"Authorization": f"Bearer {stack.ocx('token', 'admin', '--read-only').stdout.strip()}"}

    def metrics():
        families = text_string_to_metric_families(fetch(f"{stack.url}/metrics", headers=headers).text)
        return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}

    stack.settle()
    before = wait_for(lambda: (now := metrics())["ocx_runs_running", "demo"] == 0 and now)
    with stack.stalled_writes():
        waiting = stack.repo.shell("true", node="absent")
        wait_for(lambda: metrics()["ocx_sync_lag_seconds", "demo"] > 0)
    stack.settle()
    succeeded = ("ocx_runs_ended_total", "succeeded", "demo")
    after = wait_for(lambda: (now := metrics())[succeeded] == before[succeeded] + 1 and now)
    assert after["ocx_run_wait_seconds_count", "demo"] == before["ocx_run_wait_seconds_count", "demo"] + 1
    assert after["ocx_runs_queued", "demo"] == 1
    assert after["ocx_node_ready", "local"] == 1
    stack.repo.tell("stop", waiting)


def test_a_backup_under_load_restores_and_serves_the_same_release(stack, admin, tmp_path):
    repo, file = stack.repo, tmp_path / "backup.zip"
    repo.app("ledger", serve="cgi", command=["./app"], secrets=["KEY"])
    repo.pattern("deploy", command=["sh", "-c", '[ "$TOKEN" = typed-here ]'], secrets=["TOKEN"], checkout=False)
    stack.settle()
    admin.post(
        "/projects/demo/pattern-secret/", pattern="deploy", name="TOKEN", value="\ufefftyped-here", nodes="local"
    )
    admin.post(admin.path("ledger", "secret/"), name="KEY", value="\ufeffkept\r\n")
    release = admin.ship("ledger", {"app": LEDGER}, modes={"app": "x"})
    admin.stage("ledger", {"app": LEDGER.replace("none", "ntwo")}, modes={"app": "x"})
    token, node = stack.ocx("token", "dev").stdout.strip(), stack.ocx("node", "add", "far").stdout.strip()
    admin.post("/settings/notifications/", topics="stopped")
    admin.post("/projects/demo/webhooks/", url=f"http://127.0.0.1:{stack.hook.server_port}/own", topics="lost")
    with ThreadPoolExecutor() as threads:
        backup = threads.submit(stack.ocx, "backup", file)
        while not backup.done():
            repo.shell("true")
            assert fetch(admin.url("ledger")).status_code == 200
    assert backup.result().returncode == 0
    assert backup.result().stderr == ""
    assert file.stat().st_mode & 0o777 == 0o600
    assert "is there already" in stack.ocx("backup", file).stderr
    assert "is not empty" in stack.ocx("restore", file).stderr

    with Stack(tmp_path) as restored:
        with zipfile.ZipFile(file) as archive:
            middle = archive.getinfo("projects/demo.fossil").header_offset + 500
        (tmp_path / "damaged").write_bytes(file.read_bytes()[:middle] + b"oops" + file.read_bytes()[middle + 4 :])
        assert "is damaged" in restored.ocx("restore", "damaged").stderr
        assert list(restored.data.iterdir()) == []
        restored.ocx("doctor")
        done = restored.ocx("restore", file)
        assert done.returncode == 0, done.stderr
        assert "serve the restored copy itself" in done.stdout, done.stderr
        assert b"/own" in (restored.data / "webhooks/demo.json").read_bytes()
        assert restored.query("SELECT login, topics ->> 'stopped' FROM care_preference") == [("admin", 1)]
        data = restored.data / "apps/demo/ledger/data"
        with closing(sqlite3.connect(f"file:{data}/ledger?immutable=1", uri=True)) as db:
            assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
            (rows,) = db.execute("SELECT count(*) FROM rows").fetchone()
        assert rows > 0
        assert rows % 10 == 0
        assert (data / "link").is_symlink()
        with (
            Repo(restored.data / "projects/demo.fossil", create=False) as restored.repo,
            Dashboard(restored.start()) as again,
        ):
            assert again.current("ledger") == release
            assert fetch(again.url("ledger")).text.split()[:2] == ["one", "kept"]
            assert restored.ocx("audit", OCX_URL=restored.url, OCX_TOKEN=token).returncode == 0
            hello = fetch(f"{restored.url}/node/v1/hello", "POST", json={}, headers={"Authorization": f"Bearer {node}"})
            assert hello.json()["name"] == "far"
            assert restored.ended(restored.repo.ask(pattern="deploy"))["outcome"] == "succeeded"
