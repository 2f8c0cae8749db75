"""Processes that are started before their input is ready. Fossil takes longer to start than to store a post."""

import subprocess
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress

from ocxlib.errors import OcxError

Process = subprocess.Popen[bytes]

_SECONDS = 2
_PAUSE_SECONDS = 0.002
"""Starting a process holds up all of Python's threads, so the caller first gets the time to send its answer."""
_waiting: dict[Hashable, tuple[Future[Process | None], threading.Event]] = {}
_guard = threading.Lock()


def add(key: Hashable, start: Callable[[], Process]) -> None:
    """In a thread, and only if there is none yet. One that is not taken soon is ended."""
    with _guard:
        if key not in _waiting:
            _waiting[key] = Future(), threading.Event()
            threading.Thread(target=_keep, args=(key, start, *_waiting[key]), daemon=True).start()


def take(key: Hashable) -> Process | None:
    with _guard:
        if key not in _waiting:
            return None
        started, taken = _waiting.pop(key)
        taken.set()
    if (process := started.result()) and process.poll() is not None:
        with process:
            return None
    return process


def _keep(key: Hashable, start: Callable[[], Process], started: Future[Process | None], taken: threading.Event) -> None:
    process = None
    taken.wait(_PAUSE_SECONDS)
    try:
        with suppress(OcxError, OSError):  # whoever needs it starts another, and hears why that fails
            process = start()
    finally:
        started.set_result(process)
    taken.wait(_SECONDS)
    with _guard:
        if taken.is_set():
            return
        del _waiting[key]
    if process:
        with process:
            process.kill()
