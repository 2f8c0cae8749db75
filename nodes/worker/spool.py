"""A node's entry on disk for each run that it holds, so that a crash loses no result.

A slot locks its entry. An entry that no one has locked belongs to a slot that died or could not report.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from nodes import wire
from ocxlib import atomic_files, disks, paths
from ocxlib.errors import DiskFull, OcxError
from ocxlib.protocol.apis import Tokens
from ocxlib.protocol.output import LOG_BYTES, clip
from ocxlib.sandbox import temp_workspace
from ocxlib.sandbox.container import clean_up
from ocxlib.sandbox.workspace import Workspace

from .client import Client, Dropped, Gone, TooLarge
from .log_file import LogFile

_CHUNK_BYTES = 700 << 10  # in base64, still under the 1 MiB that a proxy often allows
_LOOK_SECONDS = 0.05
_ROOM_SECONDS = 0.5
_MOST_DROPS = 20


@dataclass(frozen=True)
class SpoolEntry:
    folder: Path
    lease_id: wire.LeaseId

    @classmethod
    def create(cls, spool: Path, lease_id: wire.LeaseId) -> tuple["SpoolEntry", paths.Lock]:
        """Returns it with its lock, and shows it to others only once it is locked."""
        with atomic_files.temporary(spool, is_folder=True) as temp:
            (temp / "hold.json").write_text(lease_id.model_dump_json())
            (temp / "log").touch()
            lock = paths.Lock(temp / "lock")
            return cls(temp.rename(spool / lease_id.claim), lease_id), lock

    @classmethod
    def all(cls, spool: Path) -> list["SpoolEntry"]:
        found = []
        for path in spool.glob("[!.]*/hold.json"):
            with suppress(FileNotFoundError, ValueError):  # removed meanwhile, or cut short by a power failure
                found.append(cls(path.parent, wire.LeaseId.model_validate_json(path.read_bytes())))
        return found

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @cached_property
    def output(self) -> LogFile:
        return LogFile(self.log)

    @property
    def archive(self) -> Path:
        return self.folder / "archive.tar"

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts.tar"

    @property
    def fetch_failure(self) -> Path:
        return self.folder / "fetch-failure"

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(paths.scratch() / self.lease_id.claim)

    def take_over(self) -> paths.Lock | None:
        with suppress(FileNotFoundError):
            return paths.Lock.if_free(self.folder / "lock")
        return None

    def keep(self, result: wire.Result) -> None:
        paths.write_privately(self.folder / "result.json", result.model_dump_json())

    def keep_when_there_is_room(self, result: wire.Result, gives_up: Callable[[], bool]) -> None:
        """Its workspace goes first, since that may be what fills the disk. The node's beats keep its lease."""
        while not gives_up():
            with suppress(DiskFull), disks.naming():
                if self.output.flush():
                    return self.keep(result)
            self._clean_up()
            time.sleep(_ROOM_SECONDS)
        return self.keep(result)

    @contextmanager
    def packing(self, path: Path) -> Iterator[BinaryIO]:
        """Half an archive would keep the disk full, and with it the report that lets this entry go."""
        try:
            with disks.naming(), path.open("w+b") as file:
                yield file
        except DiskFull:
            path.unlink(missing_ok=True)
            raise OcxError(f"The node's disk has no room for its {path.stem}. Make room, or keep less.") from None

    def await_output(self, over: threading.Event, offset: int, seconds: float, *, is_behind: bool) -> bool:
        """Waits for output past the offset, but no longer than this. Returns whether the program is over."""
        deadline = time.monotonic() + seconds
        while not over.wait(0.02 if is_behind else _LOOK_SECONDS):
            with suppress(FileNotFoundError):
                if time.monotonic() > deadline or self.log.stat().st_size > offset:
                    return False
        return True

    def send_output(
        self, client: Client, offset: int, after: int | None = None, tokens: Tokens | None = None, is_over: bool = False
    ) -> wire.Progress:
        with self.log.open("rb") as log:
            log.seek(offset)
            data = log.read(_CHUNK_BYTES)
        return client.log(
            wire.Output(lease_id=self.lease_id, offset=offset, data=data, after=after, tokens=tokens, is_over=is_over)
        )

    def report(self, client: Client, why_no_result: str, *, wants_next: bool = False) -> wire.Assignment | None:
        """Cleans up, and reports the result or that there is none. Raises Unreachable to be tried again.

        With `wants_next` it may return the slot's next run. If the server then only queues the result, the entry stays.
        """
        if not self.folder.exists():
            return None
        result, answer = self._result(), wire.Finished()
        # Other jobs wait for a job's end, so that does not wait for its files to be deleted.
        if not (is_job := result and result.ended.steps is not None):
            self._clean_up()
        try:
            answer = self._send_result(client, result, why_no_result, wants_next)
        except Gone:
            with self.log.open("rb") as file:
                if log := clip(file) + self._unsaved():
                    with suppress(TooLarge):
                        client.late(wire.Late(lease_id=self.lease_id, log=log))
        finally:
            if is_job:
                self._clean_up()
        if not answer.queued:
            self.remove()
        return answer.next

    def _clean_up(self) -> None:
        clean_up(self.workspace)
        temp_workspace.sweep()  # its trial's

    def _unsaved(self) -> bytes:
        """The last line of a late log, which is all that the server still takes of a lost run."""
        result = self._result()
        push = result and result.push
        changed = len(push.files) + len(push.stored) + len(push.removed) if push else 0
        lost = ["the changes that it had not pushed"] * bool(changed) + ["its kept files"] * bool(
            result and result.files
        )
        return f"\n[ocx] The run was lost, and with it {' and '.join(lost)}.\n".encode() if lost else b""

    def remove(self) -> None:
        atomic_files.remove(self.folder.rename(atomic_files.name_in(self.folder.parent)))

    def _send_result(
        self, client: Client, result: wire.Result | None, why_no_result: str, wants_next: bool
    ) -> wire.Finished:
        size = self.log.stat().st_size
        with suppress(TooLarge):
            if size > LOG_BYTES or (size and not result):
                offset = self.send_output(client, size, is_over=True).offset
                while offset < size:
                    offset = self.send_output(client, offset, is_over=True).offset
        if not result:
            cause = self.fetch_failure.read_text(errors="replace") if self.fetch_failure.exists() else ""
            client.abandon(self.lease_id, why_no_result, cause)
            return wire.Finished()
        uploads = [self.archive] * bool(result.ended.archive) + [self.artifacts] * bool(result.ended.artifacts)
        for path in uploads:
            result = self._upload(client, result, path)
        try:
            # What is costly to send is sent once.
            wants_next = wants_next and not (result.push or result.files or uploads)
            return client.finish(result.model_copy(update={"wants_next": wants_next}))
        except TooLarge:  # sending it again would hold the slot for ever
            why = "A proxy refused its log, files and changes as too large, and they are lost. Raise the proxy's limit."
            return client.finish(
                wire.Result(
                    lease_id=self.lease_id, ended=result.ended.with_error(why), log=(result.log or b"")[-65536:]
                )
            )

    def _upload(self, client: Client, result: wire.Result, path: Path) -> wire.Result:
        try:
            with path.open("rb") as file:
                client.upload(self.lease_id, path.stem, file)
        except (TooLarge, Dropped, FileNotFoundError) as error:
            if isinstance(error, Dropped) and self._may_upload_again(client):
                raise
            note = f"Its {path.stem} could not be uploaded. Check the server's disk and its proxy's limit. {error}"
            ended = result.ended.with_error(note).model_copy(update={"artifacts": None})
            return result.model_copy(update={"ended": ended})
        return result

    def _may_upload_again(self, client: Client) -> bool:
        """A proxy may drop a large body without a word. Only drops count at which a small call gets through."""
        stop = self.send_output(client, self.log.stat().st_size, is_over=True).stop
        with (self.folder / "drops").open("ab") as drops:
            drops.write(b".")
            return not stop and drops.tell() < _MOST_DROPS

    def _result(self) -> wire.Result | None:
        with suppress(FileNotFoundError, ValueError):
            return wire.Result.model_validate_json((self.folder / "result.json").read_bytes())
        return None
