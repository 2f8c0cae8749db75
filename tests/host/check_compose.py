"""compose.yaml and the Dockerfile, under a rootless Podman and the guest's Docker. Only scripts/test-host runs this."""

import os
import re
import secrets
import shlex
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from tests.host.engine import podman
from tests.host.guest import PATIENCE, booted
from tests.host.user import Admin
from tests.support import as_read, documents, services, wait_for
from tests.support.services import TOP
from tests.support.stack import OCX

GUESTBOOK = {"Host": "guestbook--starter.localhost:8000"}


class Compose(Admin):
    def __init__(self, engine, patience, *settings):
        self.folder, self.patience = engine.folder, patience
        self._env = {"DOCKER_HOST": f"unix://{engine.socket}", "DOCKER_CONFIG": str(self.folder / "client")}
        names = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "OCX_JOIN_TOKEN")
        lines = [f"{name}={secrets.token_hex(24)}" for name in names]
        (self.folder / "checkout/.env").write_text("\n".join([*lines, *settings]))

    def run(self, arguments, stdin=b""):
        command = [services.program("docker-compose"), "--project-name=ocx", *shlex.split(arguments)]
        options = {"env": self._env, "cwd": self.folder / "checkout", "timeout": 2 * self.patience}
        done = subprocess.run(command, input=stdin, capture_output=True, **options)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout

    def up(self):
        """Until every health check has passed."""
        self.run("up --detach --wait --no-build --pull=never --scale node=2")

    def ocx(self, arguments, service="web"):
        return self.run(f"exec -T {service} ocx {arguments}").decode().strip()

    def upload(self, name, **files):
        """Through the dashboard's form."""

        def send(path, files=None, **form):
            self.dashboard.get(path)
            form["csrfmiddlewaretoken"] = self.dashboard.cookies["ocx_csrf"]
            return self.dashboard.post(path, data=form, files=files)

        self.dashboard.cookies.clear()
        assert send("/sign-in/", username="admin", password=self.password).is_redirect
        given = [("documents", (f"{name}-{ending}.{ending}", content)) for ending, content in files.items()]
        return as_read(send("/projects/starter/upload-pack/", given, name=name).text)

    def finds(self, word):
        return word in str(self.tool("search", query=word)["results"])

    def guestbook(self):
        return self.dashboard.get("/", headers=GUESTBOOK).text


@contextmanager
def under_podman(engine, _images):
    with engine.serving():
        yield Compose(engine, 300, "UNMASK_OPTION=unmask=ALL"), ("http://localhost:8000", "http://localhost:8080")


@contextmanager
def under_docker(engine, images):
    """The guest has no network, so it gets the images that Podman has built. Compose's client runs on the host."""
    engine.save(archive := engine.folder / "images.tar", *images)
    with booted(archive) as guest:
        guest.run("systemctl start docker; docker load </dev/vdb")
        with guest.forwarding(8000, 8080, sockets=[f"{engine.socket}:/run/docker.sock"]) as addresses:
            yield Compose(engine, PATIENCE), addresses


@pytest.fixture(scope="module", params=[under_podman, under_docker])
def admin(request):
    defined = yaml.safe_load((TOP / "compose.yaml").read_text())["services"]
    built = [f"ocx-{name}" for name, service in defined.items() if "build" in service]
    pulled = [service["image"] for service in defined.values() if "image" in service]
    with podman() as engine:
        engine.provide_bases()
        engine.build_checkout(*built)
        with request.param(engine, [*built, *pulled]) as (compose, addresses):
            try:
                compose.up()
                with compose.signed_in(*addresses, compose.run("logs init").decode()):
                    yield compose
            finally:
                print(compose.run("logs").decode())


@pytest.fixture(scope="module")
def kept(admin):
    """Some of each kind of data."""
    admin.post("stage", app="guestbook")
    admin.accept("guestbook")
    wait_for(lambda: "Guestbook" in admin.guestbook(), "the app", admin.patience)
    assert admin.dashboard.post("/", headers=GUESTBOOK, data={"note": "Ann was here"}).is_redirect
    admin.save_page("run/secret", "pattern", command=["sh", "-c", 'test "$KEY" = sesame'], secrets=["KEY"])
    admin.run("exec -T node ocx secret set KEY", b"sesame")
    run = admin.ask(pattern="secret")
    assert admin.ended(run)["outcome"] == "succeeded"
    return run


