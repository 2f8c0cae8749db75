"""Variables that make programs pass on each line as they print it. They hold it back when their output is a pipe.

A terminal would do that too, but would also turn on colours, pagers and prompts.
"""

import os

RUBY_FILE, RUBY_TEXT = "init/sync.rb", b"STDOUT.sync = true\n"
STDBUF = [
    f"{top}/coreutils/libstdbuf.so" for top in ("/usr/libexec", "/usr/lib", f"/usr/lib/{os.uname().machine}-linux-gnu")
]
"""Where coreutils has the library that sets the buffers of C programs. It fits only the system that it came with."""


def added_to(env: dict[str, str], mounted_at: str) -> dict[str, str]:
    """All but LD_PRELOAD, which depends on the container's system. A variable that is set to nothing stays so."""
    options = {
        "PERL5OPT": "-Mstrict();$|=1",  # it imports nothing, and only carries the statement
        "RUBYOPT": f"-r{mounted_at}/{RUBY_FILE}",
        "ASAN_OPTIONS": "verify_asan_link_order=0",  # or a sanitized program would refuse to follow that library
    }
    joined = {name: f"{ours} {env.get(name, '')}".strip() for name, ours in options.items() if env.get(name) != ""}
    return {"PYTHONUNBUFFERED": "1", "_STDBUF_O": "L"} | env | joined
