import pytest

from tests.support.world import populate


@pytest.fixture
def world(server):
    world = populate(server.repo)
    server.carry_out(log="héllo wörld\n".encode() * 20)
    server.keep()
    return world


@pytest.fixture
def dev(server, world):
    return server.api("dev")
