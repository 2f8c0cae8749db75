"""The node API's calls whose body or answer is an archive, which may be too large for memory."""

import shutil
from collections.abc import Callable
from pathlib import Path

from django.http import FileResponse, HttpRequest

from core.mirror.handlers import handlers
from core.mirror.models import Project
from nodes import wire
from ocxlib import archives, job_artifacts
from ocxlib.errors import Busy, NotAllowed, OcxError
from ocxlib.protocol.planner import Plan
from runs import leases, trials

from .routes import claim_of


def _claim(node: str, request: HttpRequest) -> leases.Claim:
    return claim_of(node, wire.LeaseId.model_validate(request.GET.dict()))


def _store(
    node: str, request: HttpRequest, folder_of: Callable[[str], Path], expects: Callable[[Plan], object]
) -> None:
    with leases.reporting(claim := _claim(node, request)):
        if not expects(leases.held(claim).planned) or int(request.META.get("CONTENT_LENGTH") or 0) > archives.LARGEST:
            raise archives.NoRoom("The server takes no archive of this size for this run.")
        archives.store_in(folder_of(claim.project), lambda file: shutil.copyfileobj(request, file, 1 << 20))


def store_release(node: str, request: HttpRequest) -> None:
    _store(node, request, archives.folder_of, lambda plan: plan.archive)


def store_artifacts(node: str, request: HttpRequest) -> None:
    _store(node, request, job_artifacts.folder_of, lambda plan: plan.job and plan.job.artifacts)


def artifacts(node: str, request: HttpRequest, digest: str) -> FileResponse:
    run = leases.held(_claim(node, request))
    path = job_artifacts.path_of(run.project_id, digest)
    if digest not in run.planned.inputs or not path.exists():
        raise NotAllowed("The artifacts that it needs were cleaned up, or are lost. Run the whole pipeline again.")
    return FileResponse(path.open("rb"))


def history(node: str, request: HttpRequest, kind: str) -> FileResponse:
    """It asks before its run has started, and again for a trial."""
    lease_id = wire.LeaseId.model_validate(request.GET.dict())
    if lease_id.run == trials.ID:
        held = trials.held(node, [lease_id.claim]).filter(run__startswith=f"{lease_id.project}/")
        checkin = held.values_list("checkin", flat=True).first()
    else:
        run = leases.held(claim_of(node, lease_id))
        started = run.started or (run.current_lease.started if run.current_lease else None)
        checkin = started.get("checkin") if started else None
    if not checkin or kind not in ("git", "fossil"):
        raise NotAllowed("This run has no checkout, and so no history.")
    try:
        return FileResponse(handlers().history_of(Project.objects.get(name=lease_id.project), checkin, kind))
    except Busy:
        raise
    except OcxError as error:  # asking again would not help
        raise NotAllowed(str(error)) from error
