"""Django's settings inside OCX's own preview."""

import os

from .settings import *  # noqa: F403
from .settings import MIDDLEWARE

PREVIEW_OF = os.environ["OCX_CHECKIN"]
MIDDLEWARE = [*MIDDLEWARE, "ops.self_upgrade.preview_middleware.as_visitor"]
