"""Take a `stage` to its answer. Each step follows from what is in Fossil, so it may be repeated after a crash."""

import io
from functools import partial
from typing import Any

from core.accounts import audience, people
from core.mirror import outbox, transactions
from ocxlib import archives
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from ocxlib.fossil.repository import Missing, Repository
from ocxlib.protocol import graph, messages, pages, planner, post_text
from ocxlib.protocol.constants import SERVER, Outcome, Role
from ocxlib.protocol.planner import Refusal, Sender
from ocxlib.protocol.release_messages import Stage, Staged
from patterns.models import Pattern
from runs import checks, refs
from runs.models import Run

from . import posts, receivers
from .host import static
from .kinds import KINDS
from .models import Request

_PUSH_SECONDS = 300


def is_due(request: Request) -> bool:
    """Whether its next step waits for nothing."""
    if outbox.holds(request.project, _runs_key(request)):
        return False
    if build := request.build:
        return not _next(build).open
    if request.sender.is_server and not request.is_older_than(_PUSH_SECONDS):
        # A large push takes several round trips, and OCX may have asked after the first.
        with request.project.open() as repository:
            try:
                _entries(repository, request.fields["checkout"])
            except OcxError as error:
                return not isinstance(error, Missing)
    return True


def advance(request: Request) -> None:
    """Raises Refusal or OcxError to have it declined."""
    if is_due(request):
        build = request.build
        if build:
            _finish(request, build)
        else:
            _begin(request)


def _next(build: Run) -> graph.Next[str]:
    """The checks are no need of `staged`, which names their runs."""
    passed = build.outcome == Outcome.SUCCEEDED and "archive" in build.ended if build.ended else None
    return graph.next_runs({"build": [], "staged": ["build"]}, {"build": passed})


def _runs_key(request: Request) -> str:
    return f"runs/{request.hash}"


def _begin(request: Request) -> None:
    if not (request.sender.is_server or people.actor(request.project, request.asker).sender.role.develops):
        raise Refusal(f"{request.asker} may no longer stage. A developer can stage it again.")
    app, checkout = _settings(request), Stage.read(request.fields).checkout
    with request.project.open() as repository:
        checkin = checkins.resolve(repository, checkout or None)
        tag = refs.lookup(repository, checkin, checkout or None).tag or None
        try:
            entries = _entries(repository, checkin)
        except Missing as error:
            raise OcxError(f"Check-in {checkin[:10]} cannot be staged. {error}") from error
        build = _build(app)
        archive = "" if build else archives.store(request.project_id, partial(archives.pack, entries, app.folder))
    if archive:
        _verify(request, archive)
    with transactions.of(request.project):
        if posts.is_open(request) and not outbox.holds(request.project, _runs_key(request)):
            if request.runs.exists():
                raise Refusal("The request for its build was shunned. Stage again.")
            if build:
                _ask(request, checkin, build | {"tag": tag})
            runs = _checks(request, app.checks, checkin, tag)
            if archive:
                _staged(request, checkin, archive, runs)


def _build(app: pages.App) -> dict[str, Any]:
    """The fields of the `run` that builds it. Empty if it needs none."""
    build: dict[str, Any]
    if app.build:
        build = {"pattern": app.build, "archive": app.folder}
    elif app.build_command:
        limits = {"network": app.build_network}
        build = {"command": ["sh", "-ec", app.build_command], "archive": app.folder, "limits": limits}
    else:
        build = KINDS[app.serve].default_build(app)
    if app.packages:  # even with nothing to build, a node chooses the exact versions once
        return (build or {"command": ["true"], "archive": app.folder}) | {"packages": app.packages}
    return build


def _checks(request: Request, names: list[str], checkin: str, tag: str | None) -> list[str]:
    """Each check's run: the stage's own, or one that has passed or is under way on the check-in, or else a new one."""
    own = {run.pattern: run for run in request.runs if "archive" not in run.request}

    def run_of(name: str) -> str:
        found = own.get(name) or checks.reusable(request.project, name, checkin, tag)
        return found.hash if found else _ask(request, checkin, {"pattern": name, "tag": tag})

    return [run_of(name) for name in dict.fromkeys(names)]


def _finish(request: Request, build: Run) -> None:
    ended = messages.Ended.read(build.ended)
    if _next(build).skipped or not ended.archive:
        verb = "failed" if ended.outcome in (Outcome.FAILED, Outcome.SUCCEEDED) else f"was {ended.outcome}"
        # The note goes to the request's thread, and to the review page, which the forum and developers read.
        needs, readers = build.tool_needs | {build.topic.right}, {build.topic.right, "2", "i"}
        why = ended.note if audience.may_copy(request.project, needs=needs, to=readers) else "Its page says why."
        raise Refusal(f"The build, run {build.hash[:10]}, {verb}. {why if ended.note else 'Its node sent no archive.'}")
    _verify(request, ended.archive)
    app, checkin = _page(request), build.started["checkin"]
    KINDS[app.serve].try_out(request, app, ended.archive, checkin)
    with transactions.of(request.project):
        if posts.is_open(request):
            runs = _checks(request, app.checks, checkin, build.request.get("tag"))
            _staged(request, checkin, ended.archive, runs, run=build.hash)


def _page(request: Request) -> pages.App:
    fields = receivers.settings_at(request.project_id, request.app_version)
    if not fields:
        raise Refusal("That version of the app's page was shunned. Stage again.")
    return pages.App.read(fields)


def _settings(request: Request) -> pages.App:
    app = _page(request)
    for name in app.patterns_named():
        planner.plan({"pattern": name}, Sender(SERVER, Role.OWN), Pattern.active(request.project, name))
    return app


def _entries(repository: Repository, checkin: str) -> list[archives.Entry]:
    def content(name: str) -> io.BytesIO:
        return io.BytesIO(repository.read(name))

    files = checkins.files(repository, checkin)
    sizes = checkins.sizes(repository, files)
    return [archives.Entry(file.path, file.plain_mode, sizes[file.hash], partial(content, file.hash)) for file in files]


def _verify(request: Request, archive: str) -> None:
    with archives.verified(request.project_id, archive) as tar:
        if (receivers.settings_at(request.project_id, request.app_version) or {}).get("serve") == "static":
            static.outward_links(tar)


def _ask(request: Request, checkin: str, fields: dict[str, Any]) -> str:
    run = messages.Request.read(fields | {"checkout": checkin, "asker": request.asker, "cause": request.hash})
    reply = request.topic.reply(request.hash, SERVER, post_text.post(run))
    return outbox.add(request.project, reply, key=_runs_key(request)).hash


def _staged(request: Request, checkin: str, archive: str, runs: list[str], run: str | None = None) -> None:
    fixed = {"checkin": checkin, "archive": archive, "app_version": request.app_version, "run": run, "checks": runs}
    posts.answer(request, Staged.read({"request": request.hash, "app": request.app, **fixed}))
