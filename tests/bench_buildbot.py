"""Buildbot, tuned, as the yardstick of scripts/bench: pooled SQLite, two slots, and one step in bubblewrap."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from tests.support import free_port, wait_for

_TOP = Path(__file__).parent.parent
_HOME = _TOP / ".tools/buildbot"
_SLOTS = ["first", "second"]
_CONFIGURATION = """
from buildbot.plugins import schedulers, steps, util, worker
from sqlalchemy.pool import QueuePool

program = steps.ShellCommand(command={command!r}, logEnviron=False)
BuildmasterConfig = {{
    "builders": [util.BuilderConfig(name="date", workernames={slots!r}, factory=util.BuildFactory([program]))],
    "schedulers": [schedulers.ForceScheduler(name="ask", builderNames=["date"])],
    "workers": [worker.Worker(slot, slot, max_builds=1) for slot in {slots!r}],
    "collapseRequests": False,
    # Untuned, it opens SQLite afresh for each query.
    "db": {{"db_url": "sqlite:///state.sqlite", "engine_kwargs": {{"poolclass": QueuePool}}}},
    "protocols": {{"pb": {{"port": "tcp:{for_workers}:interface=127.0.0.1"}}}},
    "www": {{"port": "tcp:{web}:interface=127.0.0.1"}},
    "buildbotURL": "http://127.0.0.1:{web}/",
    "buildbotNetUsageData": None,
}}
"""


def install():
    """The versions in uv.lock, on the Python that OCX runs on."""
    uv = shutil.which("uv") or _TOP / ".tools/uv/bin/uv"
    options = [
        "--locked",
        "--only-group=buildbot",
        "--compile-bytecode",
        "--quiet",
        f"--python={_TOP}/.venv/bin/python",
    ]
    subprocess.run(
        [uv, "sync", *options], env=os.environ | {"UV_PROJECT_ENVIRONMENT": str(_HOME)}, cwd=_TOP, check=True
    )


class Buildbot:
    answers_sql = "SELECT count(*) FROM builds WHERE complete_at IS NOT NULL"

    def __init__(self, database, api, pids):
        self.database, self._api, self.pids = database, api, pids

    def ask(self):
        call = {"jsonrpc": "2.0", "id": 0, "method": "force", "params": {}}
        _, by_builder = self._api.post("forceschedulers/ask", json=call).json()["result"]
        (request,) = by_builder.values()
        return request

    def printed(self, request):
        (build,) = self._api.get("builds", params={"buildrequestid": request}).json()["builds"]
        assert build["results"] == 0, build
        step = self._api.get(f"builds/{build['buildid']}/steps/shell/logs/stdio/contents").json()
        lines = "".join(chunk["content"] for chunk in step["logchunks"]).splitlines()
        return "".join(line[1:] for line in lines if line.startswith("o"))  # a line's first letter names its stream


@contextmanager
def running(folder, program):
    web, for_workers = free_port(), free_port()
    with ExitStack() as stack:
        log = stack.enter_context((folder / "buildbot.log").open("wb"))
        api = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{web}/api/v2/", trust_env=False, timeout=120)
        )

        def tool(name, *arguments):
            process = subprocess.Popen([_HOME / "bin" / name, *arguments], cwd=folder, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        def workers():
            with suppress(httpx.RequestError):
                return [each["connected_to"] for each in api.get("workers").json()["workers"]]
            return []

        assert tool("buildbot", "create-master", "master").wait() == 0
        command = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", *program]
        configuration = _CONFIGURATION.format(command=command, slots=_SLOTS, web=web, for_workers=for_workers)
        (folder / "master/master.cfg").write_text(configuration)
        processes = [tool("buildbot", "start", "--nodaemon", "master")]
        wait_for(workers, "Buildbot's master")
        for slot in _SLOTS:
            assert tool("buildbot-worker", "create-worker", slot, f"127.0.0.1:{for_workers}", slot, slot).wait() == 0
            processes.append(tool("buildbot-worker", "start", "--nodaemon", slot))
        wait_for(lambda: sum(map(bool, workers())) == len(_SLOTS), "Buildbot's workers")
        yield Buildbot(folder / "master/state.sqlite", api, [each.pid for each in processes])
