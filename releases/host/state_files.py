"""Read the app host's own files. One that is damaged must not keep the other apps down."""

import logging
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

Content = TypeVar("Content")
log = logging.getLogger(__name__)


@cache
def _adapter(shape: type[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def read(shape: type[Content], path: Path) -> Content | None:
    try:
        content: Content = _adapter(shape).validate_json(path.read_bytes())  # type: ignore[arg-type]
    except FileNotFoundError:
        return None
    except ValidationError:
        log.warning("%s is damaged, and is passed over.", path)
        return None
    return content
