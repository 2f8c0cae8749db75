"""OCX imports its own source, and upgrades itself and a second node. Each test continues where the last one ended."""

import re
import shutil
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from core.accounts import tokens
from ocxlib.fossil import administration
from tests.gitbridge.support import Git
from tests.support import block, wait_for
from tests.support.dashboard import Dashboard, fetch, sign_in, visits
from tests.support.repo import Repo, password
from tests.support.stack import UNTIL_RELEASED, Stack

TOP = Path(__file__).parents[2]
SLOGAN = "Now with mottoes"
SECONDS = 300

# The new version cannot be read by the old one: a column that the old one fills has another name.
MIGRATION = """from django.db import migrations, models


def check(apps, editor):
    if apps.get_model("mirror", "WikiVersion").objects.using(editor.connection.alias).filter(name="Trap").exists():
        raise ValueError("The page Trap does not fit.")


class Migration(migrations.Migration):
    dependencies = [("mirror", "{last}")]
    operations = [
        migrations.RunPython(check),
        migrations.AlterField("artifact", "claimed_user", models.TextField(db_column="named_user")),
    ]
"""
# So that one build can stand for a version that works and for one that does not.
TRIP = """
from ocxlib import paths

if (paths.data() / "trip").exists():
    raise SystemExit("This version does not start here.")
"""


def changes():
    def edited(path, old, new):
        text = (TOP / path).read_text()
        assert old in text
        return {path: text.replace(old, new, 1)}

    last = max(path.stem for path in TOP.glob("core/mirror/migrations/0*.py"))
    return (
        {"core/mirror/migrations/9999_named_user.py": MIGRATION.format(last=last)}
        | edited(
            "core/mirror/models.py",
            "claimed_user = models.TextField(",
            'claimed_user = models.TextField(db_column="named_user"',
        )
        | edited("templates/base.html", "{% block main %}", f"<p>{SLOGAN}</p>{{% block main %}}")
        | {path: (TOP / path).read_text() + TRIP for path in ("core/mirror/worker.py", "nodes/worker/heartbeat.py")}
    )


class World:
    def __init__(self, folder, holds):
        self.home = holds.enter_context(Repo(folder / "demo.fossil"))
        self.stack = holds.enter_context(Stack(folder, self.home)).start()
        self._import(folder / "source")
        self.repo = self.stack.repo = holds.enter_context(
            Repo(self.stack.data / "projects/source.fossil", create=False)
        )
        administration.set_user(self.repo.repository, "dev", "a", password("dev"))  # an admin here, and not at home
        self.admin, self.dev = (holds.enter_context(Dashboard(self.stack, login)) for login in ("admin", "dev"))
        self.token = self.stack.ocx("token", "admin").stdout.strip()
        (folder / "second").mkdir()
        self.second = holds.enter_context(Stack(folder / "second"))
        token = self.stack.ocx("node", "add", "second").stdout.strip()
        self.second.process = self.second.spawn("node", "up", "--follow", OCX_URL=self.stack.url, OCX_TOKEN=token)

    def _import(self, source):
        listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.run(listed, cwd=TOP, capture_output=True, text=True, check=True).stdout.split("\0"):
            if (TOP / name).is_file():
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(TOP / name, source / name)
        git = Git(source)
        git("init", "-b", "trunk")
        git("add", ".")
        git("commit", "-m", "OCX as it is")
        git.commit(changes())
        imported = self.stack.ocx("project", "import", source)
        assert imported.returncode == 0, imported.stderr

    def api(self, path, token=None):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return fetch(f"{self.stack.url}/api/v1/{path}?project=source", headers=headers)

    def nodes(self):
        return {each["name"]: (each["status"], each["version"]) for each in self.api("nodes/").json()["results"]}

    def await_nodes(self, **releases):
        """Fails if two are ever draining at once."""

        def have_followed():
            nodes = self.nodes()
            assert [status for status, _ in nodes.values()].count("draining") < 2
            return all(
                nodes[name][0] == "ready" and nodes[name][1].partition(", release ")[2] == release[:10]
                for name, release in releases.items()
            )

        wait_for(have_followed, f"the nodes {releases}", SECONDS)

    def answer(self, request):
        (answer,) = wait_for(lambda: self.repo.answers(request), f"the answer to {request}", SECONDS)
        wait_for(lambda: not self.stack.problems().keys() - {"node"}, "health")
        return answer

    def is_new(self):
        return SLOGAN in self.admin.http.get("/").text

    def waiting_run(self, node):
        run = self.repo.shell(UNTIL_RELEASED, node=node)
        self.stack.await_output(run)
        return run

    def release_runs(self):
        for workspace in self.stack.workspaces() + self.second.workspaces():
            if not workspace.parent.name.startswith("app-"):
                (workspace / "go").touch()

    def history(self):
        return {name: self.api(f"{name}/").json()["results"] for name in ("runs", "releases", "apps")}

    def audit(self):
        return [self.stack.ocx("audit", "--project", name).returncode for name in ("demo", "source")]


