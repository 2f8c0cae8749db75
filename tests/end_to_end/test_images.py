"""Runs and apps with an image, under rootless Podman."""

import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from ocxlib.sandbox.engines import EMPTY_IMAGE
from tests.support import programs, services, wait_for
from tests.support.dashboard import fetch
from tests.support.repo import Repo
from tests.support.services import BUSYBOX, call_podman
from tests.support.stack import Stack, is_alive, marker, sleepers


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with services.podman() as env, Repo(folder / "demo.fossil") as repo, Stack(folder, repo, **env) as stack:
        repo.commit({"hello.txt": "Hello\n"})
        stack.podman = lambda *arguments: call_podman(env, *arguments)
        yield stack.start()


def boxed(stack, script, **settings):
    stack.repo.pattern("boxed", **{"command": ["sh", "-c", script], "image": BUSYBOX, **settings})
    return stack.repo.ask(pattern="boxed")


def containers(stack):
    return stack.podman("ps", "--all", "--format={{.Names}}").split()


def test_no_engine_is_called_until_a_pattern_names_an_image(stack):
    """It must be the first test here."""
    stack.settle()
    assert stack.query("SELECT engines FROM nodes_presence") == [(None,)]
    assert "no engine was tried" in stack.ocx("doctor").stdout
    assert EMPTY_IMAGE[:-2] not in stack.podman("images")
    stack.repo.pattern("named", command=["true"], image=BUSYBOX)
    wait_for(lambda: stack.query("SELECT 1 FROM nodes_presence WHERE engines = '[\"podman\"]'"), "the proof")
    assert EMPTY_IMAGE[:-2] in stack.podman("images")
    assert "An image starts under podman." in stack.ocx("doctor").stdout


def test_an_agent_in_an_image_has_its_tools_secret_home_and_hosts(stack):
    class Quiet(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nreached\n")

    stack.ocx("secret", "set", "KEY", stdin="kept from the engine")
    stack.ocx("home", "shell", "cache", stdin="echo lasting >~/state")
    stack.repo.pattern("check", command=["grep", "Hi", "hello.txt"], image=BUSYBOX)
    with HTTPServer(("127.0.0.1", 0), Quiet) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        host, mark = f"127.0.0.1:{server.server_port}", marker()
        script = f"""echo $FROM_IMAGE $KEY; cat ~/state ~/given; test -e /usr/bin/fossil || echo its own files
        wget -qO- http://{host}/; wget -qO- http://localhost:1/ 2>/dev/null
        ocx file_replace hello.txt Hello Hi >/dev/null; ocx trial check; echo again >>~/state; sleep {mark}"""
        more = {"secrets": ["KEY"], "homes": ["cache"], "files": {"given": "given\n"}, "limits": {"network": [host]}}
        run = boxed(stack, script, user="agent-a", **more)
        wait_for(lambda: sleepers(mark) or stack.repo.reports(run, "ended"))
    assert "kept from" not in stack.podman("inspect", *containers(stack))
    stack.repo.tell("stop", run)
    ended = stack.ended(run)
    assert stack.printed(run).splitlines()[:6] == ["yes [secret]", "lasting", "given", "its own files", "reached", "Hi"]
    assert ended["outcome"] == "stopped"
    assert ended["blocked"] == ["localhost:1"]
    assert stack.repo.tree(ended["result"])["hello.txt"][1] == b"Hi\n"
    assert (stack.data / "homes/demo/cache/state").read_text() == "lasting\nagain\n"
    assert containers(stack) == []


def test_a_missing_image_is_refused(stack):
    run = boxed(stack, "true", image="localhost/absent")
    assert '"localhost/absent" cannot be had' in stack.ended(run)["note"]
    assert stack.repo.kinds(run) == ["ended"]


def test_the_container_dies_with_its_node_and_the_next_life_removes_what_is_left(stack):
    mark = marker()
    run = boxed(stack, f"sleep {mark}")
    (program,) = wait_for(lambda: sleepers(mark))
    (scratch,) = stack.scratch.glob("ocx-*")
    stack.podman("create", "--name=ocx-left", f"--label=ocx.scratch={scratch.name}", BUSYBOX, "true")
    stack.podman("create", "--name=someone-elses", BUSYBOX, "true")
    with stack.without("node"):
        wait_for(lambda: not is_alive(program))
    assert stack.ended(run)["outcome"] == "lost"
    wait_for(lambda: containers(stack) == ["someone-elses"])
    stack.podman("rm", "someone-elses")


def test_a_service_and_a_cgi_app_in_an_image(stack, admin):
    stack.repo.app("service", serve="service", command=["python3", "server.py"], image=BUSYBOX)
    admin.ship("service", programs.service("one"))
    seen = fetch(f"{admin.url('service')}/write", "POST", content="kept").json()
    assert seen["env"]["FROM_IMAGE"] == "yes"
    assert (stack.data / "apps/demo/service/data/note").read_text() == "kept"
    stack.repo.app("cgi", serve="cgi", command=["./app.cgi"], image=BUSYBOX)
    admin.ship("cgi", {"app.cgi": programs.CGI}, modes={"app.cgi": "x"})
    assert programs.variables(fetch(f"{admin.url('cgi')}/a", "POST", content="sent"))["BODY"] == "sent"
    assert "Read-only" in fetch(f"{admin.url('cgi')}/touch").text


def test_a_pipeline_s_jobs_run_in_an_image_with_a_service_a_cache_and_artifacts(stack):
    text = f"""
    jobs:
      build:
        image: {BUSYBOX}
        cache: {{paths: deps}}
        services: {{db: {{run: touch /tmp/up; sleep 600, ready: test -e /tmp/up}}}}
        steps: [test ! -e /usr/bin/fossil, mkdir -p deps dist, echo $FROM_IMAGE >>deps/a, cp deps/a dist]
        artifacts: dist
      show: {{needs: build, image: {BUSYBOX}, steps: cat dist/a}}
    """
    stack.repo.pattern("jobs", pipeline="ci.yml")
    stack.repo.commit({"ci.yml": text, "hello.txt": "Hello\n"})
    for times in (1, 2):
        pipeline = stack.repo.ask(pattern="jobs")
        assert stack.ended(pipeline)["note"] == "Jobs: 2 succeeded."
        ((show,),) = stack.query("SELECT hash FROM runs_run WHERE cause = ? AND job = 'show'", pipeline)
        assert stack.printed(show).count("yes\n") == times
