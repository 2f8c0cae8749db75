"""What a server with many projects and apps costs while no one uses it."""

import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support.dashboard import Dashboard, fetch
from tests.support.repo import Repo
from tests.support.stack import Stack

_PROJECTS, _APPS, _SERVICES = 20, 30, 10
_SETTLING_SECONDS = 130
"""Fossil's backoffice still writes to a repository for up to two minutes after a push."""
_SECONDS, _TARGET_PERCENT = 60, 1
_SERVICE = {"serve": "service", "command": ["sh", "-c", "exec busybox httpd -f -p 127.0.0.1:$PORT"]}


def _ship(stack, repos):
    with Dashboard(stack) as admin:
        for number in range(_APPS):
            admin.repo, name = repos[number % len(repos)], f"app{number}"
            admin.repo.app(name, **(_SERVICE if number < _SERVICES else {}))
            admin.ship(name, {"index.html": name})
            assert fetch(admin.url(name)).text == name


def _seconds(stack):
    """By process. Those of one that has ended are now its parent's."""
    found, top = {}, psutil.Process(stack.process.pid)
    for each in (top, *top.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            found[each.pid, f"{each.name()} {each.cmdline()[-1:][0][-20:]}"] = sum(each.cpu_times()[:4])
    return found


def measure():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as opened:
        repos = [opened.enter_context(Repo(Path(folder, f"project{number}.fossil"))) for number in range(_PROJECTS)]
        stack = opened.enter_context(Stack(Path(folder), repos[0])).start(*(repo.path for repo in repos))
        _ship(stack, repos)
        time.sleep(_SETTLING_SECONDS)
        before = _seconds(stack)
        time.sleep(_SECONDS)
        used = {key: 100 * (seconds - before.get(key, 0)) / _SECONDS for key, seconds in _seconds(stack).items()}
    print(f"At rest, with {_PROJECTS} projects and {_APPS} apps, of which {_SERVICES} are services. Of a core:")
    for (_, name), percent in sorted(used.items(), key=lambda each: -each[1]):
        if percent >= 0.05:
            print(f"  {name:36}{percent:6.2f}%")
    total = sum(used.values())
    print(f"  {'All':36}{total:6.2f}%  under {_TARGET_PERCENT}{'' if total < _TARGET_PERCENT else '  MISSED'}")
    return total < _TARGET_PERCENT
