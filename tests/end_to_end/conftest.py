import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.dashboard import Dashboard, new_context
from tests.support.repo import Repo
from tests.support.stack import Stack

_PATIENCE = 90_000  # in ms. Three browsers and their servers may share two cores
expect.set_options(timeout=_PATIENCE)


@pytest.fixture(scope="module")
def _shared(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with Repo(folder / "demo.fossil") as repo, Stack(folder, repo, **getattr(request.module, "ENV", {})) as stack:
        repo.commit({"hello.txt": "Hello\n"})
        yield stack.start()


@pytest.fixture
def stack(_shared):
    """One `ocx up` for the module. A test must leave it running."""
    _shared.await_health()
    yield _shared
    print(_shared.output)


@pytest.fixture
def admin(stack):
    with Dashboard(stack) as dashboard:
        yield dashboard


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    with new_context(browser) as context:
        context.set_default_timeout(_PATIENCE)
        yield context.new_page()
