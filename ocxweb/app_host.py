"""`ocx app-host`."""

import logging.config
import resource
import signal
import threading

import click

from ocxlib import logs, paths, site
from ocxlib.errors import OcxError
from ocxlib.sandbox import delegation
from ops.self_upgrade.preview import OcxPreview
from releases.host import pool
from releases.host.main import AppHost


@click.command()
def app_host() -> None:
    """Run only the app host, which keeps the apps and their previews running."""
    logging.config.dictConfig(logs.configuration())
    delegation.obtain()
    idle_seconds = site.number("OCX_PREVIEW_IDLE_SECONDS", 600)
    if not (lock := paths.Lock.if_free(paths.inside("locks") / "apps")):
        raise OcxError(f"An app host is already running on {paths.data()}. Stop it first.")
    # Each connection to a service takes two descriptors, and the usual soft limit is 1,024.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with lock:
        host = AppHost(pool.TYPES | {"ocx": OcxPreview}, idle_seconds)
        for each in (signal.SIGINT, signal.SIGTERM):
            # In a thread, because a handler must not wait for a lock that the code it interrupted holds.
            signal.signal(each, lambda *_: threading.Thread(target=host.stop).start())
        host.run()