@pytest.fixture(scope="module")
def _world(tmp_path_factory):
    with ExitStack() as holds:
        yield World(tmp_path_factory.mktemp("own"), holds)


@pytest.fixture
def world(_world):
    yield _world
    print(_world.stack.output, _world.second.output)


def test_a_changed_version_is_staged_and_read_in_its_preview(world, page):
    repo, stack = world.repo, world.stack
    repo.app("self", serve="ocx")
    answer = world.answer(repo.stage("self", checkout="trunk"))
    assert answer.fields["kind"] == "staged", answer.text
    world.release = answer.hash
    (installed,) = stack.data.glob(f"versions/{answer.fields['archive']}/lib/*/site-packages")
    locked = re.search(r'name = "django"\nversion = "(.*)"', (TOP / "uv.lock").read_text())[1]
    assert (installed / f"django-{locked}.dist-info").is_dir()
    assert not (installed / "pytest").exists()

    sign_in(page, stack, "admin")
    page.goto(stack.url + world.admin.path("self"))
    frame = page.frame_locator("iframe")
    expect(frame.get_by_text(SLOGAN)).to_be_visible(timeout=SECONDS * 1000)
    expect(frame.locator("#preview-banner")).to_contain_text("This is a preview")
    expect(page.get_by_text("Accepting replaces the installed version")).to_be_visible()
    assert not world.is_new()

    url = world.admin.preview_url("self", world.release)
    preview = world.admin.http
    for path in ("/projects/source/runs/", "/projects/source/apps/self/", "/projects/demo/nodes/", "/admin/"):
        shown = preview.get(url + path, follow_redirects=True)
        assert shown.status_code == 200, path
        assert "This is a preview" in shown.text, path
    assert "read-only" in preview.post(f"{url}/projects/source/runs/new/").text
    assert world.dev.http.get(url, follow_redirects=True).status_code == 403
    assert "/sign-in/" in str(fetch(url, follow_redirects=True, headers={"X-OCX-Visitor": "admin"}).url)

    (copy,) = stack.scratch.glob("*/app-*/data")
    held = b"".join(path.read_bytes() for path in copy.rglob("*") if path.is_file())
    with closing(sqlite3.connect(world.home.path)) as db:
        hidden = [secret for (secret,) in db.execute("SELECT pw FROM user WHERE length(pw) = 40")]
    hidden += [world.admin.http.cookies["ocx_session"], (stack.data / "secret-key").read_text()]
    hidden += [tokens.digest(world.token)]
    assert b"named_user" in held
    assert [each for each in hidden if each.encode() in held] == []


def test_a_version_that_cannot_start_is_undone_without_help(world):
    assert world.dev.post(world.dev.path("self", "accept/"), release=world.release).status_code == 403
    run = world.waiting_run("local")
    (world.stack.data / "trip").touch()
    declined = world.stack.ocx("accept", "self", world.release, "--project", "source")
    (world.stack.data / "trip").unlink()
    assert declined.returncode == 1
    assert "returned to the installed version. The service worker" in declined.stderr
    assert "does not start" in [each for each in world.repo.said() if each.fields.get("kind") == "declined"][-1].text
    world.release_runs()
    assert world.stack.ended(run)["outcome"] == "succeeded"
    assert not world.is_new()
    world.await_nodes(local="", second="")


def test_it_is_accepted_while_runs_continue_and_the_nodes_follow(world, page):
    world.doomed = world.stack.ocx("token", "dev").stdout.strip()
    runs = [world.waiting_run(node) for node in ("local", "second")]
    sign_in(page, world.stack, "admin")
    page.goto(world.stack.url + world.admin.path("self"))
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("#served")).to_contain_text(world.release[:10], timeout=SECONDS * 1000)
    assert world.is_new()
    wait_for(lambda: sorted(status for status, _ in world.nodes().values()) == ["draining", "ready"], "a drain")
    assert [world.repo.kinds(run) for run in runs] == [["started"], ["started"]]

    world.release_runs()
    assert [world.stack.printed(run) for run in runs] == ["waiting\nreleased\n"] * 2
    world.await_nodes(local=world.release, second=world.release)
    assert f"release {world.release[:10]}" in world.admin.http.get("/projects/source/nodes/").text
    (child,) = psutil.Process(world.second.process.pid).children()
    assert child.cmdline()[0].startswith(str(world.second.data / "versions"))
    assert world.stack.ended(world.repo.shell("true", node="second"))["outcome"] == "succeeded"


