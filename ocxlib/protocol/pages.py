"""The wiki pages that configure OCX."""

import re
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from croniter import croniter
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from . import message_finder
from .apis import Apis, Count, secrets_of
from .caches import Cache
from .constants import Kind, plain_name
from .program_io import Answer, Input, Stdin
from .schemas import (
    Checkout,
    Command,
    Folder,
    Hash,
    InnerPath,
    Invalid,
    Limits,
    Name,
    NameGlob,
    Network,
    PatternName,
    RunUser,
    StrictSchema,
    Text,
    Variable,
    must,
)
from .toolchains import Install, Packages

GROUPS = ("developers", "admins", "anyone")


_SHORT_NAME = r"[a-z0-9][a-z0-9-]{0,39}"
HOME_NAME = r"[a-z0-9][a-z0-9_-]{0,63}"
Home = Annotated[Name, must(re.compile(HOME_NAME).fullmatch, "may have only letters, digits and dashes")]
Domain = Annotated[
    Name,
    AfterValidator(lambda name: re.sub(r"^https?://|[./]+$", "", name)),
    must(
        re.compile(r"([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z][a-z0-9-]*").fullmatch,
        "must be a host name such as www.example.org, with no port or path",
    ),
]
UrlPath = Annotated[
    Text,
    AfterValidator(lambda path: "/" + path.removeprefix("/")),
    must(re.compile(r"(?!.*://)[!-~]{1,200}").fullmatch, "must be a path such as /health, with no spaces or host"),
]
Image = Annotated[
    Text,
    must(
        re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII).fullmatch,
        "must be an image's name, such as docker.io/library/python:3.13",
    ),
    must(lambda name: "://" not in name, "must have no https:// or docker://"),
]
Script = Annotated[str, must(str.strip, "is empty, and must be a shell command")]
Glob = Annotated[NameGlob, AfterValidator(lambda glob: re.sub(r"^(\./\s*)+", "", glob) or "*")]
FilePath = Annotated[
    Folder,
    BeforeValidator(lambda path: path.lstrip(" /") if isinstance(path, str) else path),
    must(".".__ne__, "must name a file"),
]
# Fossil's logins differ by case, so only the groups are folded.
Asker = Annotated[Text, AfterValidator(lambda who: who.lower() if who.lower() in GROUPS else who)]


def cron_times(line: str, after: Any) -> croniter:
    """croniter would draw a new time for an R at each look. Its H draws the same one for each line."""
    fixed, count = re.subn(r"(?i)\br\b", "H", line)
    return croniter(fixed, after, hash_id=line if count else None)  # with an id it would move @daily too


def _is_cron_line(line: str) -> bool:
    """Some lines are well formed, and name no day that ever comes."""
    try:
        return len(line.split()) in (1, 5) and bool(cron_times(line, 0).get_next(float))
    except ValueError:
        return False


def _is_zone(name: str) -> bool:
    try:
        return bool(ZoneInfo(name))
    except (KeyError, ValueError, OSError):
        return False


@cache
def _zones() -> dict[str, str]:
    return {plain_name(each): each for each in available_timezones()}


TimeZone = Annotated[
    Text,
    AfterValidator(lambda name: name if _is_zone(name) else _zones().get(plain_name(name).replace(" ", "_"), name)),
    must(_is_zone, "must name a time zone, such as Europe/Berlin or UTC"),
]

WorkerName = Annotated[
    Name,
    must(re.compile(r"[a-z0-9][a-z0-9_-]{0,39}").fullmatch, "may have up to 40 letters, digits and dashes"),
    must(lambda name: name not in ("web", "ocx", "migrate", "schedule"), "is a name that the log uses. Choose another"),
]
CronLine = Annotated[
    Text,
    AfterValidator(lambda line: " ".join(line.split())),
    must(
        _is_cron_line,
        'is no cron line. Give the minute, hour, day, month and weekday, as in "30 2 * * *", or "@daily"',
    ),
]


class Page(StrictSchema):
    kind: ClassVar[Kind]
    prefix: ClassVar[str]

    @classmethod
    def name_error(cls, project: str, name: str) -> str:
        """Why no page of this kind may have this name, or nothing."""
        return ""

    def patterns_named(self) -> list[str]:
        """Those of its own project that it cannot do without."""
        return []

    @classmethod
    def from_text(cls, text: str) -> Self:
        found = message_finder.find(text)
        if found is None:
            raise Invalid(f'it has no json block with "ocx": 1 and "kind": "{cls.kind}"')
        if isinstance(found, message_finder.NearMiss):
            raise Invalid(str(found))
        if found.fault or found.kind != cls.kind:
            raise Invalid(found.fault or f'"kind" must be "{cls.kind}"')
        return cls.read(found.fields)


