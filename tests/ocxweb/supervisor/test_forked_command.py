"""A fork must begin as a new process would, with nothing of the supervisor's."""

import json
import subprocess
import sys

import psutil

from tests.support import wait_for
from tests.support.stack import is_alive

_PROGRAM = """
import json, os, signal, sys
from pathlib import Path
import click
from ocxweb.supervisor.forked_command import ForkedCommand

@click.group()
def main():
    pass

@main.command()
@click.argument("service")
def up(service):
    signal.signal(signal.SIGTERM, lambda *_: None)
    with open(sys.executable, "rb"):
        try:
            fork = ForkedCommand([service], {"GIVEN": "yes"})
            if service == "wait":
                print(fork.pid, flush=True)
                if input() == "stop":
                    fork.send_signal(signal.SIGTERM)
            print(fork.wait(60))
        finally:
            print("cleaned up", file=sys.stderr)

@main.command()
def describe():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    found = {
        "env": dict(os.environ),
        "capabilities": [int(status[name], 16) for name in ("CapPrm", "CapEff", "CapAmb")],
        "files": len(os.listdir("/proc/self/fd")) - 1,
        "leads": os.getsid(0) == os.getpid(),
        "title": Path("/proc/self/cmdline").read_text().strip("\\0"),
    }
    print(json.dumps(found), file=sys.stderr)
    sys.exit(3)

@main.command()
def wait():
    signal.pause()

@main.command()
def crash():
    raise ValueError("A bug")

main()
"""


def supervisor(service, *before):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*before, sys.executable, "-c", _PROGRAM, "up", service], text=True, **pipes)


def test_it_has_its_own_variables_session_and_title_and_no_file_or_capability_of_the_supervisors():
    with supervisor("describe", "unshare", "--map-user=1000", "--keep-caps") as process:
        code, said = process.communicate(timeout=60)
    described, *rest = said.splitlines()
    wanted = {"env": {"GIVEN": "yes"}, "capabilities": [0] * 3, "files": 3, "leads": True, "title": "ocx describe"}
    assert json.loads(described) == wanted
    assert code == "3\n"
    assert rest == ["cleaned up"]


def test_a_crash_is_shown_and_does_not_run_the_supervisors_clean_up():
    with supervisor("crash") as process:
        code, said = process.communicate(timeout=60)
    assert code == "1\n"
    assert said.endswith("ValueError: A bug\ncleaned up\n")
    assert said.count("cleaned up") == 1


def test_a_signal_ends_it_although_the_supervisor_handles_that_one():
    with supervisor("wait") as process:
        assert process.communicate("stop\n", timeout=60)[0].endswith("\n-15\n")


def test_it_dies_with_the_supervisor():
    with supervisor("wait") as process:
        fork = psutil.Process(int(process.stdout.readline()))
        wait_for(lambda: fork.name() == "ocx wait", "the fork to begin")
        process.kill()
    wait_for(lambda: not is_alive(fork), "the fork to die")
