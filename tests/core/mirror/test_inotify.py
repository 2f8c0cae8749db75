"""The sync worker's wait."""

from concurrent.futures import ThreadPoolExecutor

from core.mirror import inotify


def test_a_post_ends_the_wait(each_fossil, repo, server, monkeypatch):
    monkeypatch.setattr(inotify, "_LONGEST_SECONDS", 90)
    monkeypatch.setattr(inotify, "_UNWATCHED_SECONDS", 90)
    waiter = inotify.ChangeWatcher()
    waiter.watch([repo.path])
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(waiter.wait)
        repo.post("Hello")
        assert waiting.exception(60) is None


def test_a_repository_that_cannot_be_watched_wants_parted(tmp_path, monkeypatch):
    monkeypatch.setattr(inotify, "_LONGEST_SECONDS", 90)
    waiter = inotify.ChangeWatcher()
    waiter.watch([tmp_path / "without-a-log.fossil"])
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(waiter.wait).exception(60) is None
