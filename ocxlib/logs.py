"""What OCX's own processes print. A line about a run carries its id, on the server and on the node."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ocxlib import PACKAGES

from .errors import OcxError

_run: ContextVar[str] = ContextVar("run", default="")


@contextmanager
def about(run: str) -> Iterator[None]:
    before = _run.set(f" run={run[:64]}" if run.isalnum() else "")
    try:
        yield
    finally:
        _run.reset(before)


def _with_run(record: logging.LogRecord) -> bool:
    record.run = _run.get()
    return getattr(record, "status_code", 0) != 503  # that is an answer with its reason in it, and no failure


def configuration() -> dict[str, Any]:
    level = os.environ.get("OCX_LOG_LEVEL", "").strip().upper() or "WARNING"
    if level not in ("DEBUG", "INFO", "WARNING", "ERROR"):
        raise OcxError("OCX_LOG_LEVEL must be debug, info, warning or error. Correct it, or unset it.")
    ours = {name: {"level": level} for name in PACKAGES}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"plain": {"format": "{asctime} {levelname} {name}{run}: {message}", "style": "{"}},
        "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain", "filters": [_with_run]}},
        "root": {"handlers": ["console"], "level": "WARNING"},
        "loggers": {"django": {"handlers": [], "level": "ERROR"}, **ours},
    }
