"""The fields of each message about a run."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from . import protected_files
from .constants import Kind, Outcome
from .schemas import Checkout, Command, Folder, Hash, Limits, Name, PatternName, RunUser, Schema, Text, Variable


class Protect(Schema):
    """Files that are taken from another check-in than the run's own."""

    checkin: Hash
    globs: list[str]
    anywhere: bool = False
    """Whether a glob with no slash inside it also matches a name in any folder."""

    def covers(self, path: str) -> bool:
        return protected_files.matcher(tuple(self.globs), self.anywhere)(path)


class Request(Schema):
    kind: ClassVar = Kind.RUN

    pattern: PatternName | None = None
    command: Command | None = None
    prompt: str = ""
    checkout: Checkout | None = None
    node: Name | None = None
    manual: bool = False
    env: dict[Variable, str] = {}
    homes: list[Name] = []
    user: RunUser | None = None
    limits: Limits = Field(default_factory=Limits)
    asker: Text | None = None
    cause: Text | None = None
    archive: Folder | None = None
    attempt: int | None = None
    protect: Protect | None = None

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.pattern is None) == (self.command is None):
            raise ValueError('needs either "pattern" or "command"')
        return self


class Start(Schema):
    kind: ClassVar = Kind.START

    run: Hash


class Stop(Schema):
    kind: ClassVar = Kind.STOP

    run: Hash
    note: str = ""


class Started(Schema):
    kind: ClassVar = Kind.STARTED

    run: Hash
    node: Name | None = None
    person: str | None = None
    command: list[str]
    limits: dict[str, Any]
    checkin: Hash | None = None
    pattern_version: Hash | None = None
    user: str | None = None


class KeptFile(Schema):
    name: str
    hash: Hash
    size: int


class Ended(Schema):
    kind: ClassVar = Kind.ENDED

    run: Hash
    outcome: Annotated[Outcome, Field(strict=False)]
    note: str | None = None
    exit: int | None = None
    limit: str | None = None
    seconds: float | None = None
    usage: dict[str, Any] | None = None
    log: Hash | None = None
    files: list[KeptFile] | None = None
    archive: Hash | None = None
    result: Hash | None = None
    left_out: dict[str, str] | None = None
    blocked: list[str] | None = None
    needs: str | None = None

    def with_error(self, why: str) -> Self:
        """Something went wrong after the program had ended."""
        outcome = Outcome.FAILED if self.outcome == Outcome.SUCCEEDED else self.outcome
        return self.model_copy(update={"outcome": outcome, "note": f"{self.note or ''} {why}".strip(), "archive": None})


AboutRun = Start | Stop | Started | Ended
ABOUT_RUN: dict[str, type[AboutRun]] = {shape.kind: shape for shape in (Start, Stop, Started, Ended)}
