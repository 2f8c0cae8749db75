import pytest

from tests.support.server import LINES


@pytest.fixture
def begin(repo, server):
    """Starts a run of an agent, and returns its hold."""
    repo.commit({"a": LINES, "b": "b\n"})

    def begin(asker="dev", request=None, **settings):
        repo.pattern("agent", **{"command": ["true"], "user": "agent-a", "ask": ["anyone"], **settings})
        repo.ask(asker, pattern="agent", **request or {})
        return server.begin()

    return begin
