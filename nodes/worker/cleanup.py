"""Remove what would otherwise grow on a node."""

import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from ocxlib import paths
from ocxlib.sandbox import temp_workspace, toolchains
from ocxlib.sandbox.container import clean_up
from ocxlib.sandbox.engines import Engine
from ocxlib.sandbox.workspace import Workspace

from . import cache_store
from .context import NodeContext

_ORPHAN_SECONDS = 7 * 86400


def remove_leftovers(context: NodeContext, engine: Engine | None) -> None:
    held = {path.name for path in paths.inside("nodes").glob("*/runs/*")}
    for root in paths.scratch().iterdir():  # of a run whose entry is gone
        with suppress(FileNotFoundError):
            is_old = time.time() - root.stat().st_mtime > _ORPHAN_SECONDS
            if is_old and re.fullmatch(r"[0-9a-f]{32}", root.name) and root.name not in held:
                clean_up(Workspace(root))
    temp_workspace.sweep()
    toolchains.remove_unused()
    cache_store.remove_unused()
    if engine:
        engine.remove_leftovers()
        engine.remove_unused_images()
    sources = context.client.hello().sources
    for path in context.clones.iterdir() if sources else ():
        if path.name.partition(".")[0] not in {"", *(source.code for source in sources)}:
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
