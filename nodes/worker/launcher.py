"""Carry out a plan in a container, with what the plan asks of the node. A run, a trial and a home's shell all do."""

import io
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, nullcontext
from pathlib import Path

from nodes.run_tools import run_gateway
from nodes.run_tools.api_forwarder import ApiForwarder
from nodes.run_tools.file_tree import Tree
from nodes.run_tools.token_meter import TokenMeter
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.protocol import job_script, output
from ocxlib.protocol.constants import Outcome
from ocxlib.protocol.planner import Plan
from ocxlib.sandbox import probe, programs, temp_workspace, toolchains
from ocxlib.sandbox.base import HOME
from ocxlib.sandbox.container import Container, Exit, Sink, Source
from ocxlib.sandbox.workspace import Workspace
from ocxlib.tools.client import ToolClient
from ocxlib.tools.toolkit import Record, about

from . import guest_bundle, history
from .run_cache import RunCache
from .secret_store import SecretStore

_KEPT_OUTPUT = 64 << 10


class Launch:
    def __init__(
        self,
        workspace: Workspace,
        plan: Plan,
        env: dict[str, str],
        hidden: Iterable[Path],
        client: ToolClient | None = None,
        apis: Mapping[str, ApiForwarder] | None = None,
    ) -> None:
        """Raises if it could not run as asked. `client` is its credential."""
        for name, content in plan.files.items():
            workspace.put(workspace.home, name, content.encode())
        workspace.home_files = plan.files
        if plan.job:
            script = job_script.text(plan.job, plan.cache, is_restored=workspace.has_cache).encode()
            workspace.put(workspace.root, f"bin/{job_script.PROGRAM}", script, "x")
        apis = apis or {}
        given = plan.env | env | run_gateway.api_variables(apis)
        if plan.limits.network:
            given = run_gateway.PROXY_VARIABLES | given
        if client:
            for name, program in guest_bundle.programs().items():
                workspace.put(workspace.root, f"bin/{name}", program, "x")
            given |= {"OCX_URL": run_gateway.URL}
        hidden = [paths.data(), paths.scratch(), *hidden]
        self._container = Container(workspace, plan.command, given, plan.limits, hidden, probe.sandbox_for(plan.image))
        has_gateway = client or plan.limits.network or apis
        self._gateway = run_gateway.RunGateway(self._container.host_filter, client, apis) if has_gateway else None

    @property
    def blocked(self) -> list[str]:
        return self._container.host_filter.blocked

    def run(
        self, stdin: Source, log: Sink, stop_note: Callable[[], str], may_start: Callable[[], bool] = lambda: True
    ) -> Exit:
        with closing(self._gateway) if self._gateway else nullcontext():
            prepare = self._gateway.open if self._gateway else None
            return self._container.run(stdin, log, stop_note, prepare=prepare, may_start=may_start)


def forwarders(plan: Plan, secrets: Mapping[str, str], meter: TokenMeter) -> dict[str, ApiForwarder]:
    return {
        name: ApiForwarder(api, secrets[api.secret] if api.secret else "", plan.limits.seconds, meter)
        for name, api in plan.apis.items()
    }


def add_toolchain(workspace: Workspace, plan: Plan, stop_note: Callable[[], str]) -> None:
    """The first time takes long. Raises toolchains.Stopped."""
    if plan.packages:
        solution = toolchains.solved(plan.packages, stop_note)
        workspace.toolchain = toolchains.installed(solution, plan.image, stop_note, plan.limits.disk_mb)
    if plan.install:
        workspace.installed = programs.installed(plan.install, plan.image, plan.limits.disk_mb, stop_note)


def homes_of(plan: Plan, project: str) -> dict[str, Path]:
    """By where each is mounted. The first is the program's home."""
    store = SecretStore("home", project)
    mounts: dict[str, Path] = {}
    for name in dict.fromkeys(plan.homes):
        store.granted(name, plan.pattern)
        store.folder(name).mkdir(0o700, exist_ok=True)
        mounts[f"/homes/{name}" if mounts else HOME] = store.folder(name)
    return mounts


def verdict(exit: Exit, plan: Plan) -> tuple[Outcome, str]:
    if exit.stop:
        return Outcome.STOPPED, exit.stop
    if exit.limit:
        return Outcome.FAILED, f'{exit.cause(plan.limits)} An admin can raise "limits.{exit.limit}".'
    if exit.code == 0:
        return Outcome.SUCCEEDED, ""
    advice = "Read the log, and run `ocx doctor` on the node." if exit.code is None else "Its output may say why."
    return Outcome.FAILED, f"{exit.cause(plan.limits)} {advice}"


class Trial(Record):
    ok: bool
    outcome: Outcome
    note: str | None
    exit: int | None
    text: str = about("The end of its output.")


class Tail:
    def __init__(self, also: Sink | None) -> None:
        self.data, self._also = b"", also

    def write(self, chunk: bytes) -> None:
        self.data = (self.data + chunk)[-_KEPT_OUTPUT:]
        if self._also:
            self._also.write(chunk)

    def as_trial(self, outcome: Outcome, note: str, exit: int | None) -> Trial:
        text = output.last_lines(self.data)
        is_cut = self.data.rstrip().count(b"\n") > text.count("\n") or len(self.data) > output.TAIL_BYTES
        if is_cut and not self._also:
            note = f"{note} Only the end of its output is shown.".strip()
        return Trial(ok=outcome == Outcome.SUCCEEDED, outcome=outcome, note=note or None, exit=exit, text=text)


def trial(
    plan: Plan,
    project: str,
    tree: Tree,
    *,
    hidden: Iterable[Path] = (),
    stop_note: Callable[[], str] = str,
    shown: Sink | None = None,
    add_history: history.Source = history.none,
    before: Callable[[Workspace], None] = lambda _: None,
    after: Callable[[Workspace], None] = lambda _: None,
) -> Trial:
    """On a copy of the files, with no credential, secret or home. `after` is called only if it succeeds."""
    tail = Tail(shown)
    try:
        with temp_workspace.workspace() as workspace:
            files = tree.files() if plan.checkout is not False else {}
            if sum(found.size for found in files.values()) > plan.limits.disk_mb << 20:
                raise OcxError(f"The files are larger than disk_mb ({plan.limits.disk_mb}). Add some to .gitignore.")
            for path, found in files.items():
                workspace.put(workspace.src, path, tree.content(path, found), found.mode)
            add_history(workspace, plan)
            add_toolchain(workspace, plan, stop_note)
            cache = RunCache(workspace, plan, project)
            tail.write(cache.restore({}).encode())
            before(workspace)
            env = {"OCX_RUN": "trial", "OCX_PROJECT": project, "OCX_CHECKIN": "", "OCX_BRANCH": "", "OCX_TAG": ""}
            launch = Launch(workspace, plan, env, hidden)
            exit = launch.run(io.BytesIO(plan.stdin.for_trial("trial", None).encode()), tail, stop_note)
            if verdict(exit, plan)[0] == Outcome.SUCCEEDED:
                workspace.remove_history()
                after(workspace)
            cache.finish(succeeded=False)  # a trial never saves
    except OSError as error:
        raise OcxError(f"The files cannot be copied: {error.strerror}. Try again once they are at rest.") from error
    outcome, note = verdict(exit, plan)
    note = f"{note} These hosts were blocked: {', '.join(launch.blocked)}.".strip() if launch.blocked else note
    return tail.as_trial(outcome, note, exit.code)
