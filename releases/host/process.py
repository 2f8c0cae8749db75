"""One command of a release, from the launch of its container to its end, in a thread of its own."""

import threading
import time
from collections.abc import Callable

from ocxlib.errors import OcxError
from ocxlib.protocol.schemas import Limits
from ocxlib.sandbox.container import Container

from . import logs
from .containers import Containers

STOPPED = "It was stopped."


class Process:
    def __init__(
        self,
        containers: Containers,
        name: str,
        command: list[str],
        limits: Limits,
        env: dict[str, str] | None = None,
        on_end: Callable[["Process"], None] = lambda _: None,
    ) -> None:
        self.name, self.began = name, time.monotonic()
        self.container: Container | None = None
        self.code: int | None = None
        self.stop_note = self.cause = ""
        self.succeeded = False
        self.over = threading.Event()
        threading.Thread(target=self._run, args=(containers, command, limits, env or {}, on_end), daemon=True).start()

    def stop(self, why: str = STOPPED) -> None:
        """Returns at once."""
        self.stop_note = self.stop_note or why
        if self.container:
            self.container.wake()

    def end(self, why: str = STOPPED) -> None:
        self.stop(why)
        self.over.wait()

    def _run(
        self,
        containers: Containers,
        command: list[str],
        limits: Limits,
        env: dict[str, str],
        on_end: Callable[["Process"], None],
    ) -> None:
        logs.note(containers.spec, f"Starting {self.name}.")
        try:
            with containers.make(command, env, limits) as self.container:
                exit = containers.run(self.name, self.container, lambda: self.stop_note)
            self.code, self.cause = exit.code, exit.stop or exit.cause(limits)
            self.succeeded = exit.code == 0 and not (exit.limit or exit.stop)
        except OcxError as error:
            self.cause = str(error)
        finally:
            logs.note(containers.spec, f"{self.name} ended. {self.cause}")
            try:
                on_end(self)
            finally:
                self.over.set()
