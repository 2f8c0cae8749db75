"""Give an agent the toolchain and the cache of the project's checks, as a trial of them would have."""

from collections.abc import Callable

from nodes.run_tools.file_tree import Tree
from ocxlib.errors import OcxError
from ocxlib.protocol import strict_yaml
from ocxlib.protocol.pipeline_file import PipelineFile
from ocxlib.protocol.planner import Plan, Refusal
from ocxlib.protocol.strict_json import storable
from ocxlib.sandbox import toolchains
from ocxlib.sandbox.workspace import Workspace

from . import launcher


def add(workspace: Workspace, own: Plan, checks: Plan, stop_note: Callable[[], str]) -> tuple[Plan, str]:
    """Returns the plan whose cache to restore, and a line for the log.

    Broken checks do not keep the agent from starting: it may have been asked to mend them.
    """
    try:
        lender = _with_toolchain(workspace, checks, own.image)
        if lender:
            launcher.add_toolchain(workspace, lender.model_copy(update={"install": None}), stop_note)
    except toolchains.Stopped:
        raise
    except (OcxError, Refusal) as error:
        return own, f"[ocx] It does not have the toolchain of {checks.pattern}. {storable(str(error))}\n"
    if not lender:
        return own, ""
    name = f"{checks.pattern}, job {lender.job.name}" if lender.job else checks.pattern
    # With its own files listed, no cached link can lie where one of them is written.
    return lender.model_copy(update={"files": lender.files | own.files}), f"[ocx] It has the toolchain of {name}.\n"


def _with_toolchain(workspace: Workspace, checks: Plan, image: str | None) -> Plan | None:
    """Of a pipeline's jobs, the first that has a cache, or else the first that has packages."""
    plans = [checks]
    if checks.pipeline:
        file = PipelineFile(checks.pipeline, Tree(workspace.src).read(checks.pipeline, strict_yaml.LARGEST))
        plans = [file.planned(checks, job, None) for job in file.jobs.jobs if job.pattern in (None, checks.pattern)]
    fitting = [each for each in plans if each.image == image and (each.cache or each.packages)]
    return min(fitting, key=lambda each: not each.cache, default=None)
