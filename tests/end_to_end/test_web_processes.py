"""Several web processes, on PostgreSQL."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from tests.support import services, wait_for
from tests.support.dashboard import Dashboard, fetch
from tests.support.repo import Repo
from tests.support.stack import Stack, is_alive

CALLS = 10


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    with (
        services.postgresql() as url,
        Repo(folder / "demo.fossil") as repo,
        Stack(folder, repo, DATABASE_URL=url, OCX_WEB_PROCESSES="3", OCX_CALLS_PER_MINUTE=str(CALLS)) as stack,
    ):
        yield stack.start()
        assert "Traceback" not in stack.output


def web_processes(stack):
    def all_three():
        found = [each for each in stack.part("web").children() if is_alive(each)]
        return len(found) == 3 and found

    return wait_for(all_three, "three web processes")


def controller(stack):
    """The process that holds its lock."""
    inode = (stack.data / "locks/controller").stat().st_ino
    with open("/proc/locks") as locks:  # noqa: PTH123
        holders = [int(line.split()[4]) for line in locks if f":{inode} " in line and "->" not in line]
    return next((each for each in web_processes(stack) if each.pid in holders), None)


@contextmanager
def client_of(stack, process):
    """Its connection is to this very process, since the others are stopped while it is made."""
    (socket,) = stack.scratch.glob("*/web.sock")
    others = [each for each in web_processes(stack) if each != process]
    with httpx.Client(
        transport=httpx.HTTPTransport(uds=str(socket)), base_url="http://localhost", timeout=60
    ) as client:
        try:
            for each in others:
                each.send_signal(signal.SIGSTOP)
            wait_for(lambda: all(each.status() == "stopped" for each in others))
            client.get("/static/icon.svg")
        finally:
            for each in others:
                each.send_signal(signal.SIGCONT)
        yield client


def test_each_run_stage_and_accept_is_answered_once(stack):
    repo = stack.repo
    runs = [repo.shell("true") for _ in range(12)]
    repo.app("site")
    with Dashboard(stack) as admin, ThreadPoolExecutor(6) as threads:
        release = admin.stage("site", {"index.html": "One"})
        form = {"release": release, "replaces": ""}
        pressed = threads.map(lambda _: admin.post(admin.path("site", "accept/"), **form), range(6))
        assert all(each.status_code < 500 for each in pressed)
        wait_for(lambda: admin.current("site") == release)
        assert fetch(admin.url("site")).text == "One"
        assert [stack.ended(run)["outcome"] for run in runs] == ["succeeded"] * len(runs)

        controller(stack).kill()
        wait_for(lambda: controller(stack), "another process to take over")
        wait_for(lambda: stack.problems() == {})
        admin.ship("site", {"index.html": "Two"})
        assert fetch(admin.url("site")).text == "Two"
    assert all(repo.kinds(run) == ["started", "ended"] for run in runs)
    requests = [each.hash for each in repo.said() if each.fields.get("kind") in ("stage", "accept")]
    wait_for(lambda: all(map(repo.answers, requests)))
    assert [len(repo.answers(each)) for each in requests] == [1] * len(requests)
    kinds = [each.fields.get("kind") for each in repo.said()]
    assert (kinds.count("staged"), kinds.count("served")) == (2, 2)


def test_a_tokens_calls_are_counted_across_the_processes(stack):
    headers = {"Authorization": f"Bearer {stack.ocx('token', 'dev').stdout.strip()}"}
    first, second, _ = web_processes(stack)
    with client_of(stack, first) as one, client_of(stack, second) as other:
        answers = [each.get("/api/v1/", headers=headers) for each in [one, other] * (CALLS // 2 + 1)]
    assert [each.status_code for each in answers] == [200] * CALLS + [429] * 2
    assert 0 < int(answers[-1].headers["Retry-After"]) <= 60
