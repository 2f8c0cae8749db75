"""The measurement behind scripts/local-model: a real model does each task through a real `ocx up`."""

import os
import tempfile
import time
from pathlib import Path

import click

from tests import settings  # noqa: F401 (gives this process a scratch data folder)
from tests.local_model import asking, comparison
from tests.local_model.tasks import HELD_OUT, TUNING
from tests.support import model_servers
from tests.support.repo import Repo
from tests.support.stack import Stack

SECONDS = 1800
# Ollama serves it, because conda-forge's llama.cpp uses no AVX and is several times slower.
_CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"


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
@click.argument("model", type=click.Path(exists=True, resolve_path=True))
@click.option("--threads", default=2, type=click.IntRange(1), show_default=True)
@click.option("--only-compare", is_flag=True, help="Only run the comparison.")
@click.option("--only-ask", is_flag=True, help="Only ask the questions.")
@click.option("--only-tasks", is_flag=True, help="Only give the agent its tasks.")
@click.option("--tuning", is_flag=True, help="Give it the tasks that are not held out.")
@click.option("--task", "names", multiple=True, help="Of those tasks, only this one.")
@click.option("--picture", type=click.Path(dir_okay=False), help="Where to save the comparison's page.")
def main(model, threads, only_compare, only_ask, only_tasks, tuning, names, picture):
    tasks = [task for task in (TUNING if tuning else HELD_OUT) if not names or task.name in names]
    modelfile = f'FROM {model}\nTEMPLATE """{_CHATML}"""\n'
    with (
        tempfile.TemporaryDirectory() as folder,
        model_servers.ollama(Path(folder), modelfile=modelfile, threads=threads) as url,
        Repo(Path(folder, "tasks.fossil")) as repo,
    ):
        repo.pattern("check", command=["python3", "check.py"])
        repo.pattern(
            "local-model",
            command=["ocx-agent"],
            user="agent-local",
            apis={"MODEL_URL": {"url": url}},
            env={"MODEL_NAME": model_servers.NAME, "CHECK_PATTERN": "check"},
            limits={"seconds": SECONDS},
            answer={"text": "answer", "input_tokens": "input_tokens", "output_tokens": "output_tokens"},
        )
        print(f"{Path(model).stem}, on {threads} of {os.cpu_count()} cores")
        failures = {}
        with Stack(Path(folder), repo).start() as stack:
            if not (only_compare or only_tasks):
                asking.run(stack, url)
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