def test_every_part_is_healthy(admin):
    wait_for(lambda: admin.dashboard.get("/healthz").json()["problems"] == {}, "health", admin.patience)
    assert admin.fossil.get("/ext/ocx/", follow_redirects=True).is_success


@pytest.mark.parametrize("node", ["pool-1", "pool-2"])
def test_a_post_is_run_in_a_container_and_answered_on_its_thread(admin, node):
    run = admin.ask(pattern="test", node=node)
    assert admin.ended(run)["outcome"] == "succeeded"
    assert "OK" in admin.tool("log", run=run)["text"]
    assert "succeeded" in admin.thread(run)


def test_a_run_sees_neither_its_nodes_data_nor_the_services(admin):
    run = admin.shell("ls -A /data; echo ${OCX_JOIN_TOKEN:-no token}; curl -sm9 proxy:8000/healthz || echo no proxy")
    admin.ended(run)
    printed = admin.tool("log", run=run)["text"]
    assert re.search(r"No such file or directory\nno token\nno proxy\n", printed), printed


def test_a_staged_release_is_accepted_and_served(admin, kept):
    assert "Ann was here" in admin.guestbook()
    assert "guestbook.db" in admin.ocx("app exec guestbook -- sh -c 'ls $OCX_APP_DATA'", "apps")


def test_web_says_how_to_import_what_needs_a_parser_and_imports_the_rest(admin):
    page = admin.upload("mixed", pdf=documents.pdf("The heron waits."), md=b"# Otters\n\nThe otter swims.")
    assert "security_opt: *bubblewrap" in page, page
    assert admin.finds("otter")
    assert not admin.finds("heron")


def test_apps_imports_what_needs_a_parser(admin):
    admin.run("exec -T apps sh -c 'mkdir /tmp/papers; cat >/tmp/papers/a.pdf'", documents.pdf("The beaver builds."))
    admin.ocx("pack import /tmp/papers", "apps")
    assert admin.finds("beaver")


def test_a_node_on_the_host_takes_runs(admin, tmp_path):
    env = os.environ | {"OCX_TOKEN": admin.ocx("node add host"), "OCX_URL": str(admin.dashboard.base_url)}
    env |= {"OCX_REDIS_URL": "", "OCX_DATA": str(tmp_path), "OCX_ENGINE": "none"}
    with services.running([OCX, "node", "up"], env=env):
        assert admin.ended(admin.ask(pattern="test", node="host"))["outcome"] == "succeeded"


def test_new_containers_have_the_data_of_the_old_and_web_parses_once_it_may(admin, kept):
    admin.run("stop")
    codes = admin.run("ps --all --format='{{.Service}}={{.ExitCode}}'").decode()
    assert {each.partition("=")[2] for each in codes.split()} <= {"0", "143"}, codes  # none had to be killed
    admin.run("down")
    file = admin.folder / "checkout/compose.yaml"
    file.write_text(file.read_text().replace("[ocx, web]\n", "[ocx, web]\n    security_opt: *bubblewrap\n"))
    admin.up()
    assert "password" not in admin.run("logs init").decode()
    assert admin.ended(kept)["outcome"] == "succeeded"
    wait_for(lambda: "Ann was here" in admin.guestbook(), "the app", admin.patience)
    assert admin.ended(admin.ask(pattern="secret"))["outcome"] == "succeeded"
    admin.upload("parsed", pdf=documents.pdf("The marten climbs."))
    assert admin.finds("marten")


def test_a_backup_is_restored_into_new_volumes(admin, kept):
    admin.ocx("backup /tmp/ocx.zip", "apps")
    backup = admin.run("exec -T apps cat /tmp/ocx.zip")
    admin.run("down --volumes")
    admin.run("up --detach --wait --pull=never postgres")
    admin.run("run --rm --no-deps -T apps sh -c 'cat >/tmp/ocx.zip && ocx restore /tmp/ocx.zip'", backup)
    admin.up()
    assert admin.ended(kept)["outcome"] == "succeeded"
    wait_for(lambda: "Ann was here" in admin.guestbook(), "the app", admin.patience)
    assert admin.ended(admin.ask(pattern="test"))["outcome"] == "succeeded"
