"""What a node and the server say to each other.

Whatever the revision, a node must be able to say hello, beat, end its runs and follow. So those schemas gain or
lose only keys that either side can do without.
"""

from pydantic import BaseModel, ConfigDict, Field

from ocxlib.protocol.apis import Tokens
from ocxlib.protocol.messages import Ended
from ocxlib.protocol.planner import Plan
from ocxlib.versions import Version

LOCAL = "local"
FOLLOWS = "OCX_NODE_FOLLOWS"
"""This variable is set in a node that may follow its server's version."""
CRITIC_SECONDS = 300
REVISION = "7"
"""Raised whenever a node of the last one would misread this file, or run a plan without part of it."""


class Wire(BaseModel):
    model_config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", validate_by_name=True, serialize_by_alias=True
    )


class Source(Wire):
    """Where to clone a project from."""

    project: str
    code: str = Field(pattern=r"^\w+$")
    url: str
    """Empty if only the node API leads to it."""
    login: str
    password: str


class Welcome(Wire):
    name: str
    slots: int
    broker: str
    """The private Redis's socket, if there is no shared one."""
    redis: str = ""
    """The shared Redis, as this node's own user. An older node, which would need more rights, does not read it."""
    sources: list[Source]


class LeaseId(Wire):
    project: str
    run: str
    claim: str = Field(pattern=r"^[0-9a-f]{32}$")


class AboutLease(Wire):
    lease_id: LeaseId = Field(alias="hold")


class VersionStatus(Wire):
    """Which OCX a node runs."""

    version: str = Field("", max_length=40)
    release: str = Field("", max_length=64)
    archive: str = Field("", max_length=64)
    """Empty for the one that its operator installed."""
    follows: bool = False
    gave_up: str = Field("", max_length=64)
    """The request that it could not follow."""
    why: str = Field("", max_length=1000)


class Follow(Wire):
    version: Version
    request: str


class Beat(VersionStatus):
    lease_ids: list[LeaseId] = Field(alias="holds")
    problem: str
    enforced_by: str
    engines: list[str] | None = None
    """Those that run images. None until they are proven."""
    draining: bool = False
    hears_redis: bool = True
    key: str = Field("", pattern=r"^([0-9a-f]{64})?$")
    lends: bool = False


class Orders(Wire):
    slots: int
    free_slots: int
    """How many of them have work waiting that no wake-up seems to have told of."""
    beat_seconds: float
    has_critic_request: bool = Field(False, alias="has_errand")
    follow: Follow | None = None
    warning: str = ""
    needs_engine: bool = True
    """A pattern names an image, and the node has not yet tried its engines. An older server does not say."""


class Secret(Wire):
    """What is sealed. With its project and name inside, it cannot be passed off as another."""

    project: str
    name: str
    value: str


class Assignment(AboutLease):
    plan: Plan
    checks: Plan | None = None
    """A trial of the pattern that `toolchain_of` names."""
    sealed: dict[str, bytes] = {}
    """The secrets that were typed in the dashboard for this pattern and node."""
    checkin: str | None
    branch: str = ""
    tag: str = ""
    source: Source | None
    stdin: str
    turn: int = 0
    """How far into the thread `stdin` goes."""
    ignore: str = ""
    title: str = ""
    """The prompt's first line, as the comment of a check-in."""
    hidden: list[str]
    """Paths that no container may see, even if they lie among the system's files."""


class Output(AboutLease):
    offset: int = Field(ge=0)
    data: bytes
    after: int | None = None
    """In a session that has room for more: the turn that it has got to."""
    tokens: Tokens | None = None
    is_over: bool = False
    """Its program has ended."""


class Progress(Wire):
    stop: str
    """The note of a stop, once there is one."""
    offset: int = 0
    posts: str = ""
    turn: int = 0
    pushed: bool = False
    """After `start`: all that this node had queued for the project is in Fossil."""
    allowance: int | None = None
    """How many tokens the project's cap leaves for the run in all."""


class ToolCall(AboutLease):
    key: str
    name: str
    """Empty lists them."""
    arguments: str


class ToolAnswer(Wire):
    status: int
    body: str


class Change(Wire):
    content: bytes
    mode: str


class Stored(Wire):
    """Content that the run's checkout or one of its check-ins has."""

    hash: str
    mode: str


class Push(AboutLease):
    """All that differs from the run's checkout."""

    comment: str
    files: dict[str, Change] = {}
    stored: dict[str, Stored] = {}
    removed: list[str] = []
    left_out: dict[str, str] = {}


class Pushed(Wire):
    checkin: str | None = Field(description="The run's last. Null if it has changed nothing.")
    branch: str | None
    left_out: dict[str, str] = Field(description="Files that were not checked in, and why.")


class Result(AboutLease):
    ended: Ended
    log: bytes | None = None
    files: dict[str, bytes] = {}
    toolchain: bytes = b""
    failures: bytes = b""
    """Of a job's tests."""
    answer: str = ""
    push: Push | None = None
    heard: int = 0
    """In a session: the turn up to which the program was given the thread's posts."""
    wants_next: bool = False
    """The slot takes its next run from the answer, so that one's `started` may share a push with this."""


class Finished(Wire):
    queued: bool = False
    """It is not in Fossil yet. The node keeps the result, and sends it again unless a `start` confirms it."""
    next: Assignment | None = None


class Abandon(AboutLease):
    why: str
    fetch_failure: str = ""
    """Why its files could not be fetched, if that is the reason."""


class Late(AboutLease):
    """The log of a run that was lost meanwhile."""

    log: bytes


class Join(Wire):
    running: list[str] = []
    """The nodes that run with the same data folder. The server may not have heard them beat yet."""


class Joined(Wire):
    token: str


class Lender(Wire):
    node: str
    key: str


class CriticRequest(AboutLease):
    """A Critic's request, from the node that holds its run."""

    id: str = Field(pattern=r"^[0-9a-f]{32}$")
    node: str
    sealed: bytes


class CriticMessage(Wire):
    """A request on its way to the lender, with the borrower's key, or its answer on the way back."""

    id: str = Field("", pattern=r"^([0-9a-f]{32})?$")
    key: str = ""
    sealed: bytes = b""
