"""What a pipeline costs beyond its work: a warm run of a Python project, and the step from a job to the next."""

import re
import statistics
import time
from functools import partial

from tests.support import wait_for
from tests.support.mirror import Mirror

_REQUIREMENTS = ["django", "flask", "httpx", "pytest", "requests", "rich", "sphinx", "click", "attrs", "arrow", "tqdm"]
_TESTS = "import django, flask, httpx, requests, rich\n\ndef test_imports():\n    assert flask.Flask('a').name == 'a'\n"
_WARM = """
jobs:
  test:
    packages: [python=3.11]
    cache: {paths: [.venv], key: [requirements.txt]}
    steps:
      - {run: pip install -q -r requirements.txt, skip_if_cached: true}
      - pytest --junitxml=report.xml
    reports: [report.xml]
"""
_CHAIN = "jobs: {first: {steps: [date +%s.%N]}, second: {needs: first, steps: [date +%s.%N]}}"
_WARM_SECONDS, _NEXT_SECONDS = 1.5, 0.15


def _run(stack, pattern):
    """The seconds from its request to its answer, and its jobs' runs."""
    began, run = time.time(), stack.repo.ask(pattern=pattern)
    wait_for(partial(stack.query, "SELECT 1 FROM runs_run WHERE hash = ? AND state = 'ended'", run), seconds=900)
    took = time.time() - began
    assert stack.ended(run)["outcome"] == "succeeded", stack.printed(run)
    return took, [job for (job,) in stack.query("SELECT hash FROM runs_run WHERE cause = ? ORDER BY position", run)]


def _warm(stack, pattern):
    """The median of all that is not the tests' own step, and of the install step's part in that."""

    def once():
        time.sleep(5)  # the node saves the cache after the run
        took, (job,) = _run(stack, pattern)
        installing, testing = stack.ended(job)["steps"]
        return took - testing, installing

    _run(stack, pattern)
    return map(statistics.median, zip(*(once() for _ in range(7)), strict=True))


def _next_job(stack):
    time.sleep(0.25)
    first, second = (re.search(r"^\d+\.\d+$", stack.printed(job), re.MULTILINE)[0] for job in _run(stack, "chain")[1])
    return float(second) - float(first)


def measure(stack):
    with Mirror(stack.folder / "mirror") as mirror:
        mirror.pip_download(*_REQUIREMENTS)
        for name in ("warm", "always"):
            stack.repo.pattern(name, pipeline=f"{name}.yml", env=mirror.env, limits={"network": [mirror.host]})
        stack.repo.pattern("chain", pipeline="chain.yml")
        files = {"warm.yml": _WARM, "always.yml": _WARM.replace(", skip_if_cached: true", ""), "chain.yml": _CHAIN}
        stack.repo.commit(files | {"test_imports.py": _TESTS, "requirements.txt": "\n".join(_REQUIREMENTS)})
        (extra, _), (always, installing) = _warm(stack, "warm"), _warm(stack, "always")
        count = len(list(mirror.folder.glob("*.whl")))
    gap = statistics.median(_next_job(stack) for _ in range(20))
    print(f"{'Pipelines, in ms':52} median target")
    print(f"  {f'a warm run with {count} packages, beyond its tests':50}{extra * 1000:7.0f}{_WARM_SECONDS * 1000:7.0f}")
    print(f"  {'the same without skip_if_cached':50}{always * 1000:7.0f}")
    print(f"  {'  of which pip install':50}{installing * 1000:7.0f}")
    print(f"  {'from a job to the one that needs it':50}{gap * 1000:7.0f}{_NEXT_SECONDS * 1000:7.0f}")
    return extra <= _WARM_SECONDS and gap <= _NEXT_SECONDS
