"""For threads that must outlive any failure."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from . import disks
from .errors import OcxError

Result = TypeVar("Result")

log = logging.getLogger(__name__)
_logged_at: dict[str, float] = {}


def attempt(step: Callable[[], Result]) -> Result | None:
    """A failure is logged, and one that repeats only once a minute."""
    try:
        return step()
    except Exception as error:
        if time.monotonic() - _logged_at.get(str(error), -60.0) >= 60:
            if len(_logged_at) > 100:
                _logged_at.clear()
            _logged_at[str(error)] = time.monotonic()
            log.warning("%s", error, exc_info=not (isinstance(error, OcxError) or disks.is_cause_of(error)))
        return None
