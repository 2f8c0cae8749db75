"""Changes on the in-process server, where the test plays the node."""

from changes import services, status
from changes.models import Change
from tests.support import block
from tests.support.server import LINES, finished

BASE = {"a": LINES, "b": "b\n"}


def gate(repo, **needs):
    repo.wiki("branch/trunk", block("branch", **needs))


def proposed(repo, as_, name="work", **files):
    tip = repo.commit(BASE | (files or {"new": "one\ntwo\n"}), branch=name)
    return services.propose(as_("dev"), name, "A title"), tip


def now(server, branch="work"):
    server.sync()
    server.sweep()
    return status.Status(Change.objects.latest_of(server.project, branch))


def check(server, passes=lambda tree: True):
    """Plays a node, until no check is left."""
    server.sync()
    server.sweep()
    while job := server.node.claim():
        server.node.call("start", job.lease_id)
        outcome = "succeeded" if passes(server.repo.tree(job.checkin)) else "failed"
        server.node.finish(job.lease_id, outcome=outcome, log=b"first\nAssertionError: marmot\n")
        server.sweep()


def taken(server):
    server.sweep()
    job = server.node.claim()
    server.node.call("start", job.lease_id)
    return job


def agents_change(server, begin, files=None, **settings):
    finished(server, lease_id := begin(**settings), files or {"new": b"one\ntwo\n"})
    return now(server, f"ocx/{lease_id.run[:10]}")


def review_post(repo, change, checkin, sender="dev2", **fields):
    fields = {"branch": change.branch, "checkin": checkin, "verdict": "approve", **fields}
    return repo.post(block("review", **fields), sender, to=change.hash)
