"""Start Caddy."""

import json
import os
import re
import subprocess

from ocxlib import host_checks, paths
from ocxlib.errors import OcxError

from . import configuration

OLDEST = (2, 6, 2)
# It chatters until it has read the level of its log in the configuration.
_QUIETLY = """exec "$@" 2> >(grep --line-buffered -v '^{"level":"info"' >&2)"""


def version() -> tuple[int, ...]:
    try:
        printed = subprocess.run([host_checks.caddy(), "version"], capture_output=True, text=True).stdout
    except OSError as error:
        raise OcxError(
            f"{host_checks.caddy()} is not installed. Run scripts/setup, or install the package caddy."
        ) from error
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", printed)
    if not found or (numbers := tuple(map(int, found.groups()))) < OLDEST:
        raise OcxError("Caddy is older than 2.6.2. Run scripts/install-caddy, or name a newer one in OCX_CADDY.")
    return numbers


def command() -> list[str]:
    """Writes the configuration that it names."""
    home = paths.inside("proxy")
    paths.write_privately(home / "caddy.json", json.dumps(configuration.build(version()), indent=1) + "\n")
    # It would write to the account's home, and its placeholders could read whatever else the environment holds.
    own = [f"{name}={home}" for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")]
    own += [f"{name}={value}" for name, value in os.environ.items() if re.fullmatch("PATH|SSL_CERT_.*", name)]
    run = [host_checks.caddy(), "run", "--config", str(home / "caddy.json")]
    return ["env", "-i", "-C", str(paths.scratch()), *own, "bash", "-c", _QUIETLY, "bash", *run]
