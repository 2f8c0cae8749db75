"""The app host in the test's own process."""

import shutil
import threading

from ocxlib import paths
from ops.self_upgrade.preview import OcxPreview
from releases.host import pool
from releases.host.main import AppHost


class HostInThread:
    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        for name in ("releases", "apps"):
            shutil.rmtree(paths.inside(name))

    def start(self):
        self.host = AppHost(pool.TYPES | {"ocx": OcxPreview}, idle_seconds=600)
        self._thread = threading.Thread(target=self.host.run)
        self._thread.start()
        return self

    def stop(self):
        self.host.stop()
        self._thread.join()
