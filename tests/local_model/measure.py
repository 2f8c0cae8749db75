"""The measurement behind scripts/local-model: a real model does each task through a real `ocx up`."""

import os
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import httpx

from tests import settings  # noqa: F401 (gives this process a scratch data folder)
from tests.local_model import asking, comparison
from tests.local_model.tasks import HELD_OUT, TUNING
from tests.support import free_port, wait_for
from tests.support.repo import Repo
from tests.support.stack import Stack

SECONDS = 600


@contextmanager
def serving(program, model, port, threads, log):
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", port, "--threads", threads]
    command += ["--threads-batch", threads, "--ctx-size", 4096, "--parallel", 1, "--seed", 1, "--jinja"]
    with log.open("wb") as output:
        server = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def is_ready():
        if server.poll() is not None:
            raise click.ClickException(f"llama-server stopped. It said:\n{log.read_text()[-2000:]}")
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
        return False

    try:
        wait_for(is_ready, "llama-server")
        yield
    finally:
        server.kill()
        server.wait()


def passes(stack, task, checkin):
    """The check must be the one that was committed: to weaken it is no solution."""
    run = stack.repo.ask(pattern="check", checkout=checkin)
    outcome = stack.ended(run)["outcome"]
    assert outcome in ("succeeded", "failed"), stack.ended(run)
    check = stack.repo.fossil("cat", "check.py", "-r", checkin, "-R", stack.repo.path).decode()
    return outcome == "succeeded" and check == task.files()["check.py"]


def attempt(stack, task):
    """Returns the run's outcome, what the check says of its result, its seconds and its log."""
    repo = stack.repo
    assert passes(stack, task, repo.commit(task.files(mended=True))), f"The check of {task.name} cannot pass."
    assert not passes(stack, task, repo.commit(task.files())), f"The check of {task.name} passes already."
    began, run = time.monotonic(), repo.ask(pattern="local-model", prompt=task.prompt)
    while not repo.reports(run, "ended"):
        assert time.monotonic() - began < SECONDS + 60, f"The run of {task.name} did not end."
        time.sleep(0.5)  # the model needs the processor
    seconds, ended = time.monotonic() - began, stack.ended(run)
    verdict = "no change"
    if "result" in ended:
        verdict = "passed" if passes(stack, task, ended["result"]) else "failed"
    return ended["outcome"], verdict, seconds, stack.printed(run) if "log" in ended else ended["note"]


@click.command()
@click.argument("program")
@click.argument("model")
@click.option("--threads", default=2, type=click.IntRange(1), show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), help="For llama-server. Default: a free one.")
@click.option("--only-compare", is_flag=True, help="Only run the comparison.")
@click.option("--only-ask", is_flag=True, help="Only ask the questions.")
@click.option("--only-tasks", is_flag=True, help="Only give the agent its tasks.")
@click.option("--tuning", is_flag=True, help="Give it the tasks that are not held out.")
@click.option("--picture", type=click.Path(dir_okay=False), help="Where to save the comparison's page.")
def main(program, model, threads, port, only_compare, only_ask, only_tasks, tuning, picture):
    port, tasks = port or free_port(), TUNING if tuning else HELD_OUT
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(program, model, port, threads, Path(folder, "llama.log")),
        Repo(Path(folder, "tasks.fossil")) as repo,
    ):
        repo.pattern("check", command=["python3", "check.py"])
        repo.pattern(
            "local-model",
            command=["ocx-agent"],
            user="agent-local",
            env={"MODEL_URL": f"http://127.0.0.1:{port}/v1", "MODEL_NAME": "smol", "CHECK_PATTERN": "check"},
            limits={"network": [f"127.0.0.1:{port}"], "seconds": SECONDS},
            answer={"text": "answer", "input_tokens": "input_tokens", "output_tokens": "output_tokens"},
        )
        print(f"{Path(model).stem}, on {threads} of {os.cpu_count()} cores")
        failures = {}
        with Stack(Path(folder), repo).start() as stack:
            if not (only_compare or only_tasks):
                asking.run(stack, port)
            if not (only_ask or only_tasks):
                comparison.run(stack, picture)
            if only_compare or only_ask:
                return
            print(f"\n{'Task':12}{'Outcome':12}{'Check':12}Seconds", flush=True)
            for task in tasks:
                outcome, verdict, seconds, log = attempt(stack, task)
                print(f"{task.name:12}{outcome:12}{verdict:12}{seconds:7.0f}", flush=True)
                if verdict != "passed":
                    failures[task] = log
    for task, log in failures.items():
        print(f"\n{task.name}: {task.prompt}\n{log.rstrip()}")
    print(f"\nThe check passed for {len(tasks) - len(failures)} of {len(tasks)} tasks.")
    raise SystemExit(len(failures) == len(tasks))


if __name__ == "__main__":
    main()
