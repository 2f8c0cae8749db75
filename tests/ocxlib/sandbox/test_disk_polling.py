import subprocess
import sys
import textwrap


def test_a_fork_polls_though_its_parent_was_polling():
    script = """
        import os, threading
        from ocxlib.sandbox import disk_polling

        polling = threading.Event()
        endless = lambda: polling.set() or 600
        threading.Thread(target=disk_polling.repeat, args=(endless, threading.Event()), daemon=True).start()
        polling.wait()
        if os.fork():
            os.wait()
        else:
            disk_polling.repeat(lambda: print("polled", flush=True) or 0, threading.Event())
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], timeout=60) == b"polled\n"
