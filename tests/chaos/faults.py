"""Each kind of fault. All the processes and disks in sight are the test's own: see enclosing.py."""

import os
import random
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager, suppress
from functools import partial

import psutil
import redis

from tests.chaos import enclosing
from tests.chaos.site import LEASE
from tests.support import wait_for

_PATIENCE = 300


def _processes(*words, among=None):
    """Those whose command line holds all these words."""
    found = []
    for process in psutil.process_iter() if among is None else among:
        with suppress(psutil.Error):
            if set(words) <= set(process.cmdline()):
                found.append(process)
    return found


def _part(site, name):
    with suppress(psutil.Error):
        return [part] if (part := site.server.part(name)) else []


def _whole(machine):
    return [psutil.Process(machine.process.pid)] if machine.process.poll() is None else []


def _containers(site, *words):
    """The outer bubblewrap of each."""
    launchers = _processes("--json-status-fd", *words)
    return [each for each in launchers if each.parent() not in launchers]


def _slots(site):
    """Not `ocx up`, which adopts what is left of a container that has just ended."""
    parents = (each.parent() for each in _containers(site, "chaos-run"))
    return [each for each in parents if each and each.pid != site.server.process.pid]


def _pushes(site):
    family = psutil.Process(site.server.process.pid).children(recursive=True)
    return _processes("http", "--localauth", among=family)


_VICTIMS = {
    **{name: partial(_part, name=name) for name in ("fossil", "redis", "web", "worker", "proxy", "apps")},
    "local node": partial(_part, name="node"),
    "other node": lambda site: [process for node in site.nodes.values() for process in _whole(node)],
    "slot": _slots,
    "container": lambda site: _containers(site, "chaos-run"),
    "app": lambda site: _containers(site, "server.py"),
    "migration": lambda site: _containers(site, "chaos-migration"),
    "push": _pushes,
    "ocx up": lambda site: _whole(site.server),
}


def _kill(name, site, chance):
    def done():
        with suppress(psutil.Error):
            if found := [each for each in _VICTIMS[name](site) or () if each and each.pid != 1]:
                moment = time.monotonic()
                chance.choice(found).kill()
                site.kills[name].append(moment)
                return True
        return False

    wait_for(done, "a process to kill", _PATIENCE)


def _kill_backup(site, chance):
    """While it writes. The next backup must work, and leave nothing of the killed one."""
    folder = site.folder / "backups"
    folder.mkdir(exist_ok=True)
    before = set(folder.iterdir())
    with site.server.spawn("backup", "--replace", str(folder / "backup.zip")) as backup:
        while backup.poll() is None and set(folder.iterdir()) <= before and not _writes_in(backup.pid, folder):
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 0.03))
        backup.kill()


def _writes_in(pid, folder):
    with suppress(psutil.Error):
        return any(file.path.startswith(str(folder)) for file in psutil.Process(pid).open_files())


def _empty_redis(site, chance):
    def done():
        for socket in site.scratch.glob("*/redis.sock"):
            with suppress(redis.ConnectionError), redis.Redis(unix_socket_path=str(socket)) as client:
                return client.flushall()
        return False

    wait_for(done, "Redis", _PATIENCE)


def _cut(directions, site, chance):
    return site.cables[chance.choice("ab")].cut(*directions)


@contextmanager
def _hold_write_lock(site, chance):
    with closing(sqlite3.connect(site.repo.path, isolation_level=None, timeout=_PATIENCE)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def _fill(disk, site, chance):
    """Keeps taking whatever room comes free. Half the time it takes the inodes too."""
    folder = site.folder / disk / "filler"
    folder.mkdir()
    inodes = os.statvfs(folder).f_files * (chance.random() < 0.5)

    def top_up():
        with suppress(OSError), (folder / "bytes").open("ab") as file:
            os.posix_fallocate(file.fileno(), file.tell(), shutil.disk_usage(folder).free)
        with suppress(OSError):
            for number in range(len(os.listdir(folder)), inodes):  # noqa: PTH208 (it is faster)
                os.mknod(f"{folder}/{number}")

    try:
        top_up()
        yield top_up
    finally:
        shutil.rmtree(folder)


SUDDEN = {f"kill {name}": partial(_kill, name) for name in _VICTIMS}
SUDDEN |= {"kill backup": _kill_backup, "empty Redis": _empty_redis}
LASTING = {"cut off a node": partial(_cut, ("calls", "answers")), "lose a node's answers": partial(_cut, ("answers",))}
LASTING |= {"hold the write lock": _hold_write_lock} | {
    f"fill {disk}": partial(_fill, disk) for disk in enclosing.DISKS
}


def schedule(seed, rounds):
    """Each kind once a round, with the seed for its choices and how long it lasts."""
    chance, kinds, plan = random.Random(seed), [*SUDDEN, *LASTING], []
    for number in range(rounds):
        # Later rounds also outlast a lease, and the 15 s for which Fossil waits for its lock.
        lengths = [1, 2, 3, *[LEASE + 3, 17] * bool(number)]
        plan += [(kind, chance.getrandbits(32), chance.choice(lengths)) for kind in chance.sample(kinds, len(kinds))]
    return plan


def strike(site, kind, seed, seconds):
    if kind in SUDDEN:
        SUDDEN[kind](site, random.Random(seed))
        return
    with LASTING[kind](site, random.Random(seed)) as again:
        for _ in range(seconds * 10):
            time.sleep(0.1)
            if again:
                again()
