"""Check a request against its sender and its pattern, and work out exactly what would run."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from . import hosts
from .apis import Api, secrets_of
from .caches import Access, Cache
from .constants import AGENT_PREFIX, RUNS_DEEP, SERVER, Role
from .jobs import Job
from .messages import Protect, Request
from .pages import Node, Pattern
from .program_io import Answer, Input
from .schemas import Checkout, Invalid, Limits, Schema
from .toolchains import Install

_ADMIN_ONLY = ("command", "env", "homes", "user")
SERVER_ONLY: tuple[str, ...] = (
    "asker",
    "cause",
    "archive",
    "attempt",
    "solution",
    "protect",
    "packages",
    "tag",
    "scheduled",
    "job",
    "inputs",
)
SERVER_ONLY += ("change", "brief", "merges")


class Refusal(Exception):
    """Its text is the note of the `ended` or `declined` that answers the request."""


@dataclass(frozen=True)
class Sender:
    login: str
    role: Role

    @property
    def is_server(self) -> bool:
        return self.role == Role.OWN and self.login == SERVER

    @property
    def is_run_user(self) -> bool:
        return self.role == Role.OWN and self.login.startswith(AGENT_PREFIX)

    def is_among(self, allowed: list[str]) -> bool:
        """`allowed` holds logins and groups. It never lets in a stranger, or one of OCX's own users."""
        groups = {"anyone": True, "developers": self.role.develops, "admins": self.role == Role.ADMIN}
        return self.role not in (Role.STRANGER, Role.OWN) and any(groups.get(who, who == self.login) for who in allowed)


@dataclass(frozen=True)
class ActivePattern:
    version: str
    settings: Pattern | None
    fault: str = ""


class Plan(Schema):
    command: list[str]
    pipeline: str | None = None
    """The path of its file. No node takes such a run: OCX asks for its jobs."""
    job: Job | None = None
    inputs: list[str] = []
    checkout: Checkout | None = None
    """None is the main branch."""
    history: str | None = None
    tag: str | None = None
    branches: list[str] = []
    tags: list[str] = []
    env: dict[str, str] = {}
    files: dict[str, str] = {}
    keep: list[str] = []
    archive: str | None = None
    """The folder to pack and upload if the program succeeds."""
    labels: list[str] = []
    limits: Limits = Field(default_factory=Limits)
    pattern_limits: Limits | None = None
    """Of a pipeline. Its file was written for these, and a request or a trial may have tighter ones."""
    manual: bool = False
    node: str | None = None
    pattern: str | None = None
    pattern_version: str | None = None
    image: str | None = None
    packages: list[str] = []
    cache: Cache | None = None
    cache_access: Access = Access()
    """The server fills it in when it hands the plan to a node."""
    install: Install | None = None
    toolchain_of: str | None = None
    user: str | None = None
    secrets: list[str] = []
    apis: dict[str, Api] = {}
    homes: list[str] = []
    session: bool = False
    stdin: Input = Field(default_factory=Input)
    answer: Answer | None = None
    person: bool = False
    take: list[str] = []
    protect: Protect | None = None
    hosted: bool = True
    memory: str = "read"
    borrow_critic: bool = False

    @property
    def all_secrets(self) -> list[str]:
        """What its node must hold. The program gets only `secrets`."""
        return [*self.secrets, *secrets_of(self.apis)]

    @property
    def demands(self) -> tuple[object, ...]:
        """All that decides which nodes take it."""
        return self.node, self.labels, self.pattern, self.pattern_version, self.user, self.image, self.all_secrets

    @property
    def has_credential(self) -> bool:
        return bool(self.user and not self.limits.no_password)


def pattern_named(fields: dict[str, Any]) -> str:
    """The pattern that a request names, even if the rest of it is malformed."""
    try:
        return Request.read({"pattern": fields.get("pattern")}).pattern or ""
    except Invalid:
        return ""


def _askers(active: ActivePattern | None) -> list[str]:
    """A missing or broken pattern has the default `ask`."""
    return active.settings.ask if active and active.settings else ["developers"]


def may_ask(sender: Sender, active: ActivePattern | None) -> bool:
    """OCX asks only where an admin's page tells it to."""
    ask = _askers(active)
    return sender.is_server or sender.is_among(ask) or (sender.is_run_user and sender.login in ask)


def why_not(sender: Sender, active: ActivePattern | None) -> str:
    """For a sender who may not ask. It names no one else, since not everyone may read the pattern's page."""
    if sender.role == Role.STRANGER:
        return "Only someone with an account in this project may. Sign in, or have an admin make one."
    if "developers" in _askers(active) and not sender.is_run_user:
        return (
            "It is for developers. "
            'An admin can grant the capability to check in, or add the login to the pattern\'s "ask".'
        )
    return 'It is only for those whom the pattern\'s "ask" lists. An admin can add the login there.'


def plan(fields: dict[str, Any], sender: Sender, active: ActivePattern | None, known: Iterable[str] = ()) -> Plan:
    """`known` are the other patterns' names. They are read only to suggest one."""
    planned = rights(fields, sender, active, known)
    if not (planned.command or planned.pipeline or planned.person):
        raise Refusal(f"{planned.pattern} only lends its rights to a pipeline's jobs. Ask for that pipeline.")
    if fields.get("retry") and not planned.pipeline:
        raise Refusal('Only a pipeline has jobs to run again. Leave "retry" out.')
    if planned.pipeline and (planned.checkout is False or planned.user):
        raise Refusal(f'{planned.pattern} is a pipeline, which needs a checkout and has no "user". Leave that out.')
    return planned


