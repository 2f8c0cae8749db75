"""`site.json` in the data folder: the attached projects, the home project first, and the ports."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from . import paths
from .errors import OcxError
from .fossil import program

ADDRESS_VARIABLES: tuple[str, ...] = ("OCX_PUBLIC_URL", "OCX_PUBLIC_FOSSIL_URL", "OCX_APPS_DOMAIN", "OCX_APPS_PORTS")
ADDRESS_VARIABLES += ("OCX_ACME_EMAIL", "OCX_ACME_URL", "OCX_ACME_BIND", "OCX_ACME_HTTP_PORT")
LASTING_VARIABLES: tuple[str, ...] = ("DATABASE_URL", "OCX_REDIS_URL", "OCX_WEBHOOK_URL", "OCX_WEBHOOK_SECRET")
LASTING_VARIABLES += ("OCX_EMAIL_URL", "OCX_EMAIL_FROM", "OCX_EMAIL_OUTCOMES", "OCX_WEBHOOK_HOSTS")
LASTING_VARIABLES += ("OCX_OIDC_ISSUER", "OCX_OIDC_CLIENT_ID", "OCX_OIDC_CLIENT_SECRET", "OCX_OIDC_NAME")
LASTING_VARIABLES += ("OCX_CONTAINER_UID",)
"""These hold until they are set anew. A command that lacked one would use another database, or tell no one."""


def project_name(typed: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", typed.lower()).strip("-")[:50].rstrip("-")


def fossil_pages() -> set[str]:
    listed = program.run("help", "--www", home=paths.inside("fossil")).decode()
    return {*re.findall(r"(?<!\S)/([\w.-]+)", listed), "json"}


class Attached(BaseModel):
    name: str
    path: Path
    url: str = ""
    """Where someone else serves it. Empty if `ocx up` does."""
    folder: str = ""
    """Its folder on Fossil's port, where that is not its name."""

    def earlier_data_folder(self) -> Path | None:
        """The one that was moved or copied here, for a file from before `saved_in`."""
        before, is_here = self.path.parent.parent, (paths.data() / "projects" / self.path.name).exists()
        was_ours = not os.access(self.path, os.F_OK) or os.access(before / "site.json", os.F_OK)
        return before if is_here and was_ours and self.path.parent.name == "projects" else None


class Site(BaseModel):
    model_config = ConfigDict(extra="allow")  # the installed supervisor must keep what a later release has added

    format: int = 1
    projects: list[Attached] = []
    codes: dict[str, str] = {}
    """By name, Fossil's id of each project that was ever attached. Data, secrets and tokens are kept by that name."""
    saved_in: Path | None = None
    """The data folder. If that is moved or copied, the repositories inside go with it."""
    port: int = 8000
    fossil_port: int = 8080
    bind: str = "127.0.0.1"
    web_host: str = ""
    fossil_host: str = ""
    supervised: bool = False
    """`ocx up` runs the services, and not compose or the like."""
    variables: dict[str, str] = {}
    """The addresses that `ocx up` was given, so that a command in another shell uses the same."""
    told_redis_password: str | None = None
    """The digest of the one that an earlier release told to every node. None until this release has started."""

    @model_validator(mode="after")
    def _moved_here(self) -> Self:
        for project in self.projects:
            before = self.saved_in or project.earlier_data_folder()
            if before and project.path.is_relative_to(before):
                project.path = paths.data() / project.path.relative_to(before)
        self.saved_in = self.saved_in and paths.data()
        return self

    @property
    def host(self) -> str:
        """What links name, unless a proxy is in front."""
        return "127.0.0.1" if self.bind == "0.0.0.0" else self.bind

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    @property
    def names(self) -> set[str]:
        return {project.name for project in self.projects}

    @property
    def served_here(self) -> list[Attached]:
        return [project for project in self.projects if not project.url]

    def project(self, name: str) -> Attached:
        for project in self.projects:
            if project.name == name:
                return project
        raise OcxError(f'There is no project "{name}". Attach one with `ocx up REPO.fossil`.')

    def fossil_url(self, name: str, public: str = "") -> str:
        """`public` is where a proxy shows the Fossil that `ocx up` starts. The first project is at its top."""
        project, top = self.project(name), public or f"http://{self.fossil_host or self.host}:{self.fossil_port}"
        return project.url or (top if project is self.served_here[0] else f"{top}/{project.folder or name}")

    def add(self, path: Path, url: str = "") -> None:
        name = project_name(path.stem) or "project"
        added = Attached(name=name, path=path.resolve(), url=url)
        for project in self.projects:
            if project.path.resolve() == added.path or (project.name == name and not project.path.exists()):
                if not project.path.exists() and (wal := Path(f"{project.path}-wal")).exists() and wal.stat().st_size:
                    raise OcxError(
                        f"{wal} was left behind, and may hold the last writes to {name}. If nothing has written to "
                        f"{path} since it was moved, move that file to {path}-wal. Otherwise delete it."
                    )
                project.path, project.url = added.path, url
                return
            if project.name == name:
                raise OcxError(f'The project "{name}" is already {project.path}. Rename {path.name}, then attach it.')
        self.projects.append(added)
        self.choose_folders()

    def check_name(self, name: str, code: str = "") -> None:
        """Before a repository is attached under it. A new one has no code yet."""
        if self.codes.get(name, code) != code:
            raise OcxError(
                f'Another repository was the project "{name}", and this one would get its data, secrets and tokens. '
                f'Choose another name, or allow that by deleting it under "codes" in {paths.data() / "site.json"}.'
            )

    def choose_folders(self) -> None:
        """A project at /wiki/ would hide that page of the first project."""
        pages = fossil_pages() if self.served_here[1:] else set()
        for project in self.served_here[1:]:
            if project.name in pages:
                project.folder = f"{project.name}_project"

    @property
    def redis_password_digest(self) -> str:
        password = urlsplit(self.variables.get("OCX_REDIS_URL", "")).password
        return hashlib.sha256(password.encode()).hexdigest() if password else ""

    @property
    def redis_warning(self) -> str:
        """Why a node may get past its own user."""
        if not self.variables.get("OCX_REDIS_URL"):
            return ""
        if not self.redis_password_digest:
            return "OCX_REDIS_URL has no password, so a node that was removed can still use Redis. Give Redis one."
        if self.told_redis_password in (None, self.redis_password_digest):
            return "An earlier version told Redis's password to every node. Change it in Redis and in OCX_REDIS_URL."
        return ""

    def save(self) -> None:
        self.saved_in = paths.data()
        paths.write_privately(paths.data() / "site.json", self.model_dump_json(indent=2) + "\n")


