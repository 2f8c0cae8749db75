"""One slot of a node: claim a run, prepare it, have `started` written, launch it, and report."""

import logging
import logging.config
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from nodes import wire
from nodes.run_tools.file_tree import Checkout, Tree
from nodes.run_tools.token_meter import TokenMeter
from nodes.run_tools.tool_dispatcher import ToolDispatcher
from nodes.run_tools.tools import TOOLS
from ocxlib import archives, logs
from ocxlib.errors import Corrupt, OcxError, Unreadable
from ocxlib.fossil.artifacts import File
from ocxlib.fossil.repository import Damaged, Missing, Repository
from ocxlib.protocol import output
from ocxlib.protocol.constants import Outcome
from ocxlib.protocol.messages import Ended
from ocxlib.protocol.strict_json import storable
from ocxlib.sandbox import toolchains
from ocxlib.sandbox.container import Exit
from ocxlib.sandbox.masking import Mask, MaskedSink
from ocxlib.sandbox.workspace import container_uid

from . import artifact_files, history, job_result, launcher, project_toolchain, run_result, secret_store, turns
from .client import Gone, Unreachable
from .clones import Stalled
from .context import NodeContext
from .pipeline_trial import PipelineTrial
from .run_cache import RunCache
from .spool import SpoolEntry

_REPORT_SECONDS = 0.3
_PULL_PAUSES = (0.5, 2, 5)
_NO_CHECKS = '[ocx] It has no toolchain of the project, because "toolchain_of" finds no checks that it may try.\n'

log = logging.getLogger("nodes.worker.slot")


class _QueuedResult:
    """A slot's last entry, while its `ended` waits to share a push with the next `started`."""

    def __init__(self) -> None:
        self.entry: SpoolEntry | None = None
        self._lock = ExitStack()

    def remember(self, entry: SpoolEntry, lock: ExitStack) -> None:
        self.entry, self._lock = entry, lock

    def release(self, pushed_to: str = "") -> None:
        """Unless that is its project, the entry stays, and the heartbeat reports it again."""
        with self._lock, suppress(OSError):
            if self.entry and self.entry.lease_id.project == pushed_to:
                self.entry.remove()
        self.entry = None


def take_runs(context: NodeContext) -> None:
    last, given = _QueuedResult(), None
    try:
        while assignment := given or (context.client.claim() if context.takes_runs() else None):
            entry, lock = SpoolEntry.create(context.spool, assignment.lease_id)
            with ExitStack() as held, logs.about(assignment.lease_id.run):
                held.enter_context(lock)
                why_no_result = _Run(context, assignment, entry).execute(last)
                last.release()
                given = entry.report(context.client, why_no_result, wants_next=context.takes_runs())
                if entry.folder.exists():
                    last.remember(entry, held.pop_all())
    except Unreachable as error:
        log.warning("%s", error)  # the heartbeat reports what is left, and wakes a slot again
    finally:
        last.release()


