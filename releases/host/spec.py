"""What to serve, and where an app keeps things."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import plain_secret
from ocxlib.protocol.pages import App
from ocxlib.protocol.schemas import Invalid

_SECRET_BYTES = 64 << 10


class Unhealthy(OcxError):
    """The release cannot answer requests."""


@dataclass(frozen=True)
class Spec:
    """One release, either served or as a preview. The two share no data and no secret."""

    project: str
    app: str
    release: str
    preview: bool
    archive: str = field(compare=False)
    checkin: str = field(compare=False)
    fields: dict[str, Any] = field(compare=False)
    """Those of the app's page when the release was staged."""
    hosts: tuple[str, ...] = field(default=("localhost",), compare=False)
    """The names under which it is asked for."""

    @cached_property
    def settings(self) -> App:
        try:
            return App.read(self.fields)
        except Invalid as error:  # a later release of OCX may have staged it
            raise Unhealthy(f"The installed OCX cannot read its settings: {error}. Install a newer one.") from error

    @property
    def app_key(self) -> tuple[str, str]:
        return self.project, self.app

    @property
    def data(self) -> Path:
        return previews_of(*self.app_key) / self.release if self.preview else folder_of(*self.app_key) / "data"

    def secrets(self) -> dict[str, str]:
        store = Secrets(self.project, self.app, self.preview)
        names = self.settings.preview_secrets if self.preview else self.settings.secrets
        if missing := sorted(set(names) - set(store.names())):
            whose = "preview secret" if self.preview else "secret"
            raise Unhealthy(f"The {whose} {', '.join(missing)} is not set. An admin sets it in the app's settings.")
        return {name: store.read(name) for name in names}


def folder_of(project: str, app: str, name: str = "") -> Path:
    return paths.inside(f"apps/{project}/{app}/{name}")


def previews_of(project: str, app: str) -> Path:
    return folder_of(project, app, "previews")


def preview_label(secret_key: str, release: str) -> str:
    return "preview-" + hashlib.blake2b(release.encode(), key=secret_key.encode()[:64], digest_size=12).hexdigest()


class Secrets:
    """One file for each, on the serving host. They never reach Fossil or a node."""

    def __init__(self, project: str, app: str, preview: bool) -> None:
        self._folder = folder_of(project, app, "preview-secrets" if preview else "secrets")

    def names(self) -> list[str]:
        return sorted(path.name for path in self._folder.glob("[!.]*"))

    def read(self, name: str) -> str:
        return self._path(name).read_text(errors="surrogateescape").removesuffix("\n")

    def write(self, name: str, typed: str) -> None:
        value = plain_secret(typed)
        if not value or "\0" in value or len(value.encode()) > _SECRET_BYTES:
            raise OcxError(f"A secret is text of at most {_SECRET_BYTES >> 10} KiB, and is not empty. Type it again.")
        paths.write_privately(self._path(name), value + "\n")

    def remove(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", name):
            raise OcxError(f'"{name[:80]}" cannot name a secret. Use letters, digits and underscores.')
        return self._folder / name
