"""Artifacts on their way into Fossil. One push is one transaction of Fossil's, so each is kept small."""

from collections.abc import Iterable

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, cards
from ocxlib.fossil.push import push
from ocxlib.fossil.repository import Repository

from . import artifact_escape, origin

_BYTES, _ARTIFACTS = 8 << 20, 400


class Batch:
    def __init__(self, repository: Repository, login: str) -> None:
        self.repository, self.login = repository, login
        self.notes: dict[str, str] = {}
        """On what is left out or changed, by its name."""
        self._contents: dict[str, bytes] = {}
        self._commits: dict[str, str] = {}
        self._bytes = 0

    def __contains__(self, name: str) -> bool:
        return name in self._contents

    def add(self, content: bytes, commit: str = "") -> str:
        """Returns its hash. A check-in names its `commit`."""
        if self._bytes > _BYTES or len(self._contents) >= _ARTIFACTS:
            self.flush()
        name = cards.name_of(content)
        if not self.repository.blobs([name]):
            self._contents[name] = content
            self._bytes += len(content)
        if commit:
            self._commits[name] = commit
        return name

    def add_objects(self, contents: Iterable[bytes]) -> list[str]:
        """Git's own, as files. Returns their hashes."""
        return [self.add(artifact_escape.wrap(each)) for each in contents]

    def add_tags(self, *tags: artifacts.Tag) -> None:
        self.add(artifacts.Control(date=artifacts.next_date(), user=self.login, tags=tags).encode())

    def flush(self) -> None:
        origin.add_notes(self.repository, self.notes)
        if self._contents:
            push(self.repository, self.login, list(self._contents.values()), paths.inside("fossil"))
        for blob in self.repository.blobs(self._commits):
            if not (blob.indexed or blob.shunned):
                commit = self._commits[blob.hash]
                raise OcxError(
                    f"Fossil does not take commit {commit} for a check-in. Please report this as a bug in OCX."
                )
        self.notes.clear()
        self._contents, self._commits, self._bytes = {}, {}, 0
