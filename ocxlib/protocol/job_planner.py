"""The file says what a job does, and a pattern says what it may touch. Here the two meet."""

import re
from typing import Any

from . import globs, graph, hosts, job_script, planner
from .constants import SERVER, Role
from .jobs import Job, Jobs
from .planner import ActivePattern, Plan, Refusal, Sender
from .schemas import Limits

_OCX = Sender(SERVER, Role.OWN)
_ANYONE = Sender("", Role.MEMBER)


class Unfit(Refusal):
    """The file asks for what the pattern does not allow. `key` is where, in the job."""

    def __init__(self, key: str, text: str) -> None:
        super().__init__(text)
        self.key = key


def _rights(pipeline: Plan, job: Job, active: ActivePattern | None) -> Plan:
    """What the job may touch. `active` is the pattern that it names, if that is another than the pipeline's."""
    if job.pattern in (None, pipeline.pattern):
        return pipeline
    if not active:
        raise Unfit("pattern", planner.no_such_pattern(job.pattern or "", ()))
    if not active.settings:
        raise Unfit("pattern", f"The page run/{job.pattern} is broken: {active.fault}. An admin must correct it.")
    if pipeline.pattern not in active.settings.jobs_of:
        raise Unfit(
            "pattern",
            f'The pattern {job.pattern} does not lend its rights to {pipeline.pattern}. An admin can add "jobs_of": '
            f'["{pipeline.pattern}"] to the page run/{job.pattern}.',
        )
    lent = planner.rights({"pattern": job.pattern}, _OCX, active)
    return lent.model_copy(update={"node": pipeline.node, "protect": pipeline.protect})


def plan(pipeline: Plan, job: Job, active: ActivePattern | None, request: dict[str, Any]) -> Plan:
    """`request` has the job's `checkout`, and any `tag`, `archive`, `inputs` and an app's `packages`."""
    if job.refusal:
        raise Refusal(job.refusal)
    allowed = _rights(pipeline, job, active)
    if fixed := sorted(job.env.keys() & {*allowed.env, *allowed.secrets, *allowed.apis}):
        raise Unfit("env", f'The variable {fixed[0]} is set by the pattern {allowed.pattern}. Remove it from "env".')
    try:
        limits = planner.limits_for(allowed, _within_request(job.limits, allowed), _ANYONE)
    except Refusal as error:
        raise Unfit("limits", str(error)) from error
    if job.image and job.image != allowed.image and not _may_pull(job.image, limits.network):
        raise Unfit(
            "image",
            f"The image comes from {_registry(job.image)}, which the job may not reach. An admin can add that host to "
            f'"limits.network" of the pattern {allowed.pattern}.',
        )
    own = {_name(each) for each in job.packages}
    packages = [each for each in allowed.packages if _name(each) not in own]
    return allowed.model_copy(
        update={
            "command": [job_script.PROGRAM],
            "pipeline": None,
            "pattern_limits": None,
            "job": job,
            "checkout": request.get("checkout"),
            "history": allowed.history or pipeline.history,
            "tag": request.get("tag"),
            "archive": request.get("archive"),
            "inputs": request.get("inputs", []),
            "env": job.env | allowed.env,
            "packages": list(dict.fromkeys([*packages, *job.packages, *request.get("packages", [])])),
            "cache": job.cache or allowed.cache,
            "image": job.image or allowed.image,
            "labels": list(dict.fromkeys([*allowed.labels, *job.labels])),
            "limits": limits,
            "manual": allowed.manual and allowed is not pipeline,  # the pipeline has had its own start
        }
    )


def _within_request(asked: Limits, allowed: Plan) -> Limits:
    """A limit that the pattern allows gives way to a tighter one of this request, and is not refused for it."""
    fields, of_pattern = asked.fields(), allowed.pattern_limits or allowed.limits
    for name, value in fields.items():
        given = getattr(allowed.limits, name)
        if planner.loosens(given, value) and not planner.loosens(getattr(of_pattern, name), value):
            fields[name] = hosts.common(given, value) if name == "network" else given
    return Limits.read(fields)


def _registry(image: str) -> str:
    first, has_path, _ = image.partition("/")
    return first if has_path and (first == "localhost" or re.search("[.:]", first)) else "docker.io"


def _may_pull(image: str, network: list[str]) -> bool:
    """The node's request for it would otherwise carry a name of the file's choice to any host."""
    try:
        return image.startswith("localhost/") or hosts.is_within([_registry(image)], network)
    except ValueError:
        return False


def _name(package: str) -> str:
    return re.split(r"[ =<>!~]", package)[0]


def builder(jobs: Jobs, folder: str) -> Job:
    """The job whose files become a release."""
    left_out = {job.name: False for job in jobs.jobs if job.left_out}
    skipped = {*left_out, *graph.next_runs(jobs.needs, left_out).skipped}
    running = [job for job in jobs.jobs if job.name not in skipped]
    needed = {group for job in running for group in job.needs}
    naming = [job for job in running if any(_holds(each, folder) for each in globs.expanded(job.artifacts))]
    last = [job for job in running if job.group not in needed]
    if len(found := naming or last) != 1:
        raise Refusal(
            f'It is not clear which job builds the app. List "{folder}" in the "artifacts" of exactly one job.'
        )
    return found[0]


def _holds(artifact: str, folder: str) -> bool:
    top = artifact.removesuffix("*").rstrip("/*")
    return f"{folder}/".startswith(f"{top}/") or (folder == "." and top in ("", "."))
