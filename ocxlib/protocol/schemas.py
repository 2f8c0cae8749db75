"""What messages and pages share: field types, limits, and errors put into words."""

import difflib
import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic_core import ErrorDetails

from . import globs
from .constants import AGENT_PREFIX, plain_name
from .hosts import Host


class Invalid(ValueError):
    """Its text names the field, and is a clause with no full stop."""

    def __init__(self, text: str, path: str = "", key: str = "") -> None:
        """`key` is an unknown one, in the object at `path`."""
        super().__init__(text)
        self.path, self.key = path, key


def must(holds: Callable[[Any], object], otherwise: str) -> AfterValidator:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(otherwise)
        return value

    return AfterValidator(check)


def _checkout(value: object) -> object:
    if value is False or (isinstance(value, str) and 0 < len(value.strip()) <= 200):
        return value.strip() if isinstance(value, str) else value
    raise ValueError("must name a branch, a tag or a hash, or be false for an empty folder")


def _stays_inside(path: str) -> bool:
    return len(path) <= 200 and not {"", ".", ".."} & set(path.split("/"))


def without(prefix: str) -> AfterValidator:
    """Takes it off as often as it stands, but leaves a lone one: whatever was read once must read the same again."""

    def bare(name: str) -> str:
        while name.startswith(prefix) and (rest := name.removeprefix(prefix).strip()):
            name = rest
        return name

    return AfterValidator(bare)


_SHORT = must(lambda text: 0 < len(text) <= 200, "must have 1 to 200 characters")
Text = Annotated[str, AfterValidator(str.strip), _SHORT]
NameGlob = Annotated[Text, must(globs.alternatives, f"must stand for 1 to {globs.MOST} globs. Use a * in it")]
Name = Annotated[str, AfterValidator(plain_name), _SHORT]
PatternName = Annotated[Name, without("run/")]
InnerPath = Annotated[str, must(_stays_inside, 'must be a relative path with no "." or ".." in it')]
Folder = Annotated[
    Text,
    AfterValidator(lambda path: path.removeprefix("./").rstrip("/ ").strip() or "."),
    must(lambda path: path == "." or _stays_inside(path), 'must be a relative path with no ".." in it'),
]
Hash = Annotated[Name, must(re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}").fullmatch, "must be a whole hash")]
Checkout = Annotated[str | Literal[False], PlainValidator(_checkout)]
Command = Annotated[list[str], must(lambda words: words and words[0].strip(), "is empty, and must name a program")]
Variable = Annotated[
    str,
    must(re.compile(r"[A-Za-z_][A-Za-z0-9_]*").fullmatch, "is not a variable's name"),
    must(lambda name: not name.startswith("OCX_"), "begins with OCX_, which is reserved"),
]
RunUser = Annotated[
    Text,
    must(
        re.compile(rf"{AGENT_PREFIX}[a-z0-9][a-z0-9._-]{{0,39}}").fullmatch,
        f"must be a run user, named {AGENT_PREFIX}NAME in small letters",
    ),
]
Amount = Annotated[int, Field(ge=1, le=1_000_000_000)]


class Schema(BaseModel):
    """Skips unknown keys, so that the protocol can grow."""

    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if cls.model_config.get("extra") == "forbid":
            for key in sorted(fields.keys() - cls.model_fields.keys()):
                meant = difflib.get_close_matches(key[:40].lower(), cls.model_fields, 1)
                hint = f'did you mean "{meant[0]}"?' if meant else f"the keys are {', '.join(cls.model_fields)}"
                if "limits" in cls.model_fields and key.lower() in (*Limits.model_fields, "timeout"):
                    hint = f'did you mean "{key.lower().replace("timeout", "seconds")}" inside "limits"?'
                raise Invalid(f'has the unknown key "{key[:80]}" ({hint})', key=key)
        return {key: value for key, value in fields.items() if value is not None}

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            errors = error.errors()[:3]
            key = getattr(errors[0].get("ctx", {}).get("error"), "key", "")
            raise Invalid("; ".join(map(_in_words, errors)), _path(errors[0]), key) from error

    @classmethod
    def read_stored(cls, fields: dict[str, Any]) -> Self:
        """For JSON that is read again and again. Callers share the answer, so they must not change its lists."""
        found: Self = _read_stored(cls, json.dumps(fields))
        return found

    def fields(self) -> dict[str, Any]:
        """What was given, as JSON."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)


@lru_cache(32)
def _read_stored(schema: type[Schema], text: str) -> Any:
    return schema.read(json.loads(text))


class StrictSchema(Schema):
    """Refuses unknown keys, because a typo must not loosen a sandbox."""

    model_config = ConfigDict(extra="forbid")


Network = list[Annotated[Name, must(Host.read, "")]]


class Limits(StrictSchema):
    seconds: Amount = 3600
    wait_seconds: Amount = 86400
    memory_mb: Amount = 2048
    processes: Annotated[int, Field(ge=1, le=1_000_000)] = 512
    cpus: Annotated[float, Field(ge=0.01, le=4096)] | None = None
    disk_mb: Amount = 4096
    output_mb: Amount = 256
    tokens: Amount | None = None
    network: Network = []
    no_password: bool = False
    own_thread: bool = False
    branch: Annotated[Text, must(re.compile(r"[^\s\\]+").fullmatch, "must have no spaces")] | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.no_password and (self.branch or self.own_thread):
            other = "branch" if self.branch else "own_thread"
            raise ValueError(f'has both "no_password" and "{other}", which contradict each other')
        return self


_NEEDS = {
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    **dict.fromkeys(("int_parsing", "int_from_float"), "a whole number"),
    "float_parsing": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "list_type": "a list in square brackets",
    "dict_type": "an object in braces",
    "model_type": "an object in braces",
}


def _path(error: ErrorDetails) -> str:
    return ".".join(str(step)[:80] for step in error["loc"] if step != "[key]")


def _in_words(error: ErrorDetails) -> str:
    path = _path(error)
    subject = f'"{path}"' if path else "the block"
    if error["type"] == "missing":
        return f"{subject} is missing"
    if error["type"] in _NEEDS:
        return f"{subject} must be {_NEEDS[error['type']]}"
    return f"{subject} {re.sub('^(Value error,|Input|List|String) ', '', error['msg'])}"
