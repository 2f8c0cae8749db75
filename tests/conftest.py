import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=300, database=None)
settings.load_profile("seeded")

signal.signal(signal.SIGINT, signal.default_int_handler)  # or a background job's children would ignore it

_NEWER = Path(__file__).parent.parent / ".tools/fossil/bin/fossil"
_FOSSILS = {"system": os.environ.get("OCX_FOSSIL", "fossil")} | ({"2.27": str(_NEWER)} if _NEWER.exists() else {})
_CADDIES = {"default": os.environ.get("OCX_CADDY", "")} | ({"system": "caddy"} if shutil.which("caddy") else {})
_LONG_FILES = ("self_upgrade/test_database", "tools/test_tools", "tools/test_api", "accounts/test_passwords")
_LONG_FILES += ("changes/test_pages", "changes/test_rounds", "gitbridge/test_importer", "gitbridge/test_remotes")
_LONG_FILES += ("memory/test_memory",)


def pytest_configure():
    from ocxlib.sandbox import delegation

    delegation.obtain()  # so that the tests' containers, and each `ocx up` that they start, have the same cgroups


def pytest_collection_modifyitems(items):
    for item in items:
        if "end_to_end" in item.path.parts or "app_host" in item.fixturenames:  # `server` has one too
            item.add_marker("server")
        if "end_to_end" in item.path.parts and item.path.name != "test_runs.py":  # each file starts a whole OCX
            item.add_marker("slow")
        if item.path.match("sandbox/test_network.py") or item.path.match("sandbox/test_toolchains.py"):
            item.add_marker("other_servers")
        if item.get_closest_marker("server") and str(item.path.with_suffix("")).endswith(_LONG_FILES):
            item.add_marker("slow")


@pytest.fixture(params=_FOSSILS.values(), ids=_FOSSILS.keys())
def each_fossil(request, monkeypatch):
    """Repeats a test with each Fossil that scripts/setup installed. Name it before other fixtures."""
    monkeypatch.setenv("OCX_FOSSIL", request.param)


@pytest.fixture(params=_CADDIES.values(), ids=_CADDIES.keys())
def each_caddy(request, monkeypatch):
    """Repeats a test with OCX's Caddy and the system's. Name it before other fixtures."""
    monkeypatch.setenv("OCX_CADDY", request.param)


@pytest.fixture
def repo(tmp_path):
    from tests.support.repo import Repo

    with Repo(tmp_path / "demo.fossil") as repo:
        yield repo


@pytest.fixture
def app_host():
    """In a thread of this process."""
    from tests.support.app_host import HostInThread

    with HostInThread() as host:
        yield host


@pytest.fixture
def server(repo, db, app_host):
    """OCX's server in this process, on a real repository."""
    from tests.support.server import Server

    return Server(repo)


@pytest.fixture
def begin(repo, server):
    """Starts a run of an agent, and returns its hold."""
    from tests.support.server import LINES

    repo.commit({"a": LINES, "b": "b\n"})

    def begin(asker="dev", request=None, **settings):
        repo.pattern("agent", **{"command": ["true"], "user": "agent-a", "ask": ["anyone"], **settings})
        repo.ask(asker, pattern="agent", **request or {})
        return server.begin()

    return begin
