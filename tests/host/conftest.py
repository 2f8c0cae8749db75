import pytest

from tests.host.guest import booted


@pytest.fixture(scope="session")
def guest():
    with booted() as guest:
        yield guest
