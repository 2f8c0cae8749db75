"""`site.json` in the data folder: the attached projects, the home project first, and the ports."""

import re
from pathlib import Path

from pydantic import BaseModel, ValidationError

from . import folders
from .errors import OcxError


class Attached(BaseModel):
    name: str
    path: Path
    url: str = ""
    """Where someone else serves it. Empty if `ocx up` does."""


class Site(BaseModel):
    format: int = 1
    projects: list[Attached] = []
    port: int = 8000
    fossil_port: int = 8080

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def served_here(self) -> list[Attached]:
        return [project for project in self.projects if not project.url]

    def project(self, name: str) -> Attached:
        for project in self.projects:
            if project.name == name:
                return project
        raise OcxError(f'There is no project "{name}". Attach one with `ocx up REPO.fossil`.')

    def fossil_url(self, name: str) -> str:
        folder = f"/{name}" if len(self.served_here) > 1 else ""
        return self.project(name).url or f"http://127.0.0.1:{self.fossil_port}{folder}"

    def add(self, path: Path, url: str = "") -> None:
        name = re.sub(r"[^a-z0-9]+", "-", path.stem.lower()).strip("-")[:50] or "project"
        added = Attached(name=name, path=path.resolve(), url=url)
        for project in self.projects:
            if project.path == added.path or (project.name == name and not project.path.exists()):
                project.path, project.url = added.path, url
                return
            if project.name == name:
                raise OcxError(f'The project "{name}" is already {project.path}. Rename {path.name}, then attach it.')
        self.projects.append(added)

    def save(self) -> None:
        folders.write_privately(folders.data() / "site.json", self.model_dump_json(indent=2) + "\n")


_loaded: tuple[bytes, Site] = (b"", Site())


def load(folder: Path | None = None) -> Site:
    """Shared between callers: change a copy."""
    global _loaded
    path = (folder or folders.data()) / "site.json"
    try:
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        if content != _loaded[0] or not content:
            _loaded = (content, Site.model_validate_json(content))
    except FileNotFoundError:
        return Site()
    except ValidationError as error:
        fault = error.errors()[0]
        raise OcxError(f"{path} is not valid at {fault['loc']}: {fault['msg']}. Correct the file.") from error
    return _loaded[1]
