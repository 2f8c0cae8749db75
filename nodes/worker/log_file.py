"""A run's log on its node, which never fills the disk: the result must still fit."""

from pathlib import Path

from ocxlib import disks
from ocxlib.protocol.output import LOG_BYTES

_CUT = b"\n[ocx] %d bytes are cut here, because the node's disk is nearly full.\n"


class LogFile:
    """Once the disk is low, only the end of a long log is kept, in memory until `close`."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("ab", buffering=0)
        self._end, self._held = bytearray(), 0

    def write(self, chunk: bytes) -> None:
        if self._held or (self._file.tell() > LOG_BYTES and disks.is_low(self._path)):
            self._held += len(chunk)
            self._end += chunk
            del self._end[: -LOG_BYTES // 4]  # so the cut's mark is in what Fossil keeps
        else:
            self._file.write(chunk)

    def close(self) -> None:
        with self._file:
            cut = self._held - len(self._end)
            self._file.write(_CUT % cut * bool(cut) + self._end)
