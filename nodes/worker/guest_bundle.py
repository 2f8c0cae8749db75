"""The programs that a run with a `user` finds on its path."""

import io
import zipfile
from functools import cache
from pathlib import Path

_FOLDER = Path(__file__).parent / "programs"
_FIRST_LINE = b"#!/usr/bin/python3 -IS\n"


@cache
def programs() -> dict[str, bytes]:
    return {
        "ocx": (_FOLDER / "ocx_inside.py").read_bytes(),
        "ocx-agent": _zipped("ocx_agent", "ocx_agent.py"),
        "ocx-ask": _zipped("asking.main", "asking/*.py", "asking/skills/*.json"),
    }


def _zipped(module: str, *globs: str) -> bytes:
    file = io.BytesIO()
    file.write(_FIRST_LINE)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("__main__.py", f"from programs.{module} import main\nraise SystemExit(main())\n")
        archive.writestr("programs/__init__.py", "")
        for path in (path for glob in ("calling.py", *globs) for path in sorted(_FOLDER.glob(glob))):
            archive.writestr(str(path.relative_to(_FOLDER.parent)), path.read_bytes())
    return file.getvalue()
