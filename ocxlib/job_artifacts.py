"""The server's store of jobs' artifacts: one tar archive for each job, named by its SHA-256, and kept for a time."""

from pathlib import Path

from . import paths


def folder_of(project: str) -> Path:
    return paths.inside(f"artifacts/{project}")


def path_of(project: str, digest: str) -> Path:
    return folder_of(project) / f"{digest}.tar"


def prune(days: float, megabytes: float) -> None:
    """The size is that of each project's."""
    for folder in paths.inside("artifacts").iterdir():
        paths.prune(folder.glob("*.tar"), days * 86400, int(megabytes * (1 << 20)))
