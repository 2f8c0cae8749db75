import pytest

from tests.host.guest import booted


@pytest.fixture(scope="module")
def guest():
    with booted() as guest:
        yield guest
