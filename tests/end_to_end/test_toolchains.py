"""Runs and apps with `packages`, from a channel on loopback, and runs with a `cache`."""

import json
import shutil

import pytest

from tests.support import as_read, programs, wait_for
from tests.support.channel import Channel
from tests.support.dashboard import fetch
from tests.support.repo import Repo
from tests.support.stack import Stack


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with (
        Channel(folder / "channel") as channel,
        Repo(folder / "demo.fossil") as repo,
        Stack(folder, repo, OCX_CONDA_MIRROR=channel.url) as stack,
    ):
        repo.commit({"hello.txt": "Hello\n"})
        stack.channel = channel
        yield stack.start()


def test_a_run_records_its_exact_packages_and_a_trial_gets_them_too(stack, admin):
    stack.channel.add("base", "3.1")
    stack.channel.add("tool", "1.2", depends=["base >=3"])
    stack.repo.pattern("check", command=["tool"], packages=["tool=1"])
    run = stack.repo.ask(pattern="check")
    assert stack.printed(run) == "tool 1.2 /opt/toolchain\n"
    recorded = json.loads(stack.repo.stored(stack.ended(run)["toolchain"]))["packages"]
    assert [(each["name"], each["version"]) for each in recorded] == [("base", "3.1"), ("tool", "1.2")]
    shown = "2 packages from conda-forge base 3.1 0 tool 1.2 0"
    wait_for(lambda: shown in as_read(admin.http.get(f"/projects/demo/runs/{run}/").text))
    stack.repo.pattern("agent", command=["ocx", "trial", "check"], user="agent-a")
    assert "tool 1.2" in stack.printed(stack.repo.ask(pattern="agent"))


def test_an_unknown_package_is_refused(stack):
    stack.repo.pattern("typo", command=["true"], packages=["pyton"])
    run = stack.repo.ask(pattern="typo")
    assert 'There is no package "pyton"' in stack.ended(run)["note"]
    assert stack.repo.kinds(run) == ["ended"]


def test_a_run_is_stopped_while_its_packages_are_fetched(stack):
    stack.channel.add("slow")
    stack.repo.pattern("slow", command=["slow"], packages=["slow"])
    stack.channel.flows.clear()
    try:
        run = stack.repo.ask(pattern="slow")
        wait_for(lambda: stack.channel.downloads("slow"))
        stack.repo.tell("stop", run)
        assert stack.ended(run)["outcome"] == "stopped"
        wait_for(lambda: not stack.workspaces(), "the slot to give up")
    finally:
        stack.channel.flows.set()
    assert stack.printed(stack.repo.ask(pattern="slow")).startswith("slow 1.0")


def test_a_release_runs_on_the_packages_that_built_it(stack, admin):
    stack.channel.add("runtime")
    stack.channel.add("builder")
    stack.repo.pattern("build", command=["sh", "-c", "{ builder; runtime; } >version"], packages=["builder"])
    command = ["sh", "-c", "export SEEN=$(runtime); exec python3 server.py"]
    stack.repo.app("built", serve="service", command=command, build="build", packages=["runtime"], migrate=["runtime"])
    release = admin.stage("built", programs.service("none") | {".ocx-toolchain.json": "forged"})

    stack.channel.add("runtime", "2.0")
    shutil.rmtree(stack.data / "toolchains")  # as on another machine, or after a restore
    assert admin.switch("accept", "built", release)["kind"] == "served"
    seen = fetch(admin.url("built")).json()
    assert seen["version"] == "builder 1.0 /opt/toolchain\nruntime 1.0 /opt/toolchain\n"
    assert seen["env"]["SEEN"].startswith("runtime 1.0")
    assert stack.ocx("app", "exec", "built", "--", "runtime").stdout.startswith("runtime 1.0")


def test_an_app_with_packages_needs_no_build(stack, admin):
    stack.channel.add("page", files={"bin/page": "#!/bin/sh\nprintf 'Content-Type: text/plain\\n\\n'; cat text"})
    stack.repo.app("unbuilt", serve="cgi", command=["page"], packages=["page"])
    admin.ship("unbuilt", {"text": "from the checkout"})
    assert fetch(admin.url("unbuilt")).text == "from the checkout"


def test_a_cache_reaches_later_runs_and_trials_but_no_check_in(stack):
    repo, script = stack.repo, 'mkdir -p deps; echo "$OCX_BRANCH." >>deps/seen; cat deps/seen | xargs'
    repo.commit({"lock": "1"})
    repo.commit({"lock": "1"}, branch="feature")
    repo.pattern("cached", command=["sh", "-c", script], cache={"paths": ["deps"], "key": ["lock"]})
    runs = [stack.printed(repo.ask(pattern="cached", checkout=each)) for each in ("trunk", "feature", "trunk")]
    assert [each.splitlines()[-1] for each in runs] == ["trunk.", "trunk. feature.", "trunk. trunk."]
    repo.pattern("trier", command=["ocx", "trial", "cached"], user="agent-a")
    assert "trunk. trunk. ." in stack.printed(repo.ask(pattern="trier"))
    as_agent = repo.ask("admin", pattern="cached", user="agent-a")
    assert stack.printed(as_agent).endswith("trunk. trunk. trunk.\n")
    assert "result" not in stack.ended(as_agent)
