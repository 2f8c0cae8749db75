"""The command line of each part."""

import os
import signal
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ocxweb import broker, ext, folders
from ocxweb.fossil import doorway, program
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
    node = _for_celery() | {"OCX_URL": f"http://127.0.0.1:{site.port}", "OCX_TOKEN": local_token_file().read_text()}
    redis = ["--port", "0", "--unixsocket", str(folders.redis_socket()), "--unixsocketperm", "700", "--save", ""]
    private = Part("redis", ["redis-server", *redis, "--dir", str(folders.inside("redis")), "--hz", "2"])
    return [
        *fossil_server(site),
        *([] if site.variables.get("OCX_REDIS_URL") else [private]),
        web(site),
        Part("sync", [*OCX, "sync"]),
        worker(site),
        Part("node", [*OCX, "node", "up"], node, signal.SIGUSR2),
    ]


def _for_celery() -> dict[str, str]:
    # Django's checks would load every page and the admin site.
    return os.environ | {"PYTHONWARNINGS": "ignore:You're running the worker with superuser", "CELERY_SKIP_CHECKS": "1"}


def web(site: Site) -> Part:
    hosts = {site.bind} | ({"127.0.0.1"} if site.bind != "0.0.0.0" else set())
    options = [f"--bind={host}:{port}" for host in sorted(hosts) for port in (site.port, *app_ports())]
    # One process, because the apps live in it. A thread is made only when all the others are busy.
    options += ["--workers=1", "--worker-class=gthread", "--threads=160", "--graceful-timeout=3"]
    options += ["--keep-alive=30", "--no-control-socket", "--log-level=warning"]
    # A proxy may come from any address, and a client that claims TLS falsely harms only itself.
    options += ["--forwarded-allow-ips=*", "--forwarder-headers="]
    return Part("web", [*_PYTHON, "gunicorn", "ocxweb.wsgi", *options], stop=signal.SIGQUIT)


def worker(site: Site) -> Part:
    options = ["--app=ocxweb.celery", *broker.worker_arguments(broker.SERVER_QUEUE, 1), "--pool=solo"]
    return Part("worker", [*_PYTHON, "celery", *options], _for_celery(), signal.SIGKILL)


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
    command = [sys.executable, "-I", "-S", doorway.__file__, site.bind, str(site.fossil_port)]
    command += [program.executable(), "http", *what, "--nojail", "--extroot", str(ext.root())]
    # Or it would send a browser from the proxy's https:// to http://.
    command += ["--https"] * site.variables.get("OCX_PUBLIC_FOSSIL_URL", "").strip().lower().startswith("https")
    return [Part("fossil", command, program.environment(folders.inside("fossil")))]
