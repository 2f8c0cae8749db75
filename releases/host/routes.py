"""Show the proxy what is served, in a folder that it reads at each request. A switch is then one rename.

The proxy is never reloaded, because that would close every app's WebSockets.

- `static/NAME` leads to the files of a public static app, and `services/NAME` to a folder that names a public app's
  socket in `sockets/`. NAME is a host name, or stands for a port.
- `sockets/PROJECT@APP` leads to the served release's socket, for a request that was meant for the one before.
- `known/NAME` exists for every host name of an app or a preview.
"""

import shutil
from pathlib import Path

from ocxlib import paths

STATIC, SERVICES, SOCKETS, KNOWN = "static", "services", "sockets", "known"
CHUNKED = "-c"
"""Added to a socket's name, for a request whose body has no stated length."""


def served_socket(app_key: tuple[str, str]) -> str:
    return "@".join(app_key)


class Routes:
    def __init__(self) -> None:
        self._top = paths.routes()
        self._links: dict[str, Path] = {}
        self.remove()
        self._top.mkdir(0o700)
        for name in (STATIC, SERVICES, SOCKETS, KNOWN):
            (self._top / name).mkdir()

    def show(self, known: list[str], direct: dict[str, tuple[str, Path]], sockets: dict[tuple[str, str], str]) -> None:
        links = {f"{KNOWN}/{name}": Path("/dev/null") for name in known}
        links |= {f"{folder}/{name}": target for name, (folder, target) in direct.items()}
        for end in ("", CHUNKED):
            links |= {f"{SOCKETS}/{served_socket(key)}{end}": Path(name + end) for key, name in sockets.items()}
        for name in self._links.keys() - links.keys():
            (self._top / name).unlink(missing_ok=True)
            del self._links[name]
        for name, target in links.items() - self._links.items():
            (new := self._top / "new").unlink(missing_ok=True)
            new.symlink_to(target)
            new.replace(self._top / name)
            self._links[name] = target

    def remove(self) -> None:
        shutil.rmtree(self._top, ignore_errors=True)
