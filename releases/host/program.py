"""What CGI apps and services share: containers, a migration, workers, scheduled commands, and a socket."""

import tarfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ocxlib.sandbox.workspace import Workspace

from . import logs, proxy_answers, sockets
from .containers import Containers
from .instance import Instance
from .process import Process
from .proxy_answers import Answer
from .routes import CHUNKED, SERVICES, served_socket
from .spec import Spec, Unhealthy
from .status import Status
from .workers import Workers

_MOST_BLOCKED = 20
_LATE_SECONDS = 300


class Program(Instance):
    containers: Containers
    """Once it is unpacked."""

    def __init__(self, spec: Spec, status: Status, changed: Callable[[], None]) -> None:
        super().__init__(spec, status, changed)
        self._socket = sockets.path_for(self._files.root)
        self._workers: Workers | None = None
        self._may_work = True
        self._commands: list[Process] = []
        self._migration_fault = ""

    @property
    def is_at_rest(self) -> bool:
        return super().is_at_rest and (not self._workers or self._workers.are_stable)

    def route(self) -> tuple[str, Path]:
        return SERVICES, self._files.home

    def answer(self, method: str, target: str, visitor: str) -> Answer:
        return proxy_answers.pass_on(self._socket)

    def start_command(self, name: str, command: list[str], on_end: Callable[[Process], None]) -> Process:
        """One that ends by itself, within `limits.seconds`."""
        process = Process(self.containers, name, command, self.containers.limits, on_end=on_end)
        self._commands = [each for each in self._commands if not each.over.is_set()] + [process]
        if self._is_closed:
            process.stop()
        return process

    @property
    def can_run_commands(self) -> bool:
        return self._is_unpacked

    @property
    def has_commands(self) -> bool:
        return not all(each.over.is_set() for each in self._commands)

    def migrate(self) -> None:
        """Raises OcxError if it fails."""
        process = self.start_command("migrate", self.spec.settings.migrate or [], lambda _: None)
        process.over.wait()
        if not process.succeeded:
            raise Unhealthy(f'Its "migrate" failed. {process.cause}')

    def keep_workers(self) -> None:
        if self._workers and self._may_work:
            self._workers.keep()

    def stop_workers(self) -> None:
        self._may_work = False
        if self._workers:
            self._workers.stop()

    def drop_connections(self) -> None:
        """Those that outlast a request, such as WebSockets."""

    def forward_late_requests(self) -> None:
        """The proxy chooses a socket before it reads a body, so a slow upload may come after that has closed."""
        for end in ("", CHUNKED):
            link = Path(f"{self._socket}{end}")
            with suppress(OSError):
                link.symlink_to(served_socket(self.spec.app_key) + end)
            (removal := threading.Timer(_LATE_SECONDS, link.unlink, [True])).daemon = True
            removal.start()

    @property
    def socket_name(self) -> str:
        return self._socket.name

    def stop_serving(self) -> None:
        """Its scheduled commands go on."""
        raise NotImplementedError

    def close(self) -> None:
        self._is_closed = True
        for process in self._commands:
            process.stop()
        self.stop_serving()
        self.stop_workers()
        for process in self._commands:
            process.over.wait()
        super().close()

    def _unpack(self) -> None:
        if self._migration_fault:  # it runs again when a person asks, and not for each request
            raise Unhealthy(self._migration_fault)
        self.containers = Containers(self.spec, self._files.src, self._blocked)
        super()._unpack()

    def _fill(self, tar: tarfile.TarFile) -> None:
        super()._fill(tar)
        self.containers.add_toolchain(lambda: "It was stopped." * self._is_closed)
        self._files.hand_over()
        if self.spec.preview and self.spec.settings.migrate:
            self._migrate_preview()
        self._open()

    def _open(self) -> None:
        (self._files.home / self._socket.name).touch()  # the proxy finds the socket by this name
        self._workers = Workers(self.containers, self.status, self._changed)
        self._listen()

    def _listen(self) -> None:
        raise NotImplementedError

    def _migrate_preview(self) -> None:
        done = Path(f"{self.spec.data}.migrated")
        if not done.exists():
            Workspace(self.spec.data).remove()  # what an attempt that failed has left
            try:
                self.migrate()
            except Unhealthy as error:
                self._migration_fault = str(error)
                raise
            done.touch()

    def _blocked(self, text: str) -> None:
        logs.note(self.spec, f"Blocked: {text}.")
        self.status.blocked = [*(each for each in self.status.blocked if each != text), text][-_MOST_BLOCKED:]
