"""Make a checkout a working copy of git or Fossil, with the files that the server has made for it."""

import tarfile
from collections.abc import Callable
from tempfile import TemporaryFile

from nodes import wire
from ocxlib.errors import OcxError
from ocxlib.protocol.planner import Plan
from ocxlib.sandbox.workspace import Workspace

from .client import Client

Source = Callable[[Workspace, Plan], None]


def of_run(client: Client, assignment: wire.Assignment) -> Source:
    """It serves the run's own workspace, and those of its trials."""

    def add(workspace: Workspace, plan: Plan) -> None:
        if not (plan.history and assignment.checkin and plan.checkout is not False):
            return
        with TemporaryFile(dir=workspace.root) as file:
            client.download_history(assignment.lease_id, plan.history, file)
            if file.tell() > plan.limits.disk_mb << 20:
                raise OcxError(
                    f'Its history is larger than disk_mb ({plan.limits.disk_mb}). Raise that, or drop "history".'
                )
            file.seek(0)
            with tarfile.open(fileobj=file, mode="r:") as tar:
                workspace.add_history(tar)

    return add


def none(workspace: Workspace, plan: Plan) -> None:
    pass
