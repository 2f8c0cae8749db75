"""What a node and the server say to each other."""

from pydantic import BaseModel, ConfigDict, Field

from ocxweb.protocol.messages import Ended
from ocxweb.protocol.planning import Plan


class Wire(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Source(Wire):
    """Where to clone a project from."""

    code: str = Field(pattern=r"^\w+$")
    url: str
    login: str
    password: str


class Welcome(Wire):
    name: str
    slots: int
    broker: str
    sources: list[Source]


class Hold(Wire):
    project: str
    run: str
    claim: str = Field(pattern=r"^[0-9a-f]{32}$")


class Beat(Wire):
    holds: list[Hold]
    problem: str
    enforced_by: str


class Orders(Wire):
    slots: int
    work_waits: bool
    beat_seconds: float


class Assignment(Wire):
    hold: Hold
    plan: Plan
    checkin: str | None
    source: Source | None
    stdin: str
    hidden: list[str]
    """Paths that no container may see, even if they lie among the system's files."""


class Output(Wire):
    hold: Hold
    offset: int = Field(ge=0)
    data: bytes


class Progress(Wire):
    stop: str
    """The note of a stop, once there is one."""
    offset: int = 0


class Result(Wire):
    hold: Hold
    ended: Ended
    log: bytes | None = None
    files: dict[str, bytes] = {}


class Abandon(Wire):
    hold: Hold
    why: str
