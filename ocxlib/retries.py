"""For threads that must outlive any failure."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from .errors import OcxError

Result = TypeVar("Result")

log = logging.getLogger(__name__)
_said: dict[str, float] = {}


def attempt(step: Callable[[], Result]) -> Result | None:
    """A failure is logged, and one that repeats only once a minute."""
    try:
        return step()
    except Exception as error:
        if time.monotonic() - _said.get(str(error), -60.0) >= 60:
            if len(_said) > 100:
                _said.clear()
            _said[str(error)] = time.monotonic()
            log.warning("%s", error, exc_info=not isinstance(error, OcxError))
        return None
