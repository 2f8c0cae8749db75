import pytest

from core.accounts import people
from releases import services
from releases.models import App


class Site:
    """The static app `site`, on the server in this process."""

    def __init__(self, server):
        self.server, self.repo = server, server.repo
        self.repo.app("site")
        server.sync()

    @property
    def app(self):
        return App.named("demo", "site")

    def stage(self, text="text"):
        answer = self.server.answer(self.repo.stage("site", checkout=self.repo.commit({"index.html": text})))
        assert answer.fields["kind"] == "staged", answer.text
        return answer.hash

    def ask(self, verb, release, login="admin", **given):
        app = self.app
        replaces = given.get("replaces", app.current and app.current.hash)
        found = release and services.find_release(app, release)
        return verb(people.actor(self.server.project, login), app, found, replaces).hash

    def accept(self, release, **given):
        return self.server.answer(self.ask(services.accept, release, **given)).fields

    def rollback(self, release=None, **given):
        return self.server.answer(self.ask(services.rollback, release, **given)).fields

    def ship(self, text):
        release = self.stage(text)
        assert self.accept(release)["kind"] == "served"
        return release


@pytest.fixture
def site(server):
    return Site(server)


@pytest.fixture
def admin(site, monkeypatch):
    """A browser. No controller runs here, so a page that waits for an answer has it made at once."""
    wait = services.await_answer
    monkeypatch.setattr(services, "await_answer", lambda *given: site.server.keep() or wait(*given))
    return site.server.browser("admin")
