"""Runs and apps with `packages`, from a channel on loopback, and runs with a `cache`."""

import json
import re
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


def test_a_program_is_installed_once_and_no_run_can_change_it(stack):
    stack.channel.add("runtime", "22")
    stack.channel.add("runtime", "18")
    script = "runtime >/opt/program/made; date +%N >>/opt/program/made; ls -A /src >>/opt/program/made"
    install = {"packages": ["runtime=22"], "run": f"{script}; echo 'echo and more' >>/opt/program/bin/runtime"}
    command = ["sh", "-c", "cat /opt/program/made; runtime; echo 2>/dev/null >>/opt/program/made || echo kept"]
    stack.repo.pattern("agent", command=command, user="agent-a", install=install, packages=["runtime=18"])
    first, second = (stack.printed(stack.repo.ask(pattern="agent")) for _ in "12")
    assert re.fullmatch(r"runtime 22 /opt/program\n\d+\nruntime 18 /opt/toolchain\nkept\n", first)
    assert second == first
    stack.repo.pattern("other", command=["/opt/program/bin/runtime"], install={"packages": ["runtime=22"]})
    assert stack.printed(stack.repo.ask(pattern="other")) == "runtime 22 /opt/program\n"


def test_a_failed_install_says_why_and_is_tried_again(stack):
    port = stack.channel.url.rpartition(":")[2]
    download = f"python3 -c \"import urllib.request as r; r.urlopen('http://localhost:{port}/late')\""
    install = {"run": f"{download}; cp /bin/true /opt/program/it", "network": [f"localhost:{port}"]}
    stack.repo.pattern("agent", command=["/opt/program/it"], install=install | {"run": "getent hosts unlisted.invalid"})
    note = stack.ended(stack.repo.ask(pattern="agent"))["note"]
    assert 'Its "install" failed. The program exited with 2. These hosts were blocked: unlisted.invalid' in note
    stack.repo.pattern("agent", command=["/opt/program/it"], install=install | {"run": f"{download} | sh"})
    assert "It put nothing into /opt/program." in stack.ended(stack.repo.ask(pattern="agent"))["note"]
    stack.repo.pattern("agent", command=["/opt/program/it"], install=install)
    assert "404" in stack.ended(stack.repo.ask(pattern="agent"))["note"]
    (stack.channel.folder / "late").touch()
    assert stack.ended(stack.repo.ask(pattern="agent"))["outcome"] == "succeeded"


def test_an_agent_has_the_toolchain_and_the_cache_of_the_projects_checks(stack):
    repo = stack.repo
    stack.channel.add("compiler", "7")
    jobs = "lint: {steps: ['true']}\n  test: {packages: [compiler], cache: {paths: [deps]}, steps: [%s]}"
    repo.commit({"ci.yml": "jobs:\n  " + jobs % "'mkdir -p deps; echo warm >>deps/log; compiler'"})
    repo.pattern("ci", pipeline="ci.yml", on=["no-such-branch"])
    assert stack.ended(repo.ask(pattern="ci"))["outcome"] == "succeeded"
    script = "compiler; cat deps/log; echo poison >>deps/log; echo >new; ocx trial | tail -2"
    repo.pattern("agent", command=["sh", "-c", script], user="agent-a", toolchain_of="*")
    for _ in "12":
        run = repo.ask(pattern="agent")
        assert stack.printed(run).splitlines() == [
            "[ocx] It has the toolchain of ci, job test.",
            "[ocx] The cache of the main branch trunk was restored. This run does not save it.",
            *("compiler 7 /opt/toolchain", "warm", "lint: succeeded.", "test: succeeded."),
        ]
        assert set(repo.tree(stack.ended(run)["result"])) == {"ci.yml", "new"}
    repo.commit({"ci.yml": "jobs: ["})
    assert stack.printed(repo.ask(pattern="agent")).startswith("[ocx] It does not have the toolchain of ci. ")
    repo.wiki("run/ci", "")
    printed = stack.printed(repo.ask(pattern="agent"))
    assert all(each in printed for each in ("finds no checks", "Name a pattern"))
