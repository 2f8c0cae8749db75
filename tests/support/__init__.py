import json
import socket
import time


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
