import pytest

from tests.support.repo import Repo
from tests.support.stack import Stack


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
