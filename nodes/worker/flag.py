"""A file by which a node's main process tells its slots something."""

from contextlib import suppress
from pathlib import Path

_ROOM = 200


class Flag:
    """The file is made ahead and then only renamed, so that it can be set on a full disk."""

    def __init__(self, path: Path) -> None:
        self._path, self._spare = path, path.with_suffix(".spare")

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
        self._spare.write_text(" " * _ROOM)

    def set(self, why: str = "") -> None:
        if self.is_set():
            return
        with suppress(FileNotFoundError):  # the node's folder is gone
            self._spare.touch()
            with self._spare.open("r+") as file:
                file.write(why)
            self._spare.rename(self._path)

    def is_set(self) -> bool:
        return self._path.exists()

    @property
    def why(self) -> str:
        return self._path.read_text().strip()
