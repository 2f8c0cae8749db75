import pytest


@pytest.fixture
def server(server):
    server.node = server.add_node("wide", slots=8)
    return server
