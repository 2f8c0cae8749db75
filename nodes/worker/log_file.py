"""A run's log on its node. It never fills the disk, and a full disk does not end the run."""

import io
from pathlib import Path
from typing import BinaryIO

from ocxlib import disks
from ocxlib.protocol.output import LOG_BYTES, clip

_HELD_BYTES = LOG_BYTES // 4  # so that the cut's mark is within the end that Fossil keeps
_CUT = b"\n[ocx] %d bytes are cut here, because the node's disk is nearly full.\n"


class LogFile:
    """What the disk has no room for waits in memory, and of much only the end."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0
        self._held, self._cut = bytearray(), 0
        self.is_followed = False
        """A session's turns are read from the file, so it may use the room that a mere log must leave."""

    def write(self, chunk: bytes) -> None:
        self._held += chunk
        if self._size <= LOG_BYTES or not (disks.is_full if self.is_followed else disks.is_low)(self._path):
            self.flush()
        self._cut += max(len(self._held) - _HELD_BYTES, 0)
        del self._held[:-_HELD_BYTES]

    def flush(self) -> bool:
        """Whether there was room. It writes all or nothing."""
        if unwritten := self._unwritten():
            with self._path.open("ab", buffering=0) as file:
                self._size = file.tell()
                try:
                    is_whole = file.write(unwritten) == len(unwritten)
                except OSError as error:
                    if not disks.is_cause_of(error):
                        raise
                    is_whole = False
                if not is_whole:
                    file.truncate(self._size)
                    return False
            self._held, self._cut = bytearray(), 0
        return True

    def open(self) -> BinaryIO:
        """For reading, with what is not on the disk."""
        if self.flush():
            return self._path.open("rb")
        with self._path.open("rb") as file:
            return io.BytesIO(clip(file, 16 * LOG_BYTES) + self._unwritten())

    def _unwritten(self) -> bytes:
        return _CUT % self._cut * bool(self._cut) + self._held
