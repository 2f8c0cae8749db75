"""Try a pipeline on one machine: its jobs one after another, each on a fresh copy of the files."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from nodes.run_tools.file_tree import Tree
from ocxlib import paths
from ocxlib.errors import NotFound, OcxError
from ocxlib.protocol import graph, post_text, strict_yaml
from ocxlib.protocol.constants import Outcome
from ocxlib.protocol.jobs import Job
from ocxlib.protocol.pipeline_file import PipelineFile
from ocxlib.protocol.planner import Plan, Refusal
from ocxlib.sandbox.container import Exit, Sink, Source
from ocxlib.sandbox.masking import Mask
from ocxlib.sandbox.workspace import Workspace

from . import artifact_files, history, launcher


def trial(
    plan: Plan,
    project: str,
    tree: Tree,
    *,
    hidden: Iterable[Path] = (),
    stop_note: Callable[[], str] = str,
    shown: Sink | None = None,
    add_history: history.Source = history.none,
) -> launcher.Trial:
    """Of any plan, whether it has a command or a pipeline."""
    if not plan.pipeline:
        return launcher.trial(
            plan, project, tree, hidden=hidden, stop_note=stop_note, shown=shown, add_history=add_history
        )
    return PipelineTrial(plan, project, tree, hidden, add_history).carry_out(shown, stop_note)


class PipelineTrial:
    """A slot can use it as it does a `launcher.Launch`."""

    def __init__(
        self, plan: Plan, project: str, tree: Tree, hidden: Iterable[Path], add_history: history.Source
    ) -> None:
        self._project, self._tree, self._hidden, self._add_history = project, tree, list(hidden), add_history
        self.blocked: list[str] = []  # each job's line names its own
        path = plan.pipeline or ""
        try:
            file = PipelineFile(path, tree.read(path, strict_yaml.LARGEST))
            own = [job for job in file.jobs.jobs if job.pattern in (None, plan.pattern)]
            self._jobs, self._plans = file.jobs, {job.name: file.planned(plan, job, None) for job in own}
        except NotFound as error:
            raise OcxError(f"There is no file {path}, which is this pattern's pipeline. Write it.") from error
        except Refusal as error:
            raise OcxError(str(error)) from error
        self._artifacts: dict[str, IO[bytes]] = {}

    def run(self, stdin: Source, log: Sink, stop_note: Callable[[], str], may_start: Callable[[], bool]) -> Exit:
        return Exit(code=self.carry_out(log, stop_note).exit, stop=stop_note()) if may_start() else Exit()

    def carry_out(self, shown: Sink | None, stop_note: Callable[[], str]) -> launcher.Trial:
        tail, needs = launcher.Tail(shown), self._jobs.needs
        passed: dict[str, bool | None] = {name: False for name in needs if name not in self._plans}
        lines = dict.fromkeys(passed, "skipped, because a trial does not get another pattern's rights.")
        failed: dict[str, launcher.Trial] = {}
        with ExitStack() as files:
            while (coming := graph.next_runs(needs, passed)).ready and not stop_note():
                job = next(job for job in self._jobs.jobs if job.name == coming.ready[0])
                tail.write(f"\n=== {job.name}\n".encode())
                tried = self._try(job, needs[job.name], files, tail, stop_note)
                passed[job.name], lines[job.name] = tried.ok, f"{tried.outcome}. {tried.note or ''}".strip()
                failed |= {} if tried.ok else {job.name: tried}
        lines |= {name: f"skipped, because it needs {need}." for name, need in coming.skipped.items()}
        first = next(iter(failed), "")
        if first and not shown:  # the caller gets only the end, which must show what failed
            tail.data = f"=== {first}\n{failed[first].text}\n".encode()
        tail.write(("\n" + "".join(f"{name}: {lines[name]}\n" for name in needs if name in lines)).encode())
        if note := stop_note():
            return tail.as_trial(Outcome.STOPPED, note, None)
        if failed:
            return tail.as_trial(Outcome.FAILED, f"See {post_text.listed(list(failed), 5)}.", failed[first].exit or 1)
        if not any(passed.values()):
            return tail.as_trial(Outcome.FAILED, "No job can be tried, because each needs other rights.", 1)
        return tail.as_trial(Outcome.SUCCEEDED, "", 0)

    def _try(
        self, job: Job, needs: list[str], files: ExitStack, log: Sink, stop_note: Callable[[], str]
    ) -> launcher.Trial:
        plan = self._plans[job.name]

        def unpack(workspace: Workspace) -> None:
            inputs = [self._artifacts[name] for name in needs if name in self._artifacts]
            log.write(artifact_files.unpack(workspace, inputs, plan.limits.disk_mb).encode())

        def pack(workspace: Workspace) -> None:
            file = files.enter_context(TemporaryFile(dir=paths.scratch()))  # noqa: SIM115
            digest, note = artifact_files.pack(workspace, job.artifacts, Mask([]), file)
            log.write(f"[ocx] {note}\n".encode() if note else b"")
            self._artifacts |= {job.name: file} if digest else {}

        try:
            return launcher.trial(
                plan,
                self._project,
                self._tree,
                hidden=self._hidden,
                stop_note=stop_note,
                shown=log,
                add_history=self._add_history,
                before=unpack,
                after=pack,
            )
        except OcxError as error:
            return launcher.Tail(None).as_trial(Outcome.FAILED, str(error), None)