def test_the_terminal_rolls_both_back_and_nothing_is_lost(world):
    stack, repo = world.stack, world.repo
    repo.app("site")
    site = world.answer(repo.stage("site", checkout=repo.commit({"index.html": "Made meanwhile"}, branch="site")))
    assert world.answer(world.admin.press("accept", "site", site.hash, "")).fields["kind"] == "served"
    repo.post("Please.\n\n```json\n{'ocx': 1, 'kind': 'run'}\n```")
    repo.post(block("run", pattern="missing"))
    made = stack.ocx("token", "dev").stdout.strip()
    first = min(map(int, re.findall(r"/settings/tokens/(\d+)/revoke/", world.dev.http.get("/settings/").text)))
    world.dev.post(f"/settings/tokens/{first}/revoke/")
    stack.settle()
    run, before, posts = world.waiting_run("second"), world.history(), len(repo.said())

    (template,) = stack.data.glob("versions/*/lib/*/site-packages/ocxweb/_assets/templates/base.html")
    good = template.read_text()
    template.write_text("{% broken %}")
    stack.kill("web")
    stack.await_health()
    assert world.admin.http.get("/").status_code == 500
    with visits(world.admin.url("site"), lambda response: response.text) as answers:
        rolled = stack.ocx("rollback", "self", "--project", "source")
    assert answers.keys() == {"Made meanwhile"}
    template.write_text(good)
    assert rolled.stdout == "OCX now runs the installed version.\n", rolled.stderr

    assert world.admin.http.get("/").status_code == 200
    assert not world.is_new()
    assert [each.fields["kind"] for each in repo.said()[posts:]] == ["rollback", "served"]
    before["apps"][0] |= {"current": None, "current_release": None, "next": None, "url": None}
    next(each for each in before["releases"] if each["id"] == world.release)["state"] = "rolled back"
    assert world.history() == before
    assert fetch(world.admin.url("site") + "/").text == "Made meanwhile"
    assert world.api("runs/", made).status_code == 200
    assert world.api("runs/", world.doomed).status_code == 401
    world.release_runs()
    assert stack.ended(run)["outcome"] == "succeeded"
    world.await_nodes(local="", second="")
    assert world.audit() == [0, 0]


def test_a_node_that_cannot_start_falls_back_and_a_restart_keeps_the_release(world):
    stack = world.stack
    (world.second.data / "trip").touch()
    assert world.answer(world.admin.press("accept", "self", world.release, "")).fields["kind"] == "served"
    wait_for(lambda: "It stays behind" in world.admin.http.get("/projects/source/nodes/").text, seconds=SECONDS)
    world.await_nodes(local=world.release, second="")

    assert stack.stop() == []
    stack.start(world.home.path)
    assert world.is_new()
    assert f"The server runs release {world.release[:10]}" in stack.output
    assert "?release=" + "0" * 64 in world.admin.page("self")
    assert world.answer(world.admin.press("rollback", "self", "0" * 64, world.release)).fields["kind"] == "served"
    world.await_nodes(local="", second="")
    assert world.is_new() is False
    assert world.second.stop() == []
    assert world.second.process.returncode == 0


def test_a_switch_that_is_cut_off_is_undone_and_a_stopped_ocx_can_be_rolled_back(world):
    stack = world.stack
    request = world.admin.press("accept", "self", world.release, "")
    wait_for(lambda: stack.query("SELECT 1 FROM sqlite_master WHERE sql LIKE '%named_user%'"), "the migration", SECONDS)
    stack.stop(signal.SIGKILL)
    stack.start(world.home.path)
    assert "in the middle of the switch" in world.answer(request).text
    assert not world.is_new()

    assert stack.ocx("accept", "self", world.release, "--project", "source").returncode == 0
    stack.stop()
    assert (
        "next `ocx up` takes up the switch to the installed"
        in stack.ocx("rollback", "self", "--project", "source").stdout
    )
    request = world.repo.said()[-1].hash
    stack.start(world.home.path)
    assert world.answer(request).fields["kind"] == "served"
    assert not world.is_new()


def test_a_release_that_cannot_be_run_at_all_can_be_left(world):
    stack = world.stack
    assert stack.ocx("accept", "self", world.release, "--project", "source").returncode == 0
    stack.stop()
    (main,) = stack.data.glob("versions/*/lib/*/site-packages/ocxweb/__main__.py")
    good = main.read_text()
    main.write_text("raise SystemExit('Broken')")
    assert "ocx up --installed" in stack.ocx(*stack.up_arguments()).stdout
    stack.start("--installed")
    main.write_text(good)
    assert not world.is_new()
    assert world.api("runs/").status_code == 200


def test_a_migration_that_fails_declines_the_release(world):
    world.repo.wiki("Trap", "It does not fit.")
    request = world.repo.stage("self", checkout="trunk")
    answer = world.answer(request)
    assert answer.fields["kind"] == "declined"
    assert "A migration failed" in answer.text
    readers = [each.page("self", f"requests/{request}/") for each in (world.admin, world.dev)]
    assert ["Trap does not fit" in text for text in (*readers, answer.text)] == [True, False, False]
    assert world.audit() == [0, 0]
