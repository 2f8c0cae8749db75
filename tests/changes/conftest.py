import pytest

from core.accounts import people
from tests.support.changes import BASE
from tests.support.server import mirror


@pytest.fixture
def is_rebuilt_the_same(repo, server):
    """The test ends by losing the database, which must change nothing and start nothing."""

    def rows():
        names = ("Change", "Review", "Comment", "Reply", "Mention", "Merge", "BranchRule")
        return {name: found for name, found in mirror().items() if name in names}

    repo.commit(BASE)
    repo.pattern("test", command=["true"])
    yield
    server.sync()
    server.sweep()
    before, said = rows(), len(repo.said())
    server.lose_database()
    server.sweep()
    assert rows() == before
    assert len(repo.said()) == said


@pytest.fixture
def as_(server):
    return lambda login: (server.sync(), people.actor(server.project, login))[1]
