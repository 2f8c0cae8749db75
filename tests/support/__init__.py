import json
import socket
import time

from django.utils.html import strip_tags


def wait_for(condition, what="", seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what or condition}"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def block(kind, **fields):
    return f"```json\n{json.dumps({'ocx': 1, 'kind': kind, **fields})}\n```\n"


def as_read(html):
    """A page's words, whatever its tags and line breaks."""
    return " ".join(strip_tags(html).split())
