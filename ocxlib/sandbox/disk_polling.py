"""One thread polls the disks for all of a process's containers, because most of a poll's cost is the waking."""

import threading
from collections.abc import Callable

_changed, _is_running = threading.Condition(), threading.Event()
_polls: dict[threading.Event, Callable[[], float]] = {}


def repeat(poll: Callable[[], float], done: threading.Event) -> None:
    """Returns once `done` is set, as it is when a poll returns 0. Any other number is the longest pause."""
    with _changed:
        _polls[done] = poll
        _changed.notify()
        if not _is_running.is_set():
            threading.Thread(target=_keep_polling, daemon=True).start()
            _is_running.set()
    done.wait()
    with _changed:
        del _polls[done]
        _changed.notify()


def _keep_polling() -> None:
    with _changed:
        try:
            while _polls:
                pauses = {done: poll() for done, poll in _polls.items() if not done.is_set()}
                for done, pause in pauses.items():
                    if not pause:
                        done.set()
                _changed.wait(min(filter(None, pauses.values()), default=None))
        finally:
            _is_running.clear()
