"""The command line of each service."""

import os
import signal
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ocxlib import OCX_COMMAND, paths
from ocxlib.fossil import ext, http_server, program
from ocxlib.site import Site, fossil_pages, variable
from ocxweb.proxy import caddy

PROXY = "proxy"


@dataclass(frozen=True)
class Service:
    name: str
    command: list[str]
    env: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    stop: signal.Signals = signal.SIGTERM


def local_token_file() -> Path:
    return paths.inside("nodes/local") / "token"


def all_of(site: Site) -> list[Service]:
    node = os.environ | {"OCX_URL": f"http://127.0.0.1:{site.port}", "OCX_TOKEN": local_token_file().read_text()}
    node["OCX_NODE_SOCKET"] = str(paths.socket("web"))
    redis = ["--port", "0", "--unixsocket", str(paths.socket("redis")), "--unixsocketperm", "700", "--save", ""]
    private = Service("redis", ["redis-server", *redis, "--dir", str(paths.inside("redis")), "--hz", "1"])
    return [
        *fossil_server(site),
        *([] if site.variables.get("OCX_REDIS_URL") else [private]),
        web(),
        # One process: both mostly wait, and an import from git has a process of its own.
        Service("worker", [*OCX_COMMAND, "worker", "--with-sync"], stop=signal.SIGKILL),
        Service("node", [*OCX_COMMAND, "node", "up"], node, signal.SIGUSR2),
    ]


def web() -> Service:
    return Service("web", [*OCX_COMMAND, "web", "--supervised"], stop=signal.SIGQUIT)


def for_apps() -> list[Service]:
    """They need neither Django nor the mirror."""
    return [Service(PROXY, caddy.command()), Service("apps", [*OCX_COMMAND, "app-host"])]


def fossil_server(site: Site) -> list[Service]:
    served = site.served_here
    if not served:
        return []
    links = paths.inside(f"fossil/{http_server.OTHERS}")
    # The first is at the top, and under its name too, unless that would hide one of its own pages.
    named = served[1:] if len(served) == 1 or served[0].name in fossil_pages() else served
    wanted = {links / f"{project.folder or project.name}.fossil": project.path for project in named}
    for link in links.iterdir():
        if wanted.get(link) != link.resolve():
            link.unlink()
    for link in wanted.keys() - set(links.iterdir()):
        link.symlink_to(wanted[link])
    command = [sys.executable, "-I", "-S", http_server.__file__, site.bind, str(site.fossil_port)]
    command += [program.executable(), "http", str(served[0].path), "--nojail", "--extroot", str(ext.root())]
    # Or it would send a browser from the proxy's https:// to http://.
    command += ["--https"] * variable("OCX_PUBLIC_FOSSIL_URL").lower().startswith("https")
    return [Service("fossil", command, program.environment(paths.inside("fossil")))]
