"""The first process in an image's container, under the node's own Python, so that the image needs nothing.

The node gives it the program over a socket, so no engine sees a secret. It answers with the program's exit status,
and ends when that socket closes, so the container dies with its node.
"""

import contextlib
import ctypes
import json
import os
import resource
import select
import signal
import socket
import sys
from typing import Any, NoReturn

_SET_DUMPABLE = 4


def exec_program(job: dict[str, Any], streams: list[int]) -> NoReturn:
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    os.closerange(3, 1024)
    os.umask(0o022)
    try:
        for each in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(each, signal.SIG_DFL)
        for kind, value in job["rlimits"]:
            ceiling = resource.getrlimit(kind)[1]
            resource.setrlimit(kind, (value if ceiling == resource.RLIM_INFINITY else min(value, ceiling),) * 2)
        for path, text in job["files"].items():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w", encoding="utf-8") as file:
                file.write(text)
        for library in filter(os.path.exists, job["preloads"]):
            job["env"].setdefault("LD_PRELOAD", library)
        os.chdir(job["folder"])
        os.execvpe(job["command"][0], job["command"], job["env"])
    except OSError as error:
        print(f"{job['command'][0]} cannot be started in this image: {error}", file=sys.stderr, flush=True)
    os._exit(127)


def hand_out_socket(dialer: socket.socket) -> bool:
    """Whether the node wants more."""
    try:
        family = dialer.recv(1)
        try:
            with socket.socket(family[0]) as fresh:
                socket.send_fds(dialer, [b"."], [fresh.fileno()])
        except OSError:  # a kernel without IPv6
            dialer.send(b".")
    except (OSError, IndexError):
        dialer.close()
        return False
    return True


def main(address: str) -> None:
    with open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    ctypes.CDLL(None).prctl(_SET_DUMPABLE, 0, 0, 0, 0)  # or the program could take over its socket
    control, (child_exits, wakeup) = socket.socket(socket.AF_UNIX), socket.socketpair()
    control.connect(address)
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    watched, program = [control, child_exits], 0
    while True:
        for ready in select.select(watched, [], [])[0]:
            if ready is child_exits:
                child_exits.recv(4096)
                with contextlib.suppress(ChildProcessError):
                    while (dead := os.waitpid(-1, os.WNOHANG))[0]:
                        if dead[0] == program:
                            code = os.waitstatus_to_exitcode(dead[1])
                            control.send(bytes([code if code >= 0 else 128 - code]))
            elif ready is not control:
                if not hand_out_socket(ready):
                    watched.remove(ready)
            elif not (descriptors := socket.recv_fds(control, 1, 4)[1]):
                return
            elif len(descriptors) == 1:
                watched.append(socket.socket(fileno=descriptors[0]))
            else:
                with open(descriptors[0], "rb") as settings:
                    job = json.load(settings)
                program = os.fork() or exec_program(job, descriptors[1:])


if __name__ == "__main__":
    main(sys.argv[1])
