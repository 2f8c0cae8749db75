"""What the end-to-end tests cannot bring about: a service that does not start."""

import subprocess
import sys

_PROGRAM = """
import signal, sys
from ocxweb.supervisor import forks

if forks.supervise({"sound": signal.SIGTERM, "broken": signal.SIGTERM}) == "broken":
    sys.exit(3)
signal.pause()
"""


def test_a_fork_that_does_not_start_ends_the_rest_with_its_status():
    # The pipes close only once every fork is gone.
    done = subprocess.run([sys.executable, "-c", _PROGRAM], capture_output=True, timeout=60)
    assert done.returncode == 3
    assert done.stderr == b""
