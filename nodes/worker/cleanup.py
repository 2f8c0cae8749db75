"""Remove what would otherwise grow on a node."""

import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from ocxweb import folders

from . import passing
from .container import clean_up
from .engines import Engine
from .station import Station
from .workspace import Workspace

_ORPHAN_SECONDS = 7 * 86400


def tidy(station: Station, engine: Engine | None) -> None:
    held = {path.name for path in folders.inside("nodes").glob("*/runs/*")}
    for root in folders.scratch().iterdir():  # of a run whose record is gone
        with suppress(FileNotFoundError):
            is_old = time.time() - root.stat().st_mtime > _ORPHAN_SECONDS
            if is_old and re.fullmatch(r"[0-9a-f]{32}", root.name) and root.name not in held:
                clean_up(Workspace(root))
    passing.sweep()
    if engine:
        engine.remove_leftovers()
        engine.remove_unused_images()
    sources = station.client.hello().sources
    for path in station.clones.iterdir() if sources else ():
        if path.name.partition(".")[0] not in {"", *(source.code for source in sources)}:
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
