"""One thread glances at the disks for all of a process's containers, because most of a glance's cost is the waking."""

import threading
from collections.abc import Callable

_changed = threading.Condition()
_glances: dict[threading.Event, Callable[[], float]] = {}
_thread: threading.Thread | None = None


def repeat(glance: Callable[[], float], done: threading.Event) -> None:
    """Returns once `done` is set, as it is when a glance returns 0. Any other number is the longest pause."""
    global _thread
    with _changed:
        _glances[done] = glance
        _changed.notify()
        if not (_thread and _thread.is_alive()):  # a fork has no threads
            _thread = threading.Thread(target=_keep_glancing, daemon=True)
            _thread.start()
    done.wait()
    with _changed:
        del _glances[done]


def _keep_glancing() -> None:
    with _changed:
        while True:
            pauses = {done: glance() for done, glance in _glances.items() if not done.is_set()}
            for done, pause in pauses.items():
                if not pause:
                    done.set()
            _changed.wait(min(filter(None, pauses.values()), default=None))