class Pattern(Page):
    kind: ClassVar = Kind.PATTERN
    prefix: ClassVar = "run/"

    command: Command | None = None
    pipeline: FilePath | None = None
    checkout: Checkout | None = None
    history: Literal["none", "git", "fossil"] = "none"
    env: dict[Variable, str] = {}
    files: dict[InnerPath, str] = {}
    labels: list[Name] = []
    ask: list[Asker] = ["developers"]
    manual: bool = False
    keep: list[Glob] = []
    limits: Limits = Limits()
    hosted: bool = True
    memory: Literal["read", "write"] = "read"
    borrow_critic: bool = False
    image: Image | None = None
    packages: Packages = []
    cache: Cache | None = None
    """What to keep for later runs, with `paths` and `key`."""
    install: Install | None = None
    """How its program gets into /opt/program, with `packages`, `run`, `network` and `env`."""
    toolchain_of: PatternName | None = None
    secrets: list[Variable] = []
    apis: Apis = {}
    homes: list[Home] = []
    user: RunUser | None = None
    session: bool = False
    rounds: Annotated[int, Field(ge=0, le=10)] = 0
    stdin: Stdin = Input()
    answer: Answer | None = None
    branches: list[NameGlob] = []
    tags: list[NameGlob] = []
    on: list[NameGlob] = []
    paths: list[Glob] = []
    paths_ignore: list[Glob] = []
    cancel_superseded: Literal["auto", "always", "never"] = "auto"
    on_tags: list[NameGlob] = []
    schedule: CronLine | None = None
    time_zone: TimeZone = "UTC"
    mention: bool = False
    person: bool = False
    take: list[Asker] = ["developers"]
    jobs_of: list[PatternName] = []

    def patterns_named(self) -> list[str]:
        return [name for name in (self.toolchain_of, *self.jobs_of) if name and name != "*"]

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.command or self.pipeline or self.person or self.jobs_of):
            raise ValueError('needs "command", "pipeline" or "person"')
        if self.pipeline and (self.command or self.checkout is False):
            raise ValueError('has "pipeline", and so needs a checkout and can have no "command"')
        if (self.pipeline or self.jobs_of) and (self.person or self.user or self.session or self.answer):
            raise ValueError('is for jobs, and so can have no "person", "user", "session" or "answer"')
        if self.person and (self.command or self.image or self.user or self.secrets or self.homes):
            raise ValueError('has "person", and so can have no "command", "image", "user", "secrets" or "homes"')
        if self.person and (self.packages or self.cache or self.install or self.apis):
            raise ValueError('has "person", and so can have no "packages", "cache", "install" or "apis"')
        for name in sorted(self.apis.keys() & {*self.env, *self.secrets}):
            raise ValueError(f'sets {name} in "apis", so remove it from "{"env" if name in self.env else "secrets"}"')
        for name in sorted({*secrets_of(self.apis)} & {*self.secrets}):
            raise ValueError(f'keeps {name} from the program with "apis", so remove it from "secrets"')
        if self.toolchain_of and (self.packages or self.cache or not self.user):
            raise ValueError('has "toolchain_of", and so needs a "user" and can have no "packages" or "cache"')
        if (self.paths or self.paths_ignore) and not self.on:
            raise ValueError('has "paths" or "paths_ignore", which only filter the check-ins of "on". Add "on"')
        return self


class Node(Page):
    kind: ClassVar = Kind.NODE
    prefix: ClassVar = "node/"

    labels: list[Name] = []
    slots: Annotated[int, Field(ge=0, le=256)] = 2
    paused: bool = False
    patterns: list[PatternName] | None = None
    users: list[Text] | None = None
    strength: Annotated[int, Field(ge=0, le=1000)] = 0

    @classmethod
    def name_error(cls, project: str, name: str) -> str:
        fits = re.fullmatch(_SHORT_NAME, name)
        return "" if fits else "a node's name may have up to 40 letters, digits and dashes"


class Task(Page):
    kind: ClassVar = Kind.TASK
    prefix: ClassVar = "task/"

    check: PatternName
    checkout: Text | None = None
    protected: list[Glob] | None = None
    """None stands for the usual test files."""
    guard: bool = False
    """The check only guards against breaking something, so it may pass before any change."""
    solution: Hash | None = None

    def patterns_named(self) -> list[str]:
        return [self.check]


class Branch(Page):
    kind: ClassVar = Kind.BRANCH
    prefix: ClassVar = "branch/"

    checks: list[PatternName] = []
    approvals: Annotated[int, Field(ge=0, le=20)] = 0

    def patterns_named(self) -> list[str]:
        return self.checks

    @staticmethod
    def is_meant_by(text: str) -> bool:
        """Fossil shows a page `branch/NAME` as that branch's description, and most are only that."""
        return bool(message_finder.find(text) or re.search(r'"(checks|approvals)"\s*:|"kind"\s*:\s*"branch"', text))


