"""A pattern, as the tools and the REST API give it."""

from typing import Any

from core.accounts.people import Actor
from ocxlib.tools.toolkit import Record, about

from .models import Pattern


class PatternRecord(Record):
    name: str
    version: str
    may_ask: bool
    description: str | None = about("This and the next two need the right to read the wiki.")
    settings: dict[str, Any] | None
    fault: str | None

    @classmethod
    def of(cls, pattern: Pattern, actor: Actor) -> "PatternRecord":
        page = (pattern.prose, pattern.settings, pattern.fault or None) if actor.can("j") else (None, None, None)
        may_ask = pattern.is_open_to(actor.sender)
        return cls(
            name=pattern.name,
            version=pattern.version,
            may_ask=may_ask,
            description=page[0],
            settings=page[1],
            fault=page[2],
        )
