"""The programs that a run with a `user` finds on its path."""

import io
import zipfile
from functools import cache
from pathlib import Path

_TOP = Path(__file__).parents[2]
_FIRST_LINE = b"#!/usr/bin/python3 -IS\n"


@cache
def programs() -> dict[str, bytes]:
    return {
        "ocx": (_TOP / "nodes/guest/ocx_command.py").read_bytes(),
        "ocx-agent": _zipped("nodes.guest.agent", "nodes/guest/agent.py"),
        "ocx-ask": _zipped("knowledge.ask.main", "knowledge/ask/*.py", "knowledge/ask/skills/*.json"),
    }


def _zipped(module: str, *globs: str) -> bytes:
    """One executable file. The sources are read and never imported, since they run in the container."""
    paths = {path for glob in ("nodes/guest/clients.py", "nodes/guest/model.py", *globs) for path in _TOP.glob(glob)}
    paths |= {_TOP / folder / "__init__.py" for path in paths for folder in path.relative_to(_TOP).parents[:-1]}
    file = io.BytesIO()
    file.write(_FIRST_LINE)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("__main__.py", f"from {module} import main\nraise SystemExit(main())\n")
        for path in sorted(filter(Path.exists, paths)):
            archive.writestr(str(path.relative_to(_TOP)), path.read_bytes())
    return file.getvalue()