_loaded: tuple[Path, str, Site] = (Path(), "", Site())


def load() -> Site:
    """Shared between callers: change a copy."""
    global _loaded
    path = paths.data() / "site.json"
    try:
        content = path.read_bytes().decode("utf-8-sig", errors="replace")
        if (path, content) != _loaded[:2]:
            _loaded = (path, content, Site.model_validate_json(content))
    except FileNotFoundError:
        paths.require_data()
        return Site()
    except ValidationError as error:
        first = error.errors()[0]
        raise OcxError(f"{path} is not valid at {first['loc']}: {first['msg']}. Correct the file.") from error
    return _loaded[2]


def variable(name: str) -> str:
    return (os.environ[name] if name in os.environ else load().variables.get(name, "")).strip()


def number(name: str, default: int, most: int = 86400) -> float:
    with suppress(ValueError):
        if 1 <= (found := float(variable(name) or default)) <= most:
            return found
    raise OcxError(f"{name} must be a number from 1 to {most}. Correct it, or unset it for {default}.")


def redis_url() -> str:
    """Of the shared Redis, if there is one."""
    typed = variable("OCX_REDIS_URL")
    try:
        fits = not typed or (typed.startswith(("redis://", "rediss://")) and urlsplit(typed).port != 0)
    except ValueError:
        fits = False
    if not fits:
        raise OcxError(
            "OCX_REDIS_URL must be redis://:PASSWORD@HOST:PORT, or rediss:// for TLS, with the password's "
            "special characters percent-encoded. Correct it, or set it to nothing."
        )
    return typed


def lasting_variables() -> dict[str, str]:
    return {name: value for name in LASTING_VARIABLES if (value := variable(name))}


def private_paths() -> list[Path]:
    """What no container may see, even where it lies among the system's files."""
    repositories = (Path(f"{project.path}{end}") for project in load().projects for end in ("", "-wal"))
    return [paths.data(), paths.scratch(), *repositories]


def app_ports() -> range:
    """Where there is no wildcard DNS, each app and preview gets one of these."""
    typed = variable("OCX_APPS_PORTS")
    found = re.fullmatch(r"(\d{1,5})\s*[-\u2013:]\s*(\d{1,5})", typed)
    ports = range(int(found[1]), int(found[2]) + 1) if found else range(0)
    if typed and not (2 <= len(ports) <= 500 and ports[0] > 0 and ports[-1] < 65536):
        raise OcxError("OCX_APPS_PORTS must be a range of 2 to 500 ports, such as 9000-9019. Correct it, or unset it.")
    return ports
