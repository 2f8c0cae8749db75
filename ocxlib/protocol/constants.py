"""The protocol's vocabulary and sizes. docs/reference/messages.md explains each word."""

from enum import StrEnum

VERSION = 1
SERVER = "ocx"
FIRST_ADMIN = "admin"
"""The Setup user of a data folder's first project, if OCX makes that project."""
NODE_PREFIX = "node-"
AGENT_PREFIX = "agent-"
HISTORY_FILES = (".git", ".fslckout", ".ocx.fslckout")
"""What a pattern's `history` adds to a checkout. The last is Fossil's repository."""
ASIDE = "ocx/merging/"
"""Begins the name of each hidden branch that holds a check-in only so that a run can have it as its checkout."""
RUN_TAG = "ocx-run"
"""On a check-in: the run that made it."""
LEFT_OUT_TAG = "ocx-left-out"
"""On a run's check-in: how many of the run's changed files it lacks."""
SUGGESTION_TAG = "ocx-suggestion"
"""On a check-in: the comment whose suggestion it applies."""
UNNAMED = "..."
"""In `left_out`, it stands for the files past those that are named."""
INSTALLED = "0" * 64
"""In place of a release's id: the OCX that the operator installed."""

BLOCK_BYTES = 256 << 10
JSON_DEPTH = 32
POST_BYTES = 2 << 20
WAITING_PER_SENDER = 5000
REFUSALS_PER_HOUR = 10
KEPT_BYTES = 50 << 20
KEPT_FILES = 200
PUSH_BYTES = 32 << 20
PUSH_FILES = 10_000
STOP_NOTE_CHARACTERS = 500
REASON_CHARACTERS = 1000
RUNS_DEEP = 3
ATTEMPTS = 30
JOBS = 256
RELEASE_BYTES = 1 << 30
RELEASE_FILES = 100_000


class Kind(StrEnum):
    RUN = "run"
    START = "start"
    STOP = "stop"
    STARTED = "started"
    ENDED = "ended"
    STAGE = "stage"
    STAGED = "staged"
    ACCEPT = "accept"
    ROLLBACK = "rollback"
    SERVED = "served"
    REJECT = "reject"
    REJECTED = "rejected"
    EXEC = "exec"
    DECLINED = "declined"
    COMPARE = "compare"
    PROPOSE = "propose"
    REVIEW = "review"
    REPLY = "reply"
    RESOLVE = "resolve"
    CLOSE = "close"
    REOPEN = "reopen"
    RETARGET = "retarget"
    MERGE = "merge"
    MERGED = "merged"
    HELD = "held"
    BRANCH = "branch"
    CAP = "cap"
    TASK = "task"
    PACK = "pack"
    PATTERN = "pattern"
    NODE = "node"
    APP = "app"


POSTED_REQUESTS = (Kind.RUN, Kind.START, Kind.STOP, Kind.STAGE, Kind.COMPARE, Kind.PROPOSE, Kind.REVIEW, Kind.MERGE)
"""What people ask for in a post of their own."""
RESERVED_KINDS = ("post",)
"""Skipped like any new kind, and never taken for a mistyped one."""


class State(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    ENDED = "ended"


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"
    REFUSED = "refused"
    LOST = "lost"


class Role(StrEnum):
    """What a sender was when the artifact was judged."""

    ADMIN = "admin"
    DEVELOPER = "developer"
    MEMBER = "member"
    """Signed in to Fossil under a name, and no more."""
    STRANGER = "stranger"
    OWN = "own"
    """OCX's writer, as the server, or in a node's or a run user's name."""

    @property
    def develops(self) -> bool:
        return self in (Role.ADMIN, Role.DEVELOPER)


def plain_name(typed: str) -> str:
    """Names are matched without regard to case or stray spaces."""
    return typed.strip().casefold()


def default_branch(run: str) -> str:
    return f"ocx/{run[:10]}"


def plain_secret(typed: str) -> str:
    """Without what an editor or a paste adds. No one sees the value again, so that would be hard to find."""
    return typed.removeprefix("\ufeff").replace("\r\n", "\n").strip()
