"""Podman and Docker: which one works on this machine, its images, and the containers that were left in it."""

import hashlib
import io
import json
import os
import pwd
import shutil
import subprocess
import tarfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ocxlib import paths
from ocxlib.errors import OcxError

from .workspace import container_uid

EMPTY_IMAGE = "localhost/ocx-empty:1"
# crun refuses hybrid cgroups, and an account with no login session cannot reach systemd.
_PLAIN_PODMAN = ("--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=file")
_PULL_SECONDS = 1800
_UNUSED_SECONDS = 30 * 86400


@dataclass(frozen=True)
class Image:
    id: str
    env: dict[str, str]


@dataclass(frozen=True)
class Engine:
    name: str
    options: tuple[str, ...] = ()

    @property
    def account(self) -> int | None:
        """Root never runs Podman itself."""
        return container_uid() if self.name == "podman" else None

    def command(self, *arguments: str) -> list[str]:
        drop = ["setpriv", f"--reuid={self.account}", f"--regid={self.account}", "--clear-groups"]
        return [*(drop if self.account else ()), self.name, *self.options, *arguments]

    def environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if not name.startswith(("OCX_", "LD_"))}
        if not self.account:
            return env
        entry = pwd.getpwuid(self.account)
        roots = [name for name, value in env.items() if name.startswith(("XDG_", "DBUS_")) and not self._owns(value)]
        kept = {name: value for name, value in env.items() if name not in roots}
        return kept | {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name}

    def _owns(self, path: str) -> bool:
        return Path(path).is_dir() and Path(path).stat().st_uid == self.account

    def run(self, *arguments: str, stdin: bytes = b"", seconds: float = 120) -> str:
        try:
            done = subprocess.run(
                self.command(*arguments),
                input=stdin,
                capture_output=True,
                env=self.environment(),
                cwd="/",
                timeout=seconds,
            )
        except (subprocess.TimeoutExpired, OSError) as error:
            raise OcxError(f"`{self.name} {arguments[0]}` did not finish: {error}.") from error
        if done.returncode:
            raise OcxError(f"`{self.name} {arguments[0]}` failed: {error_text(done.stderr)}")
        return done.stdout.decode(errors="replace")

    def image(self, name: str) -> Image:
        """Pulls one that is missing. A tag is never pulled a second time."""
        mark = paths.inside("images") / hashlib.sha256(name.encode()).hexdigest()
        try:
            found = self._inspect(name)
        except OcxError as absent:
            try:
                if name.startswith("localhost/") or name == EMPTY_IMAGE:
                    raise absent
                # Podman would take a name such as dir:tmp for a folder of the node's.
                self.run("pull", "--quiet", "docker://" * (self.name == "podman") + name, seconds=_PULL_SECONDS)
            except OcxError as error:
                raise OcxError(f'The image "{name}" cannot be had. Correct its name, or load it. {error}') from error
            mark.write_text(name)
            found = self._inspect(name)
        with suppress(FileNotFoundError):
            os.utime(mark)
        return found

    def _inspect(self, name: str) -> Image:
        found = json.loads(self.run("image", "inspect", name))[0]
        variables = (found.get("Config") or {}).get("Env") or []
        return Image(found["Id"], dict(each.split("=", 1) for each in variables if "=" in each))

    def provide_empty_image(self) -> None:
        with suppress(OcxError):
            self._inspect(EMPTY_IMAGE)
            return
        with io.BytesIO() as file:
            with tarfile.open(fileobj=file, mode="w") as tar:
                tar.addfile(tarfile.TarInfo("empty"))
            self.run("import", "-", EMPTY_IMAGE, stdin=file.getvalue())

    def remove_container(self, name: str) -> None:
        with suppress(OcxError):  # it has removed itself
            self.run("rm", "--force", *["--time=0"] * (self.name == "podman"), name)

    def remove_leftovers(self) -> None:
        """Those of this data folder whose workspace is gone. The others go with their workspace."""
        for name in self.run("ps", "--all", f"--filter=label={label()}", "--format={{.Names}}").split():
            if not (paths.scratch() / name.removeprefix("ocx-")).exists():
                self.remove_container(name)

    def remove_unused_images(self) -> None:
        """Only those that OCX pulled."""
        for mark in paths.inside("images").iterdir():
            if time.time() - mark.stat().st_mtime > _UNUSED_SECONDS:
                with suppress(OcxError):
                    self.run("rmi", mark.read_text())
                mark.unlink()

    def save(self, path: Path) -> None:
        paths.write_privately(path, json.dumps([self.name, *self.options]))

    @classmethod
    def saved(cls, path: Path) -> "Engine | None":
        with suppress(OSError, ValueError):
            name, *options = json.loads(path.read_bytes())
            return cls(name, tuple(options))
        return None


def label() -> str:
    return f"ocx.scratch={paths.scratch().name}"


def error_text(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").split())[-300:]


def installed() -> list[str]:
    wanted = os.environ.get("OCX_ENGINE", "").strip().lower()
    if wanted not in ("", "podman", "docker", "none"):
        raise OcxError("OCX_ENGINE must be podman, docker or none. Correct it, or unset it for the first that works.")
    return [name for name in ("podman", "docker") if wanted in ("", name) and shutil.which(name)]


def configurations(name: str) -> Iterator[Engine]:
    if account := Engine(name).account:
        try:
            has_home = Path(pwd.getpwuid(account).pw_dir).stat().st_uid == account
        except (KeyError, OSError):
            has_home = False
        if not has_home:
            raise OcxError("Under root it needs an ordinary account with a home. Put its id in OCX_CONTAINER_UID.")
    yield Engine(name)
    if name == "podman":
        yield Engine(name, _PLAIN_PODMAN)
