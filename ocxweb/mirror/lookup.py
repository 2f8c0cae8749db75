"""Find a row by what a person has at hand: its hash, the start of it, or the address of its page."""

import re
from typing import TypeVar

from django.db.models import Model, QuerySet

from ocxweb.errors import NotFound

Row = TypeVar("Row", bound=Model)


def hash_in(typed: str) -> str:
    """The hash or prefix that this is, or that this address ends with. Nothing if there is none."""
    text = typed.strip().strip("[]<>`").lower()
    found = re.findall(r"(?:^|[/=])(?:#?(?:forum|r)?)([0-9a-f]{4,64})(?=$|[/?&#])", text)
    return found[-1] if found and ("/" in text or found == [text]) else ""


def by_prefix(rows: QuerySet[Row], field: str, typed: str, what: str, stored_after: str = "") -> Row:
    """`stored_after` is what the field holds before the hash."""
    prefix = hash_in(typed)
    if not prefix:
        raise NotFound(
            f'"{typed.strip()[:80]}" names no {what}. Give its hash, four or more of its first digits, or its URL.'
        )
    found = list(
        rows.filter(**{f"{field}__gte": stored_after + prefix, f"{field}__lt": stored_after + prefix + "g"})[:2]
    )
    if len(found) > 1:
        raise NotFound(f"More than one {what} begins with {prefix}. Give more digits.")
    if not found:
        raise NotFound(f"No {what} that you may see begins with {prefix}. Check the id and the project.")
    return found[0]
