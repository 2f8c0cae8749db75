"""`scripts/chaos --fuzz`: each parser in turn, in a process of its own."""

import re
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.chaos.properties import PARSERS

_TOP = Path(__file__).parents[2]


def fuzz(seed, seconds, folder):
    """Returns how many of them broke a property. The input that did is left in `folder`."""
    uv = shutil.which("uv") or _TOP / ".tools/uv/bin/uv"
    python = [uv, "run", "--quiet", "--no-sync", "--python", sys.executable, "--with", "atheris>=3,<4", "python"]
    options = [f"-seed={seed}", f"-max_total_time={seconds}", "-max_len=2048", "-timeout=20", "-print_final_stats=1"]
    broken = 0
    print(f"{'Parser':12}{'inputs':>12}{'edges':>8}{'CPU s':>8}")
    for parser in PARSERS:
        before = _cpu_seconds()
        with tempfile.TemporaryDirectory(dir=folder) as corpus:
            command = [*python, "-m", "tests.chaos.fuzzer", parser, corpus, f"-artifact_prefix={folder}/{parser}-"]
            done = subprocess.run([*command, *options], cwd=_TOP, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        said = done.stdout.decode(errors="replace")
        if done.returncode:
            print(f"Fuzzing {parser} ended with:\n{said[-4000:]}", flush=True)
            broken += 1
            continue
        inputs, edges = (int(re.findall(rf"{name}: (\d+)", said)[-1]) for name in ("executed_units", "cov"))
        print(f"{parser:12}{inputs:12,}{edges:8}{_cpu_seconds() - before:8.0f}", flush=True)
    return broken


def _cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
