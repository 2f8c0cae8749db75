"""Plays the node for test_network.py: runs the container that its input describes, and prints what happened."""

import io
import json
import sys
import threading
import time

import psutil

from ocxlib.protocol.schemas import Limits
from ocxlib.sandbox import network, probe, temp_workspace
from ocxlib.sandbox.container import Container

asked = json.load(sys.stdin)
network.MOST_CONNECTIONS = asked.get("most_connections", network.MOST_CONNECTIONS)
log, told, sandbox = io.BytesIO(), [], probe.sandbox_for(asked["image"])
descriptors = psutil.Process().num_fds()
with temp_workspace.workspace() as workspace:
    limits = Limits(network=asked["network"], seconds=60)
    container = Container(
        workspace, asked["command"], asked.get("env", {}), limits, (), sandbox, on_blocked=told.append
    )
    container.run(io.BytesIO(), log, str)
deadline = time.monotonic() + 30
while threading.active_count() > 1 and time.monotonic() < deadline:
    time.sleep(0.01)
left = threading.active_count() - 1 + psutil.Process().num_fds() - descriptors
json.dump(
    {"log": log.getvalue().decode(), "blocked": container.host_filter.blocked, "told": told, "left": left}, sys.stdout
)
