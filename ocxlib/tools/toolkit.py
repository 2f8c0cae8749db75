"""What tools share: kinds of argument, bounded answers, and waiting."""

import threading
import time
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Found = TypeVar("Found")

Offset = Annotated[int, Field(ge=-(2**40), le=2**40, description="Where to begin. A negative one counts from the end.")]
Characters = Annotated[int, Field(ge=100, le=1_000_000, description="How much text to return at most.")]
Wait = Annotated[float, Field(ge=0, description="Seconds to wait for a change. One call waits 60 at most.")]
More = Annotated[str | None, Field(description="How to get the rest, if there is more.")]
Names = Annotated[list[str], BeforeValidator(lambda given: given.split(",") if isinstance(given, str) else given)]
"""A form and a shell give them as one text, with commas."""

CHARACTERS = 8000
ROWS = 30

_LONGEST_WAIT = 60
_waiters = threading.Semaphore(32)


class Record(BaseModel):
    """Part of an answer. Every field is always there."""

    model_config = ConfigDict(from_attributes=True, json_schema_serialization_defaults_required=True)


def about(text: str, **more: Any) -> Any:
    return Field(description=text, **more)


def inner_path(typed: str) -> str:
    return "/".join(part for part in typed.strip().replace("\\", "/").split("/") if part not in ("", "."))


def start_at(offset: int, length: int) -> int:
    return min(offset, length) if offset >= 0 else max(length + offset, 0)


def more_after(end: int, length: int, unit: str) -> str | None:
    return f"{length - end:,} more {unit}: call again with offset {end}." if end < length else None


def part_of(text: str, offset: int, characters: int) -> tuple[str, str | None]:
    """It ends with a whole line where it can."""
    start = start_at(offset, len(text))
    end = start + characters
    if end < len(text):
        end = text.rfind("\n", start + characters // 2, end) + 1 or end
    return text[start:end], more_after(end, len(text), "characters")


def rows_of(rows: Any, length: int, offset: int, unit: str, most: int = ROWS) -> tuple[list[Any], str | None]:
    start = start_at(offset, length)
    return list(rows[start : start + most]), more_after(start + most, length, unit)


def until(look: Callable[[], Found], is_news: Callable[[Found], object], seconds: float) -> Found:
    """Each waiter holds one of the web server's threads, so past 32 of them the answer comes at once."""
    deadline, pause, found = time.monotonic() + min(seconds, _LONGEST_WAIT), 0.02, look()
    if not is_news(found) and _waiters.acquire(blocking=False):
        try:
            while not is_news(found) and time.monotonic() < deadline:
                time.sleep(pause := min(pause * 1.3, 0.5))
                found = look()
        finally:
            _waiters.release()
    return found
