"""The sync worker's wait."""

from concurrent.futures import ThreadPoolExecutor

from core.mirror import inotify


def test_a_post_ends_the_wait(each_fossil, repo, server, monkeypatch):
    monkeypatch.setattr(inotify, "_UNWATCHED_SECONDS", 90)
    waiter = inotify.ChangeWatcher()
    waiter.watch([repo.path])
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(waiter.wait, 90)
        repo.post("Hello")
        assert waiting.result(60)


def test_a_repository_that_cannot_be_watched_is_polled(tmp_path):
    waiter = inotify.ChangeWatcher()
    waiter.watch([tmp_path / "without-a-log.fossil"])
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(waiter.wait, 90).exception(60) is None


def test_a_new_project_ends_the_wait(repo, server):
    waiter = inotify.ChangeWatcher()
    waiter.watch([repo.path])
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(waiter.wait, 90)
        server.site.save()
        assert waiting.result(60)
