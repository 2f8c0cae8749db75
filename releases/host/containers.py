"""Run a command of a release in a container, with the release's variables, secrets, limits and data."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ocxlib import site
from ocxlib.protocol.hosts import Host
from ocxlib.protocol.schemas import Limits
from ocxlib.protocol.toolchains import IN_RELEASE
from ocxlib.sandbox import probe, toolchains
from ocxlib.sandbox.container import Container, Exit, clean_up
from ocxlib.sandbox.masking import Mask
from ocxlib.sandbox.workspace import Toolchain, Workspace

from . import logs
from .instance import PREFIX, new_folder
from .spec import Spec, Unhealthy

DATA = "/data"
PORT = 8000
FOR_EVER = 10**9
_LOCAL = ("localhost", "127.0.0.1")
_PACE = 20
"""A program that runs for long is measured less often than a run."""


class Containers:
    def __init__(self, spec: Spec, src: Path, on_blocked: Callable[[str], object], prefix: str = PREFIX) -> None:
        """Raises OcxError if a secret or the image is missing."""
        self.spec, self._src, self._on_blocked, self._prefix = spec, src, on_blocked, prefix
        self.data, self.limits = spec.data, spec.settings.limits
        if spec.preview and spec.settings.preview_network is not None:
            self.limits = self.limits.model_copy(update={"network": spec.settings.preview_network})
        self._secrets = spec.secrets()
        self.mask = Mask(self._secrets.values())
        self._may_be_full = True
        self._toolchain: Toolchain | None = None
        if spec.settings.image:
            probe.engine().image(spec.settings.image)  # a pull must not count against health_seconds

    def add_toolchain(self, stop_note: Callable[[], str] = str) -> None:
        """Once the release is unpacked: the very packages that built it."""
        if (path := self._src / IN_RELEASE).is_file() and not path.is_symlink():
            self._toolchain = toolchains.installed(path.read_bytes(), self.spec.settings.image, stop_note)
        elif self.spec.settings.packages:
            raise Unhealthy('It was built without the app\'s "packages". Upgrade the nodes, and stage it again.')

    @property
    def endless(self) -> Limits:
        return self.limits.model_copy(update={"seconds": FOR_EVER, "output_mb": FOR_EVER})

    @contextmanager
    def make(
        self, command: list[str], env: dict[str, str], limits: Limits, *, is_logged: bool = True
    ) -> Iterator[Container]:
        spec = self.spec
        own = {"OCX_PROJECT": spec.project, "OCX_APP": spec.app, "OCX_RELEASE": spec.release}
        own |= {"OCX_CHECKIN": spec.checkin, "OCX_APP_DATA": DATA, "OCX_PREVIEW": "1" * spec.preview}
        env = spec.settings.env | self._secrets | own | {"OCX_APP_HOSTS": ",".join(spec.hosts)} | env
        workspace = Workspace(new_folder(self._prefix), release=self._src, volumes={DATA: self.data})
        workspace.toolchain = self._toolchain
        try:
            self.data.mkdir(exist_ok=True)
            workspace.create()
            self._refuse_if_full(workspace, limits)
            sandbox, hidden = probe.sandbox_for(spec.settings.image), site.private_paths()
            yield Container(
                workspace, command, env, limits, hidden, sandbox, is_logged=is_logged, on_blocked=self._blocked
            )
        except OSError as error:
            raise Unhealthy(f"Its container cannot be made: {error.strerror}. Run `ocx doctor`.") from error
        finally:
            clean_up(workspace)

    def run(self, name: str, container: Container, stop_note: Callable[[], str]) -> Exit:
        """Its output goes to the app's log."""
        with logs.output(self.spec, name, self.mask) as output:
            return self.ended(container.run(io.BytesIO(), output, stop_note, pace=_PACE))

    def ended(self, exit: Exit) -> Exit:
        self._may_be_full |= exit.limit == "disk_mb"
        if exit.code and not exit.stop:
            self.name_unlisted_ports()
        return exit

    def name_unlisted_ports(self) -> None:
        """For a program that fails. A refused port of localhost is not seen as blocked, and is the commonest cause."""
        listed = list(map(Host.read, self.limits.network))
        for name, value in (self.spec.settings.env | self._secrets).items():
            for port in map(int, re.findall(r"\b(?:localhost|127\.0\.0\.1):(\d{1,5})\b", value)):
                if port != PORT and not any(each.allows(Host(host, port)) for each in listed for host in _LOCAL):
                    self._blocked(f'localhost:{port}, which {name} names, is not in "limits.network"')

    def _blocked(self, text: str) -> None:
        self._on_blocked(self.mask.hide_in(text))  # the program chose the name

    def _refuse_if_full(self, workspace: Workspace, limits: Limits) -> None:
        """Each start would otherwise write some more before it is measured."""
        if self._may_be_full and (size := workspace.size()) > limits.disk_mb << 20:
            raise Unhealthy(
                f"Its data takes {size / (1 << 20):,.1f} MiB, and disk_mb is {limits.disk_mb:,}, so it is not started. "
                "Remove some with `ocx app exec`, or raise the limit and release it again."
            )
        self._may_be_full = False
