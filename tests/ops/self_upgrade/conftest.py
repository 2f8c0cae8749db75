from tests.releases.conftest import site  # noqa: F401