class _Run:
    def __init__(self, context: NodeContext, assignment: wire.Assignment, entry: SpoolEntry) -> None:
        self._context, self._assignment, self._spool_entry = context, assignment, entry
        self._lease_id, self._plan, self._workspace = assignment.lease_id, assignment.plan, entry.workspace
        self._stop = ""
        self._base: dict[str, File] = {}
        self._mask, self._meter = Mask([]), TokenMeter(self._plan.limits.tokens)
        self._stdin = _Input(assignment.stdin, assignment.turn, stays_open=self._plan.session)
        self._answered: Future[int] | None = None
        self._dispatcher: ToolDispatcher | None = None
        self._cache = RunCache(self._workspace, self._plan, self._lease_id.project)

    def execute(self, last: _QueuedResult) -> str:
        """Keeps a result in the entry, or returns why there is none."""
        try:
            launch = self._prepare(last)
        except (Unreachable, toolchains.Stopped) as error:
            log.warning("It is given back. %s", error)
            if isinstance(error, Unreachable):
                with suppress(OSError):
                    self._spool_entry.fetch_failure.write_text(str(error), errors="replace")
            return "gave the run back"
        except Exception as error:
            # Giving the run back would only bring it here again.
            if not isinstance(error, OcxError | OSError):
                log.exception("Cannot prepare it.")
            note = storable(f"Node {self._context.name} cannot run this. {error}")[:2000]
            refused = Ended(run=self._lease_id.run, outcome=Outcome.REFUSED, note=note)
            self._spool_entry.keep(wire.Result(lease_id=self._lease_id, ended=refused))
            return ""
        confirmed = Future[bool]()
        with ThreadPoolExecutor(1) as beside:  # the container is set up while `started` is written
            launched = beside.submit(copy_context().run, self._launch, launch, confirmed)
            try:
                confirmed.set_result(self._confirm_start(last))
            finally:
                confirmed.cancel()  # after an error, so that the container ends
        if not confirmed.result():
            return "gave the run back"
        try:
            self._finish(launched.result(), launch.blocked)
        except OSError as error:
            log.error("It broke off: %s", error)
            return f"broke off the run ({error.strerror})"
        return ""

    def _prepare(self, last: _QueuedResult) -> launcher.Launch | PipelineTrial:
        plan, project = self._plan, self._lease_id.project
        secrets = secret_store.of_run(self._assignment, self._context.private_key())
        self._mask, self._workspace.volumes = Mask(secrets.values()), launcher.homes_of(plan, project)
        self._workspace.create()
        checkin, source = self._assignment.checkin, self._assignment.source
        if checkin and source:
            try:
                self._check_out(checkin, source)
            except Unreachable:
                raise
            except OcxError as error:
                raise OcxError(f"Check-in {checkin[:10]} cannot be checked out. {error}") from error
        hidden, add_history = map(Path, self._assignment.hidden), history.of_run(self._context.client, self._assignment)
        if plan.pipeline:  # only as a person's trial does one reach a node whole
            return PipelineTrial(plan, project, Tree(self._workspace.src, tracked=self._base), hidden, add_history)
        add_history(self._workspace, plan)
        if said := self._add_toolchain_and_cache(secrets, last) + self._add_inputs():
            self._spool_entry.log.write_text(said)
        if plan.has_credential:
            checkout = Checkout(self._base, self._original)
            tree = Tree(
                self._workspace.src, container_uid(), self._base, self._assignment.ignore, checkout, self._cache.paths
            )
            self._dispatcher = ToolDispatcher(
                TOOLS, self._context, self._assignment, tree, self._base, self._original, self._mask
            )
        env = {name: secrets[name] for name in plan.secrets}
        env |= {"OCX_RUN": self._lease_id.run, "OCX_PROJECT": project, "OCX_CHECKIN": checkin or ""}
        env |= {"OCX_BRANCH": self._assignment.branch, "OCX_TAG": self._assignment.tag}
        return launcher.Launch(
            self._workspace, plan, env, hidden, self._dispatcher, launcher.forwarders(plan, secrets, self._meter)
        )

    def _add_toolchain_and_cache(self, secrets: dict[str, str], last: _QueuedResult) -> str:
        """Returns lines for the log."""
        stop_note = partial(self._stop_note_while_installing, last)
        launcher.add_toolchain(self._workspace, self._plan, stop_note)
        if not (checks := self._assignment.checks):
            return _NO_CHECKS * bool(self._plan.toolchain_of and self._base) + self._cache.restore(secrets)
        lender, said = project_toolchain.add(self._workspace, self._plan, checks, stop_note)
        self._cache = RunCache(self._workspace, lender, self._lease_id.project)
        return said + self._cache.restore({})

    def _add_inputs(self) -> str:
        """Returns lines for the log."""
        with ExitStack() as stack:
            files = [stack.enter_context(TemporaryFile(dir=self._spool_entry.folder)) for _ in self._plan.inputs]
            for digest, file in zip(self._plan.inputs, files, strict=True):
                self._context.client.download_artifacts(self._lease_id, digest, file)
                file.seek(0)
                if archives.digest_of(file) != digest:
                    raise OcxError("The artifacts that it needs are damaged. Run the whole pipeline again.")
            return artifact_files.unpack(self._workspace, files, self._plan.limits.disk_mb)

    def _stop_note_while_installing(self, last: _QueuedResult) -> str:
        """The run has not started, so the server ends it if it is stopped, and otherwise offers it again."""
        last.release()  # the last run's `ended` must not wait for this one's `started`
        try:
            self._stop = self._spool_entry.send_output(self._context.client, 0).stop
        except Gone as error:
            self._stop = str(error)
        except Unreachable:
            pass
        return self._stop_note()

    def _original(self, file: File) -> bytes:
        if not self._assignment.source:
            return b""
        with Repository(self._context.clone(self._assignment.source).path) as repository:
            return repository.read(file.hash)

    def _check_out(self, checkin: str, source: wire.Source) -> None:
        clone = self._context.clone(source)

        def write_files() -> None:
            with Repository(clone.path) as repository:
                disk_mb, protect = self._plan.limits.disk_mb, self._plan.protect
                files = self._workspace.check_out(repository, checkin, disk_mb, protect, clone.checkouts)
            self._base = {file.path: file for file in files}

        made_at = clone.made_at()
        if clone.path.exists():
            try:
                return write_files()
            except (Missing, Damaged, Unreadable, Corrupt) as error:
                if not isinstance(error, Missing):
                    clone.discard(made_at)
                self._workspace.remove()
                self._workspace.create()
        for pause in _PULL_PAUSES:
            try:
                clone.update()
                break
            except Stalled:
                raise
            except OcxError:
                # It is not the run's fault if the server is out of reach, or has taken it back from a locked project.
                self._spool_entry.send_output(self._context.client, 0)
                time.sleep(pause)  # Fossil's server may be restarting
        else:
            clone.update()
        return write_files()

    def _confirm_start(self, last: _QueuedResult) -> bool:
        while not self._context.closing.is_set():
            try:
                progress = self._context.client.start(self._lease_id)
            except Gone:
                return False
            except Unreachable as error:
                log.warning("It is not launched yet. %s", error)
                time.sleep(_REPORT_SECONDS)
            else:
                self._stop, self._meter.allowance = progress.stop, progress.allowance
                last.release(self._lease_id.project if progress.pushed else "")
                return True
        return False

    def _launch(self, launch: launcher.Launch | PipelineTrial, confirmed: Future[bool]) -> Exit:
        over = self._dispatcher.over if self._dispatcher else threading.Event()
        is_launched = False

        def may_start() -> bool:
            nonlocal is_launched
            if is_launched := confirmed.result() and not self._stop:
                log.info("Launching it.")
                self._follow(over)
            return is_launched

        try:
            with closing(MaskedSink(self._mask, self._spool_entry.output)) as sink:
                exit = launch.run(self._stdin, sink, lambda: self._stop_note() or self._meter.stop_note(), may_start)
        finally:
            over.set()
        if not is_launched:
            return Exit(stop=self._stop)
        exit.usage |= self._meter.usage
        if not exit.limit and exit.stop in ("", note := self._meter.stop_note()):  # also if it ended first
            exit.stop, exit.limit = ("", "tokens") if self._meter.is_over_limit else (note, None)
        return exit

    def _follow(self, over: threading.Event) -> None:
        """In threads of their own, so that a slow server holds up neither the program nor its limits."""
        threading.Thread(target=self._stream, args=(over, self._stdin), daemon=True).start()
        if self._plan.session and (shape := self._plan.answer) and shape.turn and self._dispatcher:
            self._spool_entry.output.is_followed = True
            answering = ThreadPoolExecutor(1)
            self._answered = answering.submit(
                turns.answer_each, self._spool_entry.log, shape, self._dispatcher, self._stdin.close
            )
            answering.shutdown(wait=False)

    def _stop_note(self) -> str:
        if not self._stop and self._context.closing.is_set():
            return f"Node {self._context.name} {self._context.closing.why}. Ask again."
        return self._stop

    def _stream(self, over: threading.Event, stdin: "_Input") -> None:
        offset, behind, turn = 0, False, self._assignment.turn
        while not self._spool_entry.await_output(over, offset, _REPORT_SECONDS, is_behind=behind):
            try:
                progress = self._spool_entry.send_output(
                    self._context.client, offset, turn if stdin.has_room else None, self._meter.tokens
                )
                stdin.add(progress.posts, turn := max(turn, progress.turn))
                behind = progress.offset - offset > output.LOG_BYTES // 2
                offset, self._stop, self._meter.allowance = progress.offset, progress.stop, progress.allowance
            except Gone as error:
                self._stop = str(error)
                return
            except (Unreachable, FileNotFoundError):
                behind = False
                over.wait(_REPORT_SECONDS)

    def _finish(self, exit: Exit, blocked: list[str]) -> None:
        log.info("Its container is gone. %s", exit.stop or exit.cause(self._plan.limits))
        self._workspace.remove_history()
        entry, job = self._spool_entry, self._plan.job
        answered = self._answered.result() if self._answered else 0
        result = run_result.result(
            entry, self._workspace, self._plan, exit, self._mask, blocked, self._dispatcher, answered
        )
        result = job_result.added_to(result, job, entry, self._workspace, self._mask) if job else result
        if note := self._cache.finish(succeeded=result.ended.outcome == Outcome.SUCCEEDED):
            result.ended = result.ended.model_copy(update={"note": f"{result.ended.note or ''} {note}".strip()})
        result.heard = self._stdin.heard
        entry.keep_when_there_is_room(result, self._context.closing.is_set)


class _Input:
    """One thread adds and another reads. A program that never reads is simply sent no more."""

    def __init__(self, first: str, turn: int, stays_open: bool) -> None:
        self._chunks, self._stays_open = deque([(first.encode(), turn)]), stays_open
        self.heard = 0
        """The turn of the thread up to which it has been read."""

    @property
    def has_room(self) -> bool:
        return self._stays_open and not self._chunks

    def add(self, text: str, turn: int) -> None:
        if text:
            self._chunks.append((text.encode(), turn))

    def close(self) -> None:
        self._stays_open = False

    def read(self, size: int) -> bytes | None:
        if not self._chunks:
            return None if self._stays_open else b""
        chunk, self.heard = self._chunks.popleft()
        return chunk


if __name__ == "__main__":
    logging.config.dictConfig(logs.configuration())
    take_runs(NodeContext.from_variables())
