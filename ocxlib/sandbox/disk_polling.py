"""One thread glances at the disks for all of a process's containers, because most of a glance's cost is the waking."""

import threading
from collections.abc import Callable

_changed, _is_running = threading.Condition(), threading.Event()
_glances: dict[threading.Event, Callable[[], float]] = {}


def repeat(glance: Callable[[], float], done: threading.Event) -> None:
    """Returns once `done` is set, as it is when a glance returns 0. Any other number is the longest pause."""
    with _changed:
        _glances[done] = glance
        _changed.notify()
        if not _is_running.is_set():
            threading.Thread(target=_keep_glancing, daemon=True).start()
            _is_running.set()
    done.wait()
    with _changed:
        del _glances[done]
        _changed.notify()


def _keep_glancing() -> None:
    with _changed:
        try:
            while _glances:
                pauses = {done: glance() for done, glance in _glances.items() if not done.is_set()}
                for done, pause in pauses.items():
                    if not pause:
                        done.set()
                _changed.wait(min(filter(None, pauses.values()), default=None))
        finally:
            _is_running.clear()
