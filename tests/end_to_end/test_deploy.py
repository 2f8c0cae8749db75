"""compose.yaml's own commands, variables and health checks, each service on a host of its own. No image is built."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests.support import services, wait_for
from tests.support.network import Network
from tests.support.repo import Repo
from tests.support.services import TOP
from tests.support.stack import OCX, Stack

SECRETS = {name: secrets.token_hex(24) for name in ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "OCX_JOIN_TOKEN")}


def config(**env):
    command = [services.program("docker-compose"), "--env-file", os.devnull, "-f", TOP / "compose.yaml", "config"]
    return subprocess.run(command, env={"PATH": os.environ["PATH"], **env}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def compose():
    done = config(**SECRETS)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout.replace("$$", "$"))["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_there_is_no_default_password(missing):
    assert "Put it in .env" in config(**SECRETS | {missing: ""}).stderr


def test_no_service_is_root_or_has_the_host(compose):
    for name, service in compose.items():
        assert service["user"].split(":")[0] in ("1000", "postgres", "redis")
        assert not {"privileged", "cap_add", "network_mode", "pid", "container_name"} & service.keys()
        assert not re.search(r'docker\.sock|"bind"', json.dumps(service.get("volumes")))
        assert ("healthcheck" in service) == (name != "init")
    assert "DATABASE_URL" not in compose["node"]["environment"]


def test_its_commands_make_a_working_ocx(compose, tmp_path):
    with ExitStack() as holds:
        network = holds.enter_context(Network(tmp_path, *compose, "replica"))
        volumes, hosts = holds.enter_context(services.open_folder(os.geteuid())), {}

        def host(name, of=None):
            """A volume is a folder. Nothing else is changed."""
            service = compose[of or name]
            volume = re.search(r"server|nodes|$", str(service.get("volumes", "")))[0]
            env = {key: re.sub("^/data", f"{volumes}/{volume}", value) for key, value in service["environment"].items()}
            env |= {"OCX_SCRATCH": str(volumes)} if "OCX_SCRATCH" in env else {}
            (tmp_path / f"on-{name}").mkdir()
            hosts[name] = Stack(tmp_path / f"on-{name}", program="env", prefix=network.on(name), **env)
            hosts[name].env["PATH"] = f"{Path(OCX).parent}:{Path(services.program('pg_isready')).parent}:/usr/bin"
            hosts[name].service = service
            return holds.enter_context(hosts[name])

        def start(name, of=None):
            started = host(name, of)
            started.process = started.spawn(*started.service["command"])

        def await_health(*names):
            for name in names:
                kind, *words = hosts[name].service["healthcheck"]["test"]
                check = ["sh", "-c", *words] if kind == "CMD-SHELL" else words
                wait_for(lambda: hosts[name].ocx(*check).returncode == 0, name)  # noqa: B023

        holds.callback(lambda: print(*(each.output for each in hosts.values() if each.log.exists())))
        postgres = host("postgres")  # its image's entry point makes the database
        holds.enter_context(services.postgresql(postgres.prefix, postgres.env["POSTGRES_PASSWORD"], on_network=True))
        start("redis")
        await_health("postgres", "redis")
        assert "NOAUTH" in hosts["redis"].ocx("redis-cli", "ping", REDISCLI_AUTH=None).stdout
        init = host("init").ocx(*compose["init"]["command"])
        assert "with the password" in init.stdout, init.stderr
        for name in ("proxy", "apps", "fossil", "web", "sync", "worker", "node"):
            start(name)
        start("replica", of="node")
        await_health("proxy", "apps", "fossil", "web", "sync", "worker", "node")

        web = hosts["web"]
        wait_for(lambda: all("is up" in hosts[name].output for name in ("node", "replica")))
        assert json.loads(web.ocx("curl", "-s", "http://proxy:8000/healthz").stdout)["problems"] == {}
        second = hosts["sync"].spawn("ocx", "sync")
        holds.callback(lambda: (second.kill(), second.wait()))
        wait_for(lambda: "takes over" in hosts["sync"].output)
        web.repo = holds.enter_context(Repo(volumes / "server/projects/starter.fossil", create=False))
        for node in ("pool-1", "pool-2"):
            run = web.repo.ask("admin", pattern="test", node=node)
            assert web.ended(run)["outcome"] == "succeeded"
            assert web.repo.kinds(run) == ["started", "ended"]
            hosts["sync"].stop()
        assert "Sign in to Fossil" in web.ocx("curl", "-s", "http://fossil:8080/ext/ocx/").stdout

        (staged,) = wait_for(partial(web.repo.answers, web.repo.stage("guestbook", "admin")))
        wait_for(lambda: web.ocx("ocx", "accept", "guestbook", staged.hash).returncode == 0, "its check to pass")
        web.stop()
        asked = web.ocx("curl", "-fs", "-H", "Host: guestbook--starter.localhost", "http://proxy:8000/")
        assert "Guestbook" in asked.stdout


def test_the_systemd_units_are_valid(tmp_path):
    units = []
    for path in (TOP / "deploy").glob("ocx*"):
        units.append(tmp_path / path.name)
        units[-1].write_text(path.read_text().replace("/opt/ocx/bin/ocx", OCX))
    done = subprocess.run([shutil.which("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert len(units) == 4
    assert done.returncode == 0
    assert [line for line in done.stderr.splitlines() if "ocx" in line] == []


def test_djangos_deployment_check_is_clean():
    env = os.environ | {"OCX_PUBLIC_URL": "https://ocx.example.org", "DJANGO_SETTINGS_MODULE": "ocxweb.settings"}
    done = subprocess.run([sys.executable, TOP / "manage.py", "check", "--deploy"], env=env, capture_output=True)
    assert done.stdout == b"System check identified no issues (0 silenced).\n", done.stderr.decode()
