"""The app host's event loop."""

import subprocess
import sys

# In a process of its own, which has no loop yet. Making one is slowed, so that the threads overlap.
AT_ONCE = """
import asyncio, time
from concurrent.futures import ThreadPoolExecutor
from releases.host import sockets

make = asyncio.new_event_loop
asyncio.new_event_loop = lambda: time.sleep(0.2) or make()
with ThreadPoolExecutor(4) as threads:
    print(len(set(threads.map(lambda _: sockets.loop(), range(4)))))
"""


def test_threads_that_ask_for_the_loop_at_once_get_the_same_one():
    assert subprocess.run([sys.executable, "-c", AT_ONCE], capture_output=True, text=True).stdout == "1\n"
