"""Real transactions from several connections. scripts/test runs this file on PostgreSQL alone."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from runs import leases
from runs.models import Lease

pytestmark = pytest.mark.django_db(transaction=True)


def test_claims_at_one_moment_share_out_the_runs_and_keep_to_the_slots(repo, server):
    assert connection.vendor == "postgresql"
    for _ in range(12):
        repo.shell("true")
    server.sync()
    together = threading.Barrier(16)

    def claim(number):
        together.wait()
        try:
            return leases.claim(f"node{number % 2}", 3, lambda plan: True)
        finally:
            connection.close()

    with ThreadPoolExecutor(16) as threads:
        claimed = [lease.run_id for lease in threads.map(claim, range(16)) if lease]
    assert len(claimed) == 6
    assert len(set(claimed)) == 6
    assert Lease.objects.filter(node="node0").count() == 3


def test_text_that_postgresql_cannot_hold_causes_no_server_error(server):
    assert server.browser("dev").get("/projects/demo/patterns/a%00b/").status_code == 400
    assert server.api("dev").get("/api/v1/patterns/a%00b/").status_code == 404
