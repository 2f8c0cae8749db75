"""The same, on a real PostgreSQL that lasts as long as this process."""

import atexit
import os
from contextlib import ExitStack

from core import database
from tests.settings import *  # noqa: F403
from tests.support.services import postgresql

_server = ExitStack()
atexit.register(_server.close)
os.environ["DATABASE_URL"] = _server.enter_context(postgresql())
DATABASES = {"default": database.setting(pooled=False)}
del os.environ["DATABASE_URL"]
