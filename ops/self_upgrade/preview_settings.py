"""Django's settings inside OCX's own preview."""

import os

from ocxweb.settings import *  # noqa: F403
from ocxweb.settings import MIDDLEWARE

PREVIEW_OF = os.environ["OCX_CHECKIN"]
MIDDLEWARE = [*MIDDLEWARE, "releases.own.visiting.as_visitor"]
