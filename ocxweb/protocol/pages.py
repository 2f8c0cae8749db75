"""The wiki pages that configure OCX."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from . import finder
from .shapes import Checkout, Command, Invalid, Limits, Name, StrictShape, Text, Variable, must
from .words import Kind, plain_name

GROUPS = ("developers", "admins", "anyone")


def _stays_inside(path: str) -> bool:
    return len(path) <= 200 and not {"", ".", ".."} & set(path.split("/"))


InnerPath = Annotated[str, must(_stays_inside, 'must be a relative path with no "." or ".." in it')]
Glob = Annotated[Text, AfterValidator(lambda glob: glob.removeprefix("./"))]
# Fossil's logins differ by case, so only the groups are folded.
Asker = Annotated[Text, AfterValidator(lambda who: who.lower() if who.lower() in GROUPS else who)]


class Page(StrictShape):
    kind: ClassVar[Kind]
    prefix: ClassVar[str]

    @classmethod
    def from_text(cls, text: str) -> Self:
        found = finder.find(text)
        if found is None:
            raise Invalid(f'it has no json block with "ocx": 1 and "kind": "{cls.kind}"')
        if isinstance(found, finder.NearMiss):
            raise Invalid(str(found))
        if found.fault or found.kind != cls.kind:
            raise Invalid(found.fault or f'"kind" must be "{cls.kind}"')
        return cls.read(found.fields)


class Pattern(Page):
    kind: ClassVar = Kind.PATTERN
    prefix: ClassVar = "run/"

    command: Command | None = None
    checkout: Checkout | None = None
    env: dict[Variable, str] = {}
    files: dict[InnerPath, str] = {}
    labels: list[Name] = []
    ask: list[Asker] = ["developers"]
    manual: bool = False
    keep: list[Glob] = []
    limits: Limits = Limits()
    hosted: bool = True
    memory: Literal["read", "write"] = "read"
    image: Text | None = None
    secrets: list[Text] = []
    homes: list[Name] = []
    user: Text | None = None
    session: bool = False
    stdin: Any = None
    answer: Any = None
    on: list[Text] = []
    mention: bool = False
    person: bool = False

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if self.command is None and not self.person:
            raise ValueError('needs "command"')
        return self


class Node(Page):
    kind: ClassVar = Kind.NODE
    prefix: ClassVar = "node/"

    labels: list[Name] = []
    slots: Annotated[int, Field(ge=0, le=256)] = 2
    paused: bool = False
    patterns: list[Name] | None = None
    users: list[Text] | None = None


def key(page_name: str) -> str:
    """`run/test` for `Run/ Test`, and nothing for a page that configures nothing."""
    folder, _, name = page_name.partition("/")
    prefix = plain_name(folder) + "/"
    return prefix + plain_name(name) if prefix in (Pattern.prefix, Node.prefix) and name.strip() else ""
