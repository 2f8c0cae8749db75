import json
import socket
import time
from contextlib import suppress
from pathlib import Path

from django.utils.html import strip_tags


def wait_for(condition, what="", seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what or condition}"
        time.sleep(0.02)
    return found


def free_port():
    """One that no test gets again while this process lives.

    Asking the kernel would not do: it may give the same one to anybody until it is in use. It gives none of these.
    """
    for port in range(20_000, 32_768):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as reservation:
            reservation.bind(f"\0ocx-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("", port))
            reservation.detach()
            return port
    raise AssertionError("No port is free.")


def block(kind, **fields):
    return f"```json\n{json.dumps({'ocx': 1, 'kind': kind, **fields})}\n```\n"


def as_read(html):
    """A page's words, whatever its tags and line breaks."""
    return " ".join(strip_tags(html).split())


def contents_of(*paths):
    """Of those that are files, by path. A running server may remove one at any moment."""
    found = {}
    for path in filter(Path.is_file, paths):
        with suppress(FileNotFoundError):
            found[path] = path.read_bytes()
    return found
