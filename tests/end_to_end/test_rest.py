"""Loops that sleep while a server is at rest must be woken by whatever concerns them."""

import textwrap

import pytest

from tests.support import wait_for
from tests.support.dashboard import fetch
from tests.support.repo import Repo
from tests.support.stack import Stack

# With no look of their own, only a wake-up can end a test's wait.
SLEEPING = textwrap.dedent("""
    import sys

    # The services are forks of `ocx up`.
    if "up" in sys.orig_argv:
        import django
        from ocxlib import paths
        from releases.host import main

        def setup(*arguments, setup=django.setup, **named):
            setup(*arguments, **named)
            from core.mirror import heartbeat
            from releases import controller

            controller._RESTING_SECONDS = heartbeat.RESTING_SECONDS = 10**9
            heartbeat._SILENCE *= 1000
            (paths.data() / "sleeping").touch()

        django.setup = setup
        main._RESTING_TICK_SECONDS = 3600
""")


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    (folder / "sitecustomize.py").write_text(SLEEPING)
    with Repo(folder / "demo.fossil") as repo, Stack(folder, repo, PYTHONPATH=str(folder)) as stack:
        stack.start()
        assert (stack.data / "sleeping").exists()
        yield stack


def await_rest(stack):
    """The sync worker beats at each tick, and the web process every three seconds whatever happens."""
    sql = "SELECT (julianday(max(at)) - julianday(min(at))) * 86400 FROM mirror_pulse WHERE part IN ('web', 'sync')"
    wait_for(lambda: stack.query(sql)[0][0] > 5, "the sync worker to rest")


def test_a_post_is_answered(stack):
    await_rest(stack)
    assert stack.ended(stack.repo.shell("true"))["outcome"] == "succeeded"


def test_a_run_that_no_node_takes_is_refused_in_time(stack):
    await_rest(stack)
    assert stack.ended(stack.repo.shell("true", node="elsewhere", limits={"wait_seconds": 3}))["outcome"] == "refused"


def test_a_project_that_is_added_is_followed(stack, admin):
    await_rest(stack)
    assert admin.post("/new-project/", name="Second", password="long enough").status_code == 302
    with Repo(stack.data / "projects/second.fossil", create=False) as second:
        run = second.shell("true")
        assert wait_for(lambda: second.reports(run, "ended"))[0].fields["outcome"] == "succeeded"


def test_a_posted_stage_is_answered_and_a_worker_that_ends_is_restarted(stack, admin):
    worker = ["sh", "-c", "echo >>/data/starts; until rm /data/end 2>/dev/null; do sleep 0.05; done"]
    command = ["sh", "-c", "exec busybox httpd -f -p 127.0.0.1:$PORT"]
    stack.repo.app("shop", serve="service", command=command, workers={"queue": worker})
    await_rest(stack)
    admin.ship("shop", {"index.html": "Open"})
    assert fetch(admin.url("shop")).text == "Open"
    data = stack.data / "apps/demo/shop/data"
    wait_for((data / "starts").exists, "the worker")
    await_rest(stack)
    (data / "end").touch()
    wait_for(lambda: (data / "starts").read_text() == "\n\n", "its second start")