def rights(fields: dict[str, Any], sender: Sender, active: ActivePattern | None, known: Iterable[str] = ()) -> Plan:
    """The plan, even if its pattern has nothing of its own to run."""
    if not may_ask(sender, active):
        name = pattern_named(fields) or "runs"
        raise Refusal(f"{sender.login or 'A visitor with no login'} may not ask for {name}. {why_not(sender, active)}")
    try:
        request = Request.read(fields)
    except Invalid as error:
        raise Refusal(f"The request is not valid: {error}. Correct it and post it again.") from error
    _check_fields(request, sender)
    pattern = Pattern(command=request.command) if request.command else _usable(request.pattern or "", active, known)
    limits = limits_for(pattern, request.limits, sender)
    if pattern.person and (request.user or request.homes or request.node or request.archive):
        raise Refusal(f"{request.pattern} is for a person, so it has no run user, home, node or build. Leave that out.")
    if fields.get("apis") or request.env.keys() & pattern.apis.keys():
        raise Refusal('Only a pattern\'s page sets "apis" and their variables. Leave that out of the request.')
    return Plan(
        command=pattern.command or [],
        pipeline=pattern.pipeline,
        checkout=pattern.checkout if request.checkout is None else request.checkout,
        history=None if pattern.history == "none" else pattern.history,
        tag=request.tag,
        branches=pattern.branches,
        tags=pattern.tags,
        env=pattern.env | request.env,
        files=pattern.files,
        keep=pattern.keep,
        archive=request.archive,
        labels=pattern.labels,
        limits=limits,
        pattern_limits=pattern.limits if pattern.pipeline else None,
        manual=pattern.manual or request.manual,
        node=request.node,
        pattern=request.pattern,
        pattern_version=active.version if active else None,
        image=pattern.image,
        packages=list(dict.fromkeys(pattern.packages + request.packages)),
        cache=pattern.cache,
        install=pattern.install,
        toolchain_of=pattern.toolchain_of,
        user=request.user or pattern.user,
        secrets=pattern.secrets,
        apis=pattern.apis,
        homes=[*request.homes, *pattern.homes],
        session=pattern.session and not (request.change or request.attempt),  # nothing follows in those
        stdin=pattern.stdin,
        answer=pattern.answer,
        person=pattern.person,
        take=pattern.take,
        protect=request.protect,
        hosted=pattern.hosted,
        memory=pattern.memory,
        borrow_critic=pattern.borrow_critic,
    )


def check_depth(depth: int) -> None:
    if depth > RUNS_DEEP:
        raise Refusal(f"Runs may ask for runs only {RUNS_DEEP} deep. Have a person ask for this one.")


def _check_fields(request: Request, sender: Sender) -> None:
    for name in SERVER_ONLY:
        if getattr(request, name) and not sender.is_server and not (sender.is_run_user and name == "cause"):
            raise Refusal(f'Only OCX may set "{name}". Remove it and post the request again.')
    for name in _ADMIN_ONLY:
        if getattr(request, name) and sender.role != Role.ADMIN and not (sender.is_server and request.archive):
            raise Refusal(f'Only an admin\'s request may carry "{name}". Ask for a pattern as it is.')


def no_such_pattern(name: str, known: Iterable[str]) -> str:
    meant = difflib.get_close_matches(name[:80], list(known), 1)
    hint = f'Did you mean "{meant[0]}"? Otherwise' if meant else "Check the name, or"
    return f'There is no pattern "{name}". {hint} have an admin write the page run/{name}.'


def _usable(name: str, active: ActivePattern | None, known: Iterable[str]) -> Pattern:
    if not active:
        raise Refusal(no_such_pattern(name, known))
    if not active.settings:
        raise Refusal(f"The page run/{name} is broken: {active.fault}. An admin must correct it.")
    return active.settings


def limits_for(rules: Pattern | Plan, asked: Limits, sender: Sender) -> Limits:
    allowed = rules.limits
    if (allowed.tokens or asked.tokens) and not rules.apis:
        raise Refusal('"limits.tokens" counts only what comes through "apis", and the pattern has none. Remove it.')
    if asked.branch and not asked.branch.startswith("ocx/"):
        raise Refusal('A request\'s "limits.branch" must begin with "ocx/". Name such a branch, or none.')
    for name, value in asked.fields().items():
        if sender.role != Role.ADMIN and not sender.is_server and loosens(getattr(allowed, name), value):
            raise Refusal(
                f'"limits.{name}" is looser than the pattern allows ({getattr(allowed, name)}). '
                "Only an admin may loosen a limit."
            )
    try:
        return Limits.read(allowed.fields() | asked.fields())
    except Invalid as error:
        raise Refusal(f"With the pattern's limits, {error}. Remove one of them.") from error


def loosens(allowed: Any, asked: Any) -> bool:
    if isinstance(allowed, bool):
        return allowed and not asked
    if isinstance(allowed, list):
        return not hosts.is_within(asked, allowed)
    if isinstance(allowed, str):
        return bool(asked != allowed)
    return allowed is not None and asked > allowed


def offers(name: str, node: Node, plan: Plan) -> bool:
    """Whether a node is one that may take this run, busy or not."""
    confined = node.patterns is not None and plan.pattern not in node.patterns
    confined |= bool(plan.user) and node.users is not None and plan.user not in node.users
    return plan.node in (None, name) and set(plan.labels) <= set(node.labels) and not (confined or plan.person)
