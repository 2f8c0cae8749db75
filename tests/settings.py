"""The product's settings, on a data folder that is removed afterwards."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

for name in [name for name in os.environ if name.startswith("OCX_") and name not in ("OCX_FOSSIL", "OCX_CADDY")]:
    del os.environ[name]
for name in ("DATABASE_URL", "DOCKER_HOST", "CONTAINER_HOST"):
    os.environ.pop(name, None)
os.environ["OCX_ENGINE"] = "none"  # a test that wants Podman gives it a store of its own
# Not pytest's folders: run as root, the containers' account could not walk into them.
os.environ["OCX_SCRATCH"] = tempfile.mkdtemp(prefix="ocx-", dir="/var/tmp" if Path("/var/tmp").is_dir() else None)
os.chmod(os.environ["OCX_SCRATCH"], 0o711)  # noqa: PTH101
os.environ["OCX_DATA"] = os.environ["OCX_SCRATCH"] + "/data"
atexit.register(shutil.rmtree, os.environ["OCX_SCRATCH"], ignore_errors=True)

from ocxweb.settings import *  # noqa: E402, F403

WHITENOISE_AUTOREFRESH = True  # or each test client would begin by listing every static file
