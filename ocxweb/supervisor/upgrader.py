"""Move the server's services to another version of OCX, and back if they do not work there.

Fossil, Redis, the node, the proxy and the app host stay up, so runs and apps continue. The supervisor stays the
installed version, which no release can break. It knows a release only by `ocx prepare` and `ocx upgrade-step`.
"""

import json
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

from ocxlib import paths, site, versions
from ocxlib.errors import OcxError
from ocxlib.retries import attempt
from ocxlib.versions import Order, State, Version

from . import health
from .processes import Supervisor
from .services import Service

LASTING_SERVICES = ("fossil", "redis", "node", "proxy", "apps")
_HEALTH_SECONDS = 60
_STEP_SECONDS = 600
_OWN_PROBLEMS = {"web", "sync", "worker", "database"}
_GRACE_SECONDS = 2
"""For the page that asked, to load the one that follows the request."""


class Upgrader:
    def __init__(self, supervisor: Supervisor, until: Callable[[Callable[[], bool]], None]) -> None:
        self._supervisor, self._until = supervisor, until

    def services_of(self, version: Version) -> list[Service]:
        listed = json.loads(self._step("It cannot be loaded", version, "upgrade-step", "parts"))
        return [Service(each["name"], each["command"], each["env"], signal.Signals(each["stop"])) for each in listed]

    def resume(self, *, installed: bool) -> None:
        """Before anything is started: a switch that was broken off, or a rollback that was asked for meanwhile."""
        state = versions.load()
        if installed and state.order and (state.in_use.archive or state.order.is_under_way):
            # The last resort: it needs nothing of the release, and no app's page.
            named = {"request": secrets.token_hex(8), "project": state.order.project, "app": state.order.app}
            state.order = Order(**named, source=state.in_use, target=Version(), back=True)
        order = state.order
        if order and order.is_under_way and (order.back or order.step != "asked"):
            if order.step == "switching" and not order.back:
                order.step, order.fault = "undoing", "OCX was stopped in the middle of the switch."
            self._execute(state, order, lambda *_: None)

    def follow_orders(self) -> None:
        state = versions.load()
        if state.order and state.order.is_under_way:
            grace_ends = time.monotonic() + _GRACE_SECONDS
            self._until(lambda: time.monotonic() > grace_ends)
            self._execute(state, state.order, partial(self._start, health.problems(site.load().port)))

    def _execute(self, state: State, order: Order, start: Callable[[Version, bool], None]) -> None:
        """Each step is on the disk before it is taken, and may be repeated."""
        print(f"Switching from {order.source} to {order.target}.", file=sys.stderr)
        if order.step == "asked":
            self._stop_server()
            order.step = "switching"
            order.source.database.unlink(missing_ok=True)
            try:
                self._step("The database cannot be copied", order.source, "upgrade-step", "keep", order.source.database)
            except OcxError as error:
                if not order.back:  # a broken release must not stand in the way of its rollback
                    order.step, order.fault = "undoing", str(error)
        if order.step == "switching":
            try:
                self._switch_to(state, order.target, order.back)
                start(order.target, order.back)
            except OcxError as error:
                order.step, order.fault = "undoing", str(error)
        if order.step == "undoing":
            print(f"{order.fault} Returning to {order.source}.", file=sys.stderr)
            try:
                self._switch_to(state, order.source, back=state.in_use != order.source)
            except OcxError as error:  # the order stands, for the next start
                raise SystemExit(f"{error} Fix that, and start OCX again.") from error
            attempt(partial(start, order.source, True))
        order.step = "over"
        state.save()

    def _stop_server(self) -> None:
        self._supervisor.remove(lambda service: service.name not in LASTING_SERVICES)

    def _switch_to(self, state: State, version: Version, back: bool) -> None:
        self._stop_server()
        state.in_use = version
        state.save()
        arguments = ["upgrade-step", "take-over", version.database, *["--back"] * back]
        self._step("It cannot take over the database", version, *arguments)

    def _start(self, before: dict[str, str], version: Version, back: bool) -> None:
        try:
            self._step("It cannot migrate the database", version, "prepare", OCX_WANTED=site.load().model_dump_json())
        except OcxError:
            if not back:  # on the way back there is nothing to migrate, and the sync worker can catch up
                raise
        services = self.services_of(version)
        self._supervisor.add(services)
        own, deadline = {service.name for service in services}, time.monotonic() + _HEALTH_SECONDS

        def counts(service: str, text: str) -> bool:
            """What was wrong before is not this version's fault, and neither is a node that is paused or too old."""
            return service in _OWN_PROBLEMS or not (
                back or service in before or health.is_lasting_node_problem(service, text)
            )

        def is_healthy() -> bool:
            if failing := own.intersection(self._supervisor.failing()):
                raise OcxError(f"The service {min(failing)} does not start.")
            found = health.problems(site.load().port)
            new = [text for service, text in found.items() if counts(service, text)]
            if new and time.monotonic() > deadline:
                raise OcxError(f"/healthz was not good within {_HEALTH_SECONDS} s. {' '.join(new)}")
            return not new

        self._until(is_healthy)

    def _step(self, failure: str, version: Version, *arguments: object, **env: str) -> bytes:
        """Returns what it printed."""
        deadline = time.monotonic() + _STEP_SECONDS
        with tempfile.TemporaryFile(dir=paths.data()) as output, tempfile.TemporaryFile(dir=paths.data()) as errors:
            process = self._supervisor.run_once([*version.command, *map(str, arguments)], env, output, errors)
            self._until(lambda: process.poll() is not None or time.monotonic() > deadline)
            process.kill()
            output.seek(0)
            errors.seek(0)
            message = errors.read().decode(errors="replace")
            sys.stderr.write(message)
            if process.wait():
                last = message.strip().rpartition("\n")[2].removeprefix("Error: ")[:500] or "It took too long"
                raise OcxError(f"{failure}. {last.removesuffix('.')}.")
            return output.read()
