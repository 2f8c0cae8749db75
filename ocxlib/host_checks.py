"""What `ocx up` needs from the machine."""

import errno
import re
import shutil
import socket
import sys
import time
from pathlib import Path

from . import paths, site
from .errors import OcxError
from .fossil import program

_PACKAGES = {"bwrap": "bubblewrap", "setpriv": "util-linux", "prlimit": "util-linux"}
_OLDEST_FOSSIL = (2, 21)


def caddy() -> str:
    own = Path(sys.prefix, "libexec/caddy")  # from scripts/install-caddy
    return site.variable("OCX_CADDY") or (str(own) if own.exists() else "caddy")


def program_problems(*, for_server: bool = True) -> list[str]:
    needed = {program.executable(): "fossil"} | _PACKAGES
    needed |= {"redis-server": "redis-server"} if for_server and not site.variable("OCX_REDIS_URL") else {}
    needed |= {caddy(): "caddy"} if for_server else {}
    problems = [
        f"{name} is not installed. Run scripts/setup, or install the package {package}."
        for name, package in needed.items()
        if not shutil.which(name)
    ]
    if shutil.which(program.executable()):
        version = re.search(rb"(\d+)\.(\d+)", program.run("version", home=paths.inside("fossil")))
        if not version or (int(version[1]), int(version[2])) < _OLDEST_FOSSIL:
            problems.append("Fossil is older than 2.21. Install a newer one, and name it in OCX_FOSSIL.")
    return problems


def check_port(address: str, port: int, option: str) -> None:
    deadline = time.monotonic() + 2  # the services of an `ocx up` that was just killed may still be going
    while True:
        try:
            socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET).close()
        except OSError as error:
            if error.errno == errno.EADDRNOTAVAIL:
                raise OcxError(f"{address} is no address of this machine. Correct --bind.") from error
            if time.monotonic() > deadline:
                cause = "is closed to this account" if isinstance(error, PermissionError) else "is already in use"
                raise OcxError(f"Port {port} {cause}. Choose another with {option}.") from error
            time.sleep(0.1)
        else:
            return
