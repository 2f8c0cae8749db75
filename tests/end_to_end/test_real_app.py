"""A real app's life on a real `ocx up`, with a PostgreSQL outside its container."""

import signal
import tomllib
from contextlib import ExitStack
from urllib.parse import urlsplit

import psycopg

from ops.self_upgrade import build
from tests.support import free_port, services, shop, wait_for
from tests.support.dashboard import Dashboard, fetch, visits, websocket
from tests.support.repo import Repo
from tests.support.stack import Stack

SECONDS = 300
LOCKED = {each["name"]: each for each in tomllib.loads((services.TOP / "uv.lock").read_text())["package"]}


def define(admin, database_port):
    index = LOCKED["django"]["source"]["registry"]
    hosts = [*build.run_fields(build.pages.App.read({"serve": "ocx"}))["limits"]["network"], urlsplit(index).netloc]
    # pip would not trust a package cache by the system's certificates.
    pip = f".venv/bin/pip install -q --cert /etc/ssl/certs/ca-certificates.crt -i {index} -r requirements.txt"
    admin.repo.pattern("install", command=["sh", "-c", f"python3 -m venv .venv && {pip}"], limits={"network": hosts})
    admin.repo.app("shop", limits={"network": [f"localhost:{database_port}"]}, **shop.APP)
    wait_for(lambda: admin.http.get(admin.path("shop")).status_code == 200)
    for database, form in (("ocx", {}), ("previews", {"preview": "1"})):
        url = f"postgresql://ocx:secret@localhost:{database_port}/{database}"
        admin.post(admin.path("shop", "secret/"), name="DATABASE_URL", value=url, **form)


def stage(admin, version):
    requirements = "".join(f"{name}=={LOCKED[name]['version']}\n" for name in shop.PACKAGES)
    request = admin.repo.stage("shop", checkout=admin.repo.commit(version(requirements)))
    wait_for(lambda: admin.repo.answers(request), "the build", SECONDS)
    staged = admin.answer(request)
    assert staged.fields["kind"] == "staged", staged.text
    assert fetch(admin.preview_url("shop", staged.hash)).json()["orders"] == []
    return staged.hash


def accept(stack, release):
    accepted = stack.ocx("accept", "shop", release)
    assert accepted.returncode == 0, accepted.stderr + stack.ocx("app", "logs", "shop").stdout


def await_more(answers, version):
    before = answers[version]
    wait_for(lambda: answers[version] > before + 10, f"answers from {version}")


def test_a_django_app_is_deployed_outlives_the_server_and_is_rolled_back(tmp_path):
    with ExitStack() as holds:
        port = free_port()
        database = holds.enter_context(psycopg.connect(holds.enter_context(services.postgresql(port=port))))
        database.autocommit = True
        database.execute("CREATE DATABASE previews")
        repo = holds.enter_context(Repo(tmp_path / "demo.fossil"))
        stack = holds.enter_context(Stack(tmp_path, repo)).start()
        admin = holds.enter_context(Dashboard(stack))
        holds.callback(lambda: print(stack.output))
        define(admin, port)
        url, first = admin.url("shop"), stage(admin, shop.first)
        accept(stack, first)
        followed = tmp_path / "followed"
        follow = [stack.program, "app", "logs", "shop", "--follow"]
        holds.enter_context(services.running(follow, env=stack.env, stdout=holds.enter_context(followed.open("w"))))

        fetch(url, "POST", data={"item": "tea"})
        wait_for(lambda: fetch(url).json()["orders"] == [{"id": 1, "item": "tea", "packed": True}], "the worker")
        second = stage(admin, shop.second)
        with visits(url, lambda response: response.json()["version"]) as answers:
            accept(stack, second)
            assert fetch(url).json()["orders"][0]["price"] == 5
            with websocket(url) as socket:
                with stack.without("web", "worker", "redis"):
                    assert "web" in stack.problems()
                    await_more(answers, "two")
                    fetch(url, "POST", data={"item": "jam"})
                    wait_for(lambda: f"{second[:10]} packer | packed jam" in followed.read_text(), "the log")
                stack.await_health()
                assert stack.ocx("rebuild").returncode == 0
                socket.send("hello")
                assert socket.recv(60) == "hello from two"
            assert stack.ocx("rollback", "shop", "--reason", "Wrong prices").returncode == 0
            await_more(answers, "one")
        assert answers.keys() == {"one", "two"}
        assert f"{first[:10]} packer | packed tea" in followed.read_text()
        assert followed.read_text().count("Starting migrate") == 2
        assert database.execute("SELECT item, price FROM shop_order ORDER BY id").fetchall() == [("tea", 5), ("jam", 5)]

        count = "from shop.models import Order; print(Order.objects.count()); raise SystemExit(3)"
        shell = stack.ocx("app", "exec", "shop", "--", shop.PYTHON, "-m", "django", "shell", "-v0", stdin=count)
        assert shell.stdout == "2\n", shell.stderr
        assert shell.returncode == 3
        assert repo.said()[-1].fields["command"] == f"{shop.PYTHON} -m django shell -v0"

        stack.stop(signal.SIGKILL)
        with stack.stalled_writes():  # so the mirror cannot catch up, and no other service starts
            stack.process = stack.spawn(*stack.up_arguments())
            wait_for(lambda: services.succeeds("curl", "-fs", url), "the app after a cold start", SECONDS)
            assert "web" in stack.problems()
            assert fetch(url).json()["version"] == "one"
