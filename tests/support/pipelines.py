"""Pipelines on the in-process server, where the test plays the node."""

import hashlib
import io
from urllib.parse import urlencode

from nodes import wire
from ocxlib import archives
from ocxlib.protocol.messages import Ended
from ocxlib.protocol.reports import Failure, Failures
from runs.models import Run


def ask(server, text, sender="dev", branch="trunk", **pattern):
    """Checks in the file, and asks for its pipeline."""
    server.repo.pattern("ci", pipeline="ci.yml", **pattern)
    checkin = server.repo.commit({"ci.yml": text}, branch=branch)
    return server.run(server.repo.ask(sender, pattern="ci", checkout=checkin)).hash


def claim_all(server):
    """Starts every job that is offered. By their names."""
    server.sync()
    claimed = {}
    while assignment := server.node.claim():
        assert server.node.call("start", assignment.lease_id).status_code == 200
        claimed[assignment.plan.job.name] = assignment
    return claimed


def tar_of(files):
    entries = [archives.Entry(name, "", len(data), lambda data=data: io.BytesIO(data)) for name, data in files.items()]
    archives.pack(entries, ".", file := io.BytesIO())
    return file.getvalue()


def finish(server, assignment, outcome="succeeded", files=None, failed=None, log=b"done\n", **fields):
    """`files` are its artifacts, and `failed` the names of its failed tests."""
    lease_id, failures = assignment.lease_id, b""
    if files:
        address, content = f"/node/v1/artifacts?{urlencode(lease_id.model_dump())}", tar_of(files)
        assert server.node.client.post(address, content, "application/x-tar").status_code == 200
        fields["artifacts"] = hashlib.sha256(content).hexdigest()
    if failed is not None:
        fields["tests"] = {"passed": 5, "failed": len(failed), "skipped": 0}
        listed = Failures(failures=[Failure(test=name, message=f"{name} <b>broke</b>") for name in failed])
        failures = listed.model_dump_json().encode() if failed else b""
    ended = Ended.read({"run": lease_id.run, "outcome": outcome, "steps": [0.5], "seconds": 0.6, **fields})
    result = wire.Result(lease_id=lease_id, ended=ended, log=log, failures=failures)
    assert server.node.call("finish", result).status_code == 200
    return lease_id.run


def jobs_of(pipeline):
    return {run.job: run for run in Run.objects.filter(cause=pipeline).exclude(job="").order_by("position")}


def stored_job(server):
    """One that has ended, with an artifact."""
    server.repo.pattern("stores", pipeline="stores.yml")
    checkin = server.repo.commit({"stores.yml": "jobs: {build: {steps: [make], artifacts: [dist]}}"}, branch="stores")
    server.sync()
    while earlier := server.node.claim():  # the job must be next
        server.node.call("start", earlier.lease_id)
        server.node.finish(earlier.lease_id)
    server.repo.ask(pattern="stores", checkout=checkin)
    return finish(server, claim_all(server)["build"], files={"dist/a": b"a"})
