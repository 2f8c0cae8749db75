"""One slot of a node: claim a run, prepare it, have `started` written, launch it, and report."""

import io
import logging
import threading
import time
from pathlib import Path

from ocxweb import archives, folders
from ocxweb.errors import OcxError
from ocxweb.fossil.repository import Missing, Repository
from ocxweb.protocol import output
from ocxweb.protocol.messages import Ended
from ocxweb.protocol.shapes import Limits
from ocxweb.protocol.strict_json import storable
from ocxweb.protocol.words import Outcome

from . import probe, wire
from .client import Gone, Unreachable
from .container import Container, Exit
from .records import Record
from .station import Station
from .workspace import TooMuchKept

_REPORT_SECONDS = 0.3
_PULL_PAUSES = (0.5, 2, 5)

log = logging.getLogger(__name__)


def take_runs(station: Station) -> None:
    try:
        while not station.draining.exists() and (assignment := station.client.claim()):
            record, lock = Record.create(station.records, assignment.hold)
            with lock:
                why_none = _Run(station, assignment, record).carry_out()
                record.settle(station.client, why_none)
    except Unreachable as error:
        log.warning("%s", error)  # the keeper reports what is left, and wakes a slot again


class _Run:
    def __init__(self, station: Station, assignment: wire.Assignment, record: Record) -> None:
        self._station, self._assignment, self._record = station, assignment, record
        self._hold, self._plan, self._workspace = assignment.hold, assignment.plan, record.workspace
        self._stop = ""

    def carry_out(self) -> str:
        """Keeps a result in the record, or returns why there is none."""
        try:
            container = self._prepare()
        except Exception as error:
            # Giving the run back would only bring it here again.
            if not isinstance(error, OcxError | OSError):
                log.exception("Cannot prepare run %s", self._hold.run)
            note = storable(f"Node {self._station.name} cannot run this. {error}")[:2000]
            refused = Ended(run=self._hold.run, outcome=Outcome.REFUSED, note=note)
            self._record.keep(wire.Result(hold=self._hold, ended=refused))
            return ""
        if not self._confirm_start():
            return "gave the run back"
        try:
            self._finish(Exit(stop=self._stop) if self._stop else self._launch(container))
        except OSError as error:
            log.error("Run %s broke off: %s", self._hold.run, error)
            return f"broke off the run ({error.strerror})"
        return ""

    def _prepare(self) -> Container:
        if problem := probe.problem():
            raise OcxError(problem)
        self._workspace.create()
        checkin, source = self._assignment.checkin, self._assignment.source
        if checkin and source:
            try:
                self._check_out(checkin, source)
            except OcxError as error:
                raise OcxError(f"Check-in {checkin[:10]} cannot be checked out. {error}") from error
        for name, content in self._plan.files.items():
            self._workspace.put(self._workspace.home, name, content.encode())
        env = {"OCX_RUN": self._hold.run, "OCX_PROJECT": self._hold.project, "OCX_CHECKIN": checkin or ""}
        hidden = [folders.data(), folders.scratch(), *map(Path, self._assignment.hidden)]
        return Container(self._workspace, self._plan.command, self._plan.env | env, self._plan.limits, hidden)

    def _check_out(self, checkin: str, source: wire.Source) -> None:
        clone = self._station.clone(source)

        def write_files() -> None:
            with Repository(clone.path) as repository:
                self._workspace.check_out(repository, checkin, self._plan.limits.disk_mb)

        if clone.path.exists():
            try:
                return write_files()
            except Missing:
                self._workspace.remove()
                self._workspace.create()
        for pause in _PULL_PAUSES:
            try:
                clone.update()
                break
            except OcxError:
                time.sleep(pause)  # Fossil's server may be restarting
        else:
            clone.update()
        return write_files()

    def _confirm_start(self) -> bool:
        while not self._station.closing.exists():
            try:
                self._stop = self._station.client.start(self._hold).stop
            except Gone:
                return False
            except Unreachable as error:
                log.warning("Run %s is not launched yet. %s", self._hold.run[:10], error)
                time.sleep(_REPORT_SECONDS)
            else:
                return True
        return False

    def _launch(self, container: Container) -> Exit:
        over = threading.Event()
        # A thread of its own, so that a slow server holds up neither the program nor its limits.
        threading.Thread(target=self._stream, args=(over,), daemon=True).start()
        try:
            with self._record.log.open("ab", buffering=0) as file:
                return container.run(io.BytesIO(self._assignment.stdin.encode()), file, self._stop_note)
        finally:
            over.set()

    def _stop_note(self) -> str:
        if not self._stop and self._station.closing.exists():
            return f"Node {self._station.name} was shut down with `ocx up`. Ask again once it is back."
        return self._stop

    def _stream(self, over: threading.Event) -> None:
        offset, behind = 0, False
        while not over.wait(0.02 if behind else _REPORT_SECONDS):
            try:
                progress = self._record.send_output(self._station.client, offset)
                behind = progress.offset - offset > output.LOG_BYTES
                offset, self._stop = progress.offset, progress.stop
            except Gone as error:
                self._stop = str(error)
                return
            except (Unreachable, FileNotFoundError):
                behind = False

    def _finish(self, exit: Exit) -> None:
        outcome, note = _verdict(exit, self._plan.limits)
        try:
            files = self._workspace.kept(self._plan.keep)
        except TooMuchKept as error:
            files, note = {}, f'{note} {error}, so none was kept. Narrow "keep".'.strip()
            if outcome == Outcome.SUCCEEDED:
                outcome, exit.limit = Outcome.FAILED, "keep"
        archive = None
        if self._plan.archive and outcome == Outcome.SUCCEEDED:
            try:
                archive = self._pack(self._plan.archive)
            except archives.BadArchive as error:
                outcome, note = Outcome.FAILED, str(error)
        with self._record.log.open("rb") as file:
            clipped = output.clip(file)
        ended = Ended(
            run=self._hold.run,
            outcome=outcome,
            note=note or None,
            exit=exit.code,
            limit=exit.limit,
            seconds=round(exit.seconds, 3),
            usage=exit.usage or None,
            archive=archive,
        )
        self._record.keep(wire.Result(hold=self._hold, ended=ended, log=clipped, files=files))

    def _pack(self, folder: str) -> str:
        with self._record.archive.open("w+b") as file:
            archives.pack(self._workspace.entries(), folder, file)
            file.seek(0)
            return archives.digest_of(file)


def _verdict(exit: Exit, limits: Limits) -> tuple[Outcome, str]:
    if exit.stop:
        return Outcome.STOPPED, exit.stop
    if exit.limit:
        return Outcome.FAILED, f"{exit.cause(limits)} Use less, or have an admin raise it."
    if exit.code == 0:
        return Outcome.SUCCEEDED, ""
    advice = "Read the log, and run `ocx doctor` on the node." if exit.code is None else "Its log may say why."
    return Outcome.FAILED, f"{exit.cause(limits)} {advice}"
