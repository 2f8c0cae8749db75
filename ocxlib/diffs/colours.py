"""Syntax colours, from Pygments in a process of its own that ends when it is idle.

Some texts take a lexer's regular expressions minutes, and no thread of a server could interrupt that.
"""

import atexit
import json
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress

Stretch = tuple[int, int, str]
"""Of a line: where it starts and ends, in characters, and its kind, such as `string`."""

_IDLE_SECONDS = 30


class _Lexer:
    def __init__(self) -> None:
        self._guard, self._used = threading.RLock(), 0.0
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self.end)

    def ask(self, request: bytes) -> bytes:
        """Empty if the process failed."""
        with self._guard:
            answer, self._used = b"", time.monotonic()
            with suppress(OSError):
                process = self._process or self._start()
                assert process.stdin
                assert process.stdout
                process.stdin.write(request + b"\n")
                process.stdin.flush()
                answer = process.stdout.readline()
            if answer.endswith(b"\n"):
                return answer
            self.end()
            return b""

    def end(self) -> None:
        with self._guard, suppress(OSError):
            process, self._process = self._process, None
            if process:
                with process:
                    process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", "ocxlib.diffs.lexer"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        threading.Thread(target=self._end_when_idle, daemon=True).start()
        return self._process

    def _end_when_idle(self) -> None:
        while (left := self._used + _IDLE_SECONDS - time.monotonic()) > 0:
            time.sleep(left)
        self.end()


_lexer = _Lexer()


def of(path: str, content: bytes, numbers: Collection[int]) -> dict[int, list[Stretch]]:
    """Of these lines. The file is read from its start, since a line may lie within a string or a comment."""
    # Neither replacement moves a character within its line.
    text = content.decode(errors="surrogateescape").replace("\r\n", "\n").replace("\ufeff", " ") + "\n"
    answer = _lexer.ask(json.dumps([path.rpartition("/")[2], text, sorted(numbers)]).encode())
    return dict(json.loads(answer or "[]"))
