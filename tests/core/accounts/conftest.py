from contextlib import ExitStack

import pytest

from ocxweb.supervisor import services as supervisor_services
from tests.support import free_port, services, wait_for
from tests.support.browser import Browser, listens
from tests.support.repo import Repo


@pytest.fixture
def second(server, tmp_path):
    """Another project, with the same cast and the same passwords."""
    with Repo(tmp_path / "second.fossil") as second:
        server.attach(second)
        yield second


@pytest.fixture
def browser(server):
    """Opens a new one at each call."""
    with ExitStack() as opened:
        yield lambda: opened.enter_context(Browser())


@pytest.fixture
def fossil(server, second):
    """Serves both projects as `ocx up` does, and gives the address."""
    server.site.fossil_port = free_port()
    server.site.save()
    (service,) = supervisor_services.fossil_server(server.site)
    with services.running(service.command, env=service.env):
        wait_for(lambda: listens(server.site.fossil_port))
        yield server.site.fossil_url("demo")
