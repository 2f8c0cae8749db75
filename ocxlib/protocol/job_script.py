"""The shell script that carries out a job, and the marks by which its log is split into steps.

It needs only a POSIX shell and `sleep`, so that it also runs in an image.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from shlex import quote
from typing import IO

from .caches import Cache
from .jobs import Job

PROGRAM = "ocx-job"
READY_SECONDS = 120
_MARK = re.compile(rb"==> Step (\d{1,4})(?:: [^\n]*| exited with (\d{1,3}) after (\d{1,9}\.\d\d) s)\n")
_UNREADY = re.compile(rb'\n(Service [\w-]{1,40} (?:ended with an error|was not ready)[\w ]{1,30}\.) Its "ready" said')
_FUNCTIONS = r"""#!/bin/sh
PATH=$PWD/.venv/bin:$PWD/node_modules/.bin:$HOME/.local/bin:$PATH
if command -v bash >/dev/null; then shell='bash -eo pipefail'; else shell='sh -e'; fi
clock() { read -r now _ </proc/uptime; now=$((${now%.*} * 100 + 1${now#*.} - 100)); }
show() {
  [ -s "/tmp/service-$1.log" ] || return 0
  printf '\nThe end of the output of service %s:\n' "$1"
  tail -n 20 "/tmp/service-$1.log"
}
step() {
  printf '==> Step %s: %s\n' "$1" "$2"
  clock; began=$now
  $shell -c "$3" </dev/null
  status=$?
  clock; took=$((now - began))
  [ $status = 0 ] || for name in $services; do show "$name"; done
  printf '\n==> Step %s exited with %s after %d.%02d s\n' "$1" $status $((took / 100)) $((took % 100))
  [ $status = 0 ] || exit $status
}
start() {
  ($shell -c "$2" || : >"/tmp/service-$1.failed") </dev/null >"/tmp/service-$1.log" 2>&1 &
  services="$services $1"
}
await() {
  clock; began=$now
  # The proxy answers for a port that is still closed, which a bare curl would take for the service.
  until said=$(no_proxy=localhost,127.0.0.1,::1 $shell -c "$2" </dev/null 2>&1); do
    clock
    if [ -e "/tmp/service-$1.failed" ]; then why='ended with an error before it was ready'
    elif [ $((now - began)) -gt $((ready_seconds * 100)) ]; then why="was not ready within $ready_seconds s"
    else sleep 0.1 2>/dev/null || sleep 1; continue
    fi
    show "$1"
    printf '\nService %s %s. Its "ready" said: %s\n' "$1" "$why" "${said:-nothing}"
    exit 1
  done
  echo "Service $1 is ready."
}
services=
"""
_SKIP = "echo 'Skipped, because the cache was restored.'"
_VENV = "[ -e .venv/pyvenv.cfg ] || ! command -v python3 >/dev/null || python3 -m venv .venv || exit"


def text(job: Job, cache: Cache | None, *, is_restored: bool = False) -> str:
    """A cached `.venv` is made if it is not there, so that `pip install` fills it."""
    lines = [f"ready_seconds={READY_SECONDS}", *[_VENV] * bool(cache and ".venv" in cache.paths)]
    lines += [f"start {quote(name)} {quote(service.run)}" for name, service in job.services.items()]
    lines += [f"await {quote(name)} {quote(service.ready)}" for name, service in job.services.items() if service.ready]
    for number, step in enumerate(job.steps, 1):
        lines.append(
            f"step {number} {quote(step.title)} {quote(_SKIP if step.skip_if_cached and is_restored else step.run)}"
        )
    return _FUNCTIONS + "\n".join(lines) + "\n"


@dataclass(frozen=True)
class Section:
    """A step's part of a log, without its marks. Step 0 is what came before the first."""

    step: int
    start: int
    end: int
    exit: int | None = None
    seconds: float | None = None


def sections(log: IO[bytes], steps: int) -> Iterator[Section]:
    """A program may print a mark too, so only one that fits the order counts. A shortened log may lack some."""
    size = log.seek(0, 2)
    last = Section(0, 0, size)
    for start, end, mark in _marks(log):
        step, is_open = int(mark[1]), last.exit is None
        if mark[2] and step == last.step and is_open:
            last = replace(last, end=max(start - 1, last.start), exit=int(mark[2]), seconds=float(mark[3]))
        elif not mark[2] and last.step < step <= steps:
            yield replace(last, end=start) if is_open else last
            last = Section(step, end, size)
    yield last


def unready_service(log: IO[bytes]) -> str:
    """For a job that failed before its first step: the sentence that names the service, if one was the cause."""
    log.seek(max(log.seek(0, 2) - (1 << 20), 0))
    return "".join(each.decode() for each in _UNREADY.findall(log.read())[-1:])


def _marks(log: IO[bytes]) -> Iterator[tuple[int, int, re.Match[bytes]]]:
    offset = log.seek(0)
    while block := log.read(1 << 20) + log.readline(1 << 16):
        yield from ((offset + mark.start(), offset + mark.end(), mark) for mark in _MARK.finditer(block))
        offset += len(block)