class Cap(Page):
    kind: ClassVar = Kind.CAP
    prefix: ClassVar = "cap/"

    tokens: Count | None = None


class Pack(Page):
    kind: ClassVar = Kind.PACK
    prefix: ClassVar = "pack/"

    title: Text | None = None
    """The pack's title in the catalogue."""
    pages: dict[Text, Hash] = {}
    """Each wiki page's name, with the whole hash of its approved version."""

    @classmethod
    def name_error(cls, project: str, name: str) -> str:
        return "" if re.fullmatch(_SHORT_NAME, name) else "a pack's name may have up to 40 letters, digits and dashes"


_FOR_PROGRAMS = (
    "command",
    "image",
    "secrets",
    "preview_secrets",
    "preview_network",
    "workers",
    "schedule",
    "migrate",
)
NOT_FOR = {
    "static": (*_FOR_PROGRAMS, "ext"),
    "cgi": (),
    "service": ("ext",),
    "ocx": (*_FOR_PROGRAMS, "packages", "health", "env", "domain", "ext", "build_command", "build_network"),
}
"""The settings that each kind of app cannot have."""


class App(Page):
    kind: ClassVar = Kind.APP
    prefix: ClassVar = "app/"

    serve: Annotated[Literal["static", "cgi", "service", "ocx"], BeforeValidator(lambda word: plain_name(str(word)))]
    build: PatternName | None = None
    build_command: Script | None = None
    build_network: Network = []
    folder: Folder = "."
    command: Command | None = None
    workers: Annotated[dict[WorkerName, Command], Field(max_length=20)] = {}
    schedule: Annotated[dict[CronLine, Command], Field(max_length=20)] = {}
    migrate: Command | None = None
    health: UrlPath | None = None
    health_seconds: Annotated[int, Field(ge=1, le=600)] = 30
    checks: list[PatternName] = []
    accept: list[Asker] = ["admins"]
    on: list[NameGlob] = []
    branches: list[NameGlob] = []
    image: Image | None = None
    packages: Packages = []
    env: dict[Variable, str] = {}
    secrets: list[Variable] = []
    preview_secrets: list[Variable] = []
    preview_network: Network | None = None
    limits: Limits = Limits()
    domain: Domain | None = None
    private: bool = False
    ext: bool = False

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.serve in ("cgi", "service") and self.command is None:
            raise ValueError(f'needs "command" to be a {self.serve}')
        for name in (name for name in NOT_FOR[self.serve] if getattr(self, name)):
            if self.serve == "ocx":
                raise ValueError(f'has "{name}", which OCX itself cannot use')
            why = "which only a cgi app can use" if name == "ext" else "but a static app runs no program"
            raise ValueError(f'has "{name}", {why}')
        if self.build and self.build_command:
            raise ValueError('has both "build_command" and "build". Keep one of them')
        if self.build_network and not self.build_command:
            raise ValueError('has "build_network", which is only for a "build_command"')
        if self.serve == "static" and self.packages and not (self.build or self.build_command):
            raise ValueError('has "packages", but a static app runs no program, and this one has no build')
        return self

    def patterns_named(self) -> list[str]:
        return [name for name in (self.build, *self.checks) if name]

    def fixed(self) -> dict[str, Any]:
        """The settings that a release fixes. The others follow the present page."""
        return self.model_dump(exclude={"accept", "on", "branches", "domain", "private", "ext"})

    @classmethod
    def name_error(cls, project: str, name: str) -> str:
        """The name becomes part of a host name, and of a path under Fossil's /ext."""
        if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
            return "an app's name may have only the letters a to z, digits and single dashes"
        if name == "ocx" or name.endswith("-next"):
            return 'the name "ocx" and names that end in "-next" are reserved'
        return f"{name}--{project} is longer than a host name's 63 characters" if len(name + project) > 61 else ""


def defines_ocx(key: str, text: str) -> bool:
    """Even if the rest of the page is broken."""
    found = message_finder.find(text) if key.startswith(App.prefix) else None
    return isinstance(found, message_finder.Message) and plain_name(str(found.fields.get("serve"))) == "ocx"


def key(page_name: str) -> str:
    """`run/test` for `Run/ Test`, and nothing for a page that configures nothing."""
    folder, _, name = page_name.partition("/")
    prefix = plain_name(folder) + "/"
    return (
        prefix + plain_name(name) if prefix in [each.prefix for each in Page.__subclasses__()] and name.strip() else ""
    )
