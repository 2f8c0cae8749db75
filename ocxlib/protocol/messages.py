"""The fields of each message about a run."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from . import protected_files
from .constants import Kind, Outcome
from .schemas import Checkout, Command, Folder, Hash, Limits, Name, PatternName, RunUser, Schema, Text, Variable
from .toolchains import Packages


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
    """The name of the pattern to run."""
    command: Command | None = None
    """A program and its arguments, instead of a pattern. Admins only, and OCX for its own build."""
    prompt: str = ""
    """Text for the program's standard input."""
    checkout: Checkout | None = None
    """Replaces the pattern's `checkout`."""
    node: Name | None = None
    """Only this node may take the run."""
    manual: bool = False
    """The run waits for a `start`."""
    env: dict[Variable, str] = {}
    """Variables to add to the pattern's. Admins only."""
    homes: list[Name] = []
    """Homes to add to the pattern's. Admins only."""
    user: RunUser | None = None
    """Replaces the pattern's run user. Admins only."""
    limits: Limits = Field(default_factory=Limits)
    """Limits that replace the pattern's. Only an admin may loosen one."""
    retry: Hash | None = None
    """An ended pipeline of the same pattern and check-in. Its jobs that succeeded are not run again."""
    asker: Text | None = None
    """The person for whom OCX asks. OCX only."""
    cause: Text | None = None
    """The stage, comparison, check-in, tag, page, post or run behind the request. OCX only."""
    tag: Text | None = None
    """The tag by which `checkout` was asked for. The run is refused if the check-in no longer has it. OCX only."""
    scheduled: Text | None = None
    """When the pattern's `schedule` asked for it, in UTC. OCX only."""
    archive: Folder | None = None
    """The folder to release. OCX only."""
    packages: Packages = []
    """An app's packages, to add to those of its build's pattern. OCX only."""
    job: str | None = None
    """A job's name, in the pipeline that `cause` names. OCX only."""
    inputs: list[Hash] = []
    """The artifacts of the jobs that a job needs. OCX only."""
    change: Hash | None = None
    """The change whose agent this continues. OCX only."""
    brief: Hash | None = None
    """A file with that change's comments and failures, which follow the prompt. OCX only."""
    merges: bool = False
    """`checkout` is an unfinished merge, whose parents become those of the run's first check-in. OCX only."""
    attempt: int | None = None
    """The attempt's number in a comparison. OCX only."""
    solution: Hash | None = None
    """A check-in that this attempt may not read. OCX only."""
    protect: Protect | None = None
    """For a comparison's check: the original `checkin`, and the `globs` of the files to take from it. OCX only."""

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.pattern is None) == (self.command is None):
            raise ValueError('needs either "pattern" or "command"')
        return self


class Start(Schema):
    kind: ClassVar = Kind.START

    run: Hash
    """The run's id, as a whole hash."""


class Stop(Schema):
    kind: ClassVar = Kind.STOP

    run: Hash
    """The run's id, as a whole hash."""
    note: str = ""
    """Why it is stopped."""
    superseded_by: Hash | None = None
    """The newer check-in for whose sake OCX stops it. It counts only from `ocx`."""


class Started(Schema):
    kind: ClassVar = Kind.STARTED

    run: Hash
    """The run's id, as a whole hash."""
    node: Name | None = None
    """The node that claimed the run."""
    person: str | None = None
    """The person who took the run, in place of `node`."""
    command: list[str]
    """The program and its arguments. Empty if they are withheld."""
    limits: dict[str, Any]
    """The limits that apply."""
    checkin: Hash | None = None
    """The check-in in the run's checkout."""
    pattern_version: Hash | None = None
    """The version of the pattern's page."""
    user: str | None = None
    """The run user."""
    jobs: Hash | None = None
    """For a pipeline, which has no `node`: a file that lists its jobs."""
    withheld: Hash | None = None
    """A file with the `command` and all `limits`, if some readers of the thread may not read the pattern."""


class KeptFile(Schema):
    name: str
    hash: Hash
    size: int


class CaseCounts(Schema):
    passed: int
    failed: int
    skipped: int
    failures: Hash | None = None


class Ended(Schema):
    kind: ClassVar = Kind.ENDED

    run: Hash
    """The run's id, as a whole hash."""
    outcome: Annotated[Outcome, Field(strict=False)]
    """How the run ended."""
    note: str | None = None
    """Why, and what to do. Every outcome but `succeeded` has one."""
    exit: int | None = None
    """The exit status, or 128 plus the signal."""
    limit: str | None = None
    """The limit that ended the run, or `keep` if the files to keep were too many or too large."""
    seconds: float | None = None
    """How long the container lived, or the person had the run."""
    usage: dict[str, Any] | None = None
    """`enforced_by` (`cgroups` or `polling`), peak `memory_mb`, and any `cost` and [tokens](container.md#tokens)."""
    log: Hash | None = None
    """The hash of the stored log."""
    times: Hash | None = None
    """A file with lines of `OFFSET SECOND`: when the log's parts reached the server, in Unix time."""
    files: list[KeptFile] | None = None
    """The kept files, each as `name`, `hash` and `size`."""
    archive: Hash | None = None
    """The SHA-256 of the folder that the request named."""
    toolchain: Hash | None = None
    """A file that lists the exact packages with which it ran."""
    steps: list[float] | None = None
    """The seconds that each of a job's steps took."""
    tests: CaseCounts | None = None
    """From a job's reports: how many `passed`, `failed` and were `skipped`, and a file with the `failures`."""
    artifacts: Hash | None = None
    """The SHA-256 of a job's artifacts, as a tar archive on the server."""
    result: Hash | None = None
    """The last check-in that the run made."""
    left_out: dict[str, str] | None = None
    """The first 50 changed files that were not checked in, each with the reason. The key `...` counts the rest."""
    blocked: list[str] | None = None
    """The first 20 hosts that the program was kept from reaching. A last entry counts the rest."""
    needs: str | None = None
    """The capabilities behind what the run read with tools, such as `j`. A reader of its output needs them too."""
    withheld: Hash | None = None
    """A file with the `note`, `files`, `left_out` and `blocked`, if some readers of the thread may not read them."""

    def with_error(self, why: str) -> Self:
        """Something went wrong after the program had ended."""
        outcome = Outcome.FAILED if self.outcome == Outcome.SUCCEEDED else self.outcome
        return self.model_copy(update={"outcome": outcome, "note": f"{self.note or ''} {why}".strip(), "archive": None})


AboutRun = Start | Stop | Started | Ended
ABOUT_RUN: dict[str, type[AboutRun]] = {shape.kind: shape for shape in (Start, Stop, Started, Ended)}
