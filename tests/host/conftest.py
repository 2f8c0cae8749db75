import pytest

from tests.host import image
from tests.host.guest import booted


@pytest.fixture(scope="session")
def guest():
    image.provide()
    with booted() as guest:
        yield guest
