"""The command line of each part."""

import os
import signal
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ocxweb import broker, ext, folders
from ocxweb.fossil import program
from ocxweb.site import Site, app_ports

# -P keeps the working folder off the path, where a checkout's own `runs` would shadow ours.
_PYTHON = [sys.executable, "-P", "-m"]
OCX = [*_PYTHON, "ocxweb"]


@dataclass(frozen=True)
class Part:
    name: str
    command: list[str]
    env: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    stop: signal.Signals = signal.SIGTERM


def local_token_file() -> Path:
    return folders.inside("nodes/local") / "token"


def all_of(site: Site) -> list[Part]:
    """In the order in which they start. They stop in the opposite one."""
    celery = os.environ | {"PYTHONWARNINGS": "ignore:You're running the worker with superuser"}
    celery["CELERY_SKIP_CHECKS"] = "1"  # they would load every page and the admin site
    node = celery | {"OCX_URL": site.url, "OCX_TOKEN": local_token_file().read_text()}
    redis = ["--port", "0", "--unixsocket", str(folders.redis_socket()), "--unixsocketperm", "700", "--save", ""]
    web = [f"--bind=127.0.0.1:{port}" for port in (site.port, *app_ports())]
    # One process, because the apps live in it. A thread is made only when all the others are busy.
    web += ["--workers=1", "--worker-class=gthread", "--threads=160", "--graceful-timeout=3"]
    web += ["--keep-alive=30", "--no-control-socket", "--log-level=warning"]
    worker = ["--app=ocxweb.celery", *broker.worker_arguments(broker.SERVER_QUEUE, 1), "--pool=solo"]
    return [
        *fossil_server(site),
        Part("redis", ["redis-server", *redis, "--dir", str(folders.inside("redis")), "--hz", "2"]),
        Part("web", [*_PYTHON, "gunicorn", "ocxweb.wsgi", *web], stop=signal.SIGQUIT),
        Part("sync", [*OCX, "sync"]),
        Part("worker", [*_PYTHON, "celery", *worker], celery, signal.SIGKILL),
        Part("node", [*OCX, "node", "up"], node, signal.SIGUSR2),
    ]


def fossil_server(site: Site) -> list[Part]:
    served = site.served_here
    if not served:
        return []
    what = [str(served[0].path)]
    if len(served) > 1:
        links = folders.inside("fossil/served")
        wanted = {links / f"{project.name}.fossil": project.path for project in served}
        for link in links.iterdir():
            if wanted.get(link) != link.resolve():
                link.unlink()
        for link in wanted.keys() - set(links.iterdir()):
            link.symlink_to(wanted[link])
        what = [str(links), "--notfound", f"/{served[0].name}/"]
    command = [program.executable(), "server", *what, "--localhost", "--nojail", "--port", str(site.fossil_port)]
    command += ["--extroot", str(ext.root())]
    return [Part("fossil", command, program.environment(folders.inside("fossil")))]
