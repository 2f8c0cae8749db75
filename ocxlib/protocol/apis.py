"""A pattern's `apis`: the services that its program calls through the node, which holds their keys."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from .hosts import Host
from .schemas import Schema, StrictSchema, Text, Variable, must

MOST = 8
HOP_HEADERS = ("connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade")
"""They are about one connection, so nothing passes them on."""
_URL = re.compile(r"(https?)://([^/*]+)((?:/[\w.~%!$&'()+,;=:@-]*)*)", re.ASCII | re.IGNORECASE)


def _url(typed: str) -> str:
    try:
        if found := _URL.fullmatch(typed):
            return f"{found[1].lower()}://{Host.read(found[2])}{found[3].rstrip('/')}"
    except ValueError:
        pass
    raise ValueError("must be an address such as https://api.example.org/v1, with no login, ? or #")


Header = Annotated[
    Text,
    must(re.compile(r"[A-Za-z0-9_-]+").fullmatch, "must be a header's name, such as Authorization, with no colon"),
    must(lambda name: name.lower() not in (*HOP_HEADERS, "host", "content-length"), "cannot carry a key"),
]


Price = Annotated[float, Field(ge=0, le=1_000_000)]


class Prices(StrictSchema):
    """For a million tokens."""

    input: Price
    output: Price
    cached: Price | None = None
    cache_write: Price | None = None

    def of(self, tokens: "Tokens", written: int) -> float:
        """`written` is the part of the input that went into the cache."""
        cached = tokens.cached_tokens * (self.input if self.cached is None else self.cached)
        fresh = (tokens.input_tokens - tokens.cached_tokens) * self.input
        surcharge = 0 if self.cache_write is None else written * (self.cache_write - self.input)
        return (cached + fresh + surcharge + tokens.output_tokens * self.output) / 1e6


class Api(StrictSchema):
    url: Annotated[Text, AfterValidator(_url)]
    secret: Variable | None = None
    header: Header | None = None
    prefix: Annotated[str, must(re.compile(r"([!-~][ -~]{0,99})?").fullmatch, 'must be text such as "Bearer "')] = ""
    prices: Prices | None = None

    @model_validator(mode="after")
    def _knows_where_its_key_goes(self) -> Self:
        if bool(self.secret) != bool(self.header) or (self.prefix and not self.secret):
            raise ValueError('needs both "secret" and "header", or neither if the API takes no key')
        if self.prefix.lower() in ("bearer", "basic", "token"):
            raise ValueError(f'needs a space at the end of its "prefix": "{self.prefix} "')
        return self


Apis = Annotated[dict[Variable, Api], Field(max_length=MOST)]


def secrets_of(apis: dict[str, Api]) -> list[str]:
    return list(dict.fromkeys(api.secret for api in apis.values() if api.secret))


Count = Annotated[int, Field(ge=0, lt=10**15)]


class Tokens(Schema):
    """What a node has measured, alike for every API."""

    input_tokens: Count = 0
    cached_tokens: Count = 0
    """The part of the input that was read from a cache."""
    output_tokens: Count = 0
    thinking_tokens: Count = 0
    """The part of the output that was thinking."""

    def as_usage(self) -> dict[str, Any]:
        return self.model_dump() | {"measured": True}

    @classmethod
    def in_usage(cls, usage: dict[str, Any] | None) -> Self | None:
        return cls.read(usage) if usage and usage.get("measured") else None
