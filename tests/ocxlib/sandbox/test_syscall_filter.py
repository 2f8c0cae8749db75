"""What the seccomp filter refuses, and that real programs do their work under it."""

import errno
import io
import json
import platform
import signal
import sys
from pathlib import Path

import pyseccomp
import pytest

from ocxlib.protocol.schemas import Limits
from ocxlib.sandbox import probe, syscall_filter, temp_workspace
from ocxlib.sandbox.container import Container
from ocxlib.sandbox.workspace import memory_file
from tests.support import services


def run(script, **files):
    log = io.BytesIO()
    with temp_workspace.workspace() as workspace:
        for name, text in files.items():
            (workspace.src / name.replace("_", ".")).write_text(text)
        exit = Container(workspace, ["sh", "-ec", script], {}, Limits(seconds=300)).run(io.BytesIO(), log, str)
    assert exit.code == 0, log.getvalue().decode()
    return log.getvalue().decode()


def lift_filter(monkeypatch):
    with memory_file(b"") as file:
        pyseccomp.SyscallFilter(pyseccomp.ALLOW).export_bpf(file)
        file.seek(0)
        monkeypatch.setattr(syscall_filter, "program", file.read().__bytes__)


# Each has arguments that the kernel would itself refuse, with another error than the filter's.
CALLS = {
    "keyctl": ["keyctl", -1],
    "add_key": ["add_key", 0, 0, 0, 0, 0],
    "bpf": ["bpf", -1, 0, 1 << 20],
    "io_uring": ["io_uring_enter", -1, 0, 0, 0, 0, 0],
    "perf": ["perf_event_open", 0, 0, 0, 0, -1],
    "userfaultfd": ["userfaultfd", -1],
    "mount": ["mount", 0, 0, 0, 0, 0],
    "setns": ["setns", -1, 0],
    "vsock": ["socket", 40, -1, 0],
    "the kernel's ciphers": ["socket", 38, -1, 0],
    "an old family": ["socket", 5, -1, 0],
    "a pair": ["socketpair", 30, -1, 0, 0],
    "a family with high bits": ["socket", 1 << 32 | 5, -1, 0],
    "typing into a terminal": ["ioctl", -1, 0x5412, 0],
    "the same with high bits": ["ioctl", -1, 1 << 32 | 0x5412, 0],
}
CALLER = """import ctypes, json
libc, errors = ctypes.CDLL(None, use_errno=True), {}
for name, call in json.load(open("calls.json")).items():
    errors[name] = libc.syscall(*map(ctypes.c_long, call)) and ctypes.get_errno()
print(json.dumps(errors))"""


def test_closed_calls_are_refused_and_it_is_the_filter_that_refuses(monkeypatch):
    calls = {name: [pyseccomp.resolve_syscall(0, call), *rest] for name, (call, *rest) in CALLS.items()}

    def refused():
        errors = json.loads(run("python3 caller.py", caller_py=CALLER, calls_json=json.dumps(calls)))
        return {name for name, error in errors.items() if error == errno.EPERM}

    assert refused() == CALLS.keys()
    lift_filter(monkeypatch)
    assert refused() <= {"bpf", "userfaultfd"}  # a kernel may be set to refuse these first of all


def test_every_name_is_one_that_libseccomp_knows():
    """A name that it does not know is left out, so a misspelt one would stay open."""
    assert [name for name in syscall_filter._CLOSED.split() if pyseccomp.resolve_syscall(0, name) == -1] == []


def test_the_containers_first_process_is_filtered_too():
    assert run("grep -h ^Seccomp: /proc/1/status /proc/self/status").split() == ["Seccomp:", "2"] * 2


if platform.machine() == "x86_64":

    def test_a_32_bit_call_is_filtered_and_otherwise_works():
        source = """#include <stdio.h>
        int call(int n, int a) { asm volatile("int $0x80" : "+a"(n) : "b"(a), "c"(0)); return n; }
        int main() { printf("%d %d %d", call(199, 0), call(288, -1), call(102, 1)); }"""  # getuid, keyctl, socketcall
        assert run("gcc a.c; ./a.out", a_c=source) == f"1000 {-errno.EPERM} {-errno.EPERM}"

    def test_the_x32_numbers_are_no_way_around_it():
        script = "python3 -c 'import ctypes; ctypes.CDLL(None).syscall(1 << 30 | 250, -1)' || echo $?"
        assert run(script).endswith(f"{128 + signal.SIGSYS}\n")


def test_a_missing_library_is_named_and_nothing_runs_unfiltered(monkeypatch):
    monkeypatch.delitem(sys.modules, "pyseccomp")
    monkeypatch.setattr("ctypes.util.find_library", lambda _: None)
    monkeypatch.setattr(syscall_filter, "program", syscall_filter.program.__wrapped__)
    monkeypatch.setattr(probe, "_works", False)
    assert "install the package libseccomp2" in probe.problem()


C = '#include <stdio.h>\nint twice(int n) { return 2 * n; }\nint main() { printf("%d\\n", twice(21)); }'


def test_a_build_with_sanitizers_works():
    script = (
        "make -s -j2 a CFLAGS=-fsanitize=address,undefined; tar -czf a.tgz a; rm a; tar -xf a.tgz; git init -q; ./a"
    )
    assert run(script, a_c=C).endswith("42\n")


def test_debuggers_work():
    log = run("gcc -g a.c; gdb -batch -ex 'break twice' -ex run -ex continue a.out; strace -f ./a.out", a_c=C)
    assert "twice (n=21)" in log
    assert "exited normally" in log
    assert "randomization" not in log  # gdb warns if it cannot turn that off
    assert 'write(1, "42\\n", 3' in log


def test_python_has_processes_sockets_and_terminals():
    program = """import multiprocessing, os, socket
with multiprocessing.Pool(2) as pool, socket.create_server(("localhost", 0)) as server:
    socket.create_connection(server.getsockname()).sendall(b"sent")
    print(pool.map(abs, [-1, -2]), server.accept()[0].recv(4), socket.if_nameindex(), os.isatty(os.openpty()[1]))"""
    assert run("python3 a.py", a_py=program) == "[1, 2] b'sent' [(1, 'lo')] True\n"


def test_node_works_even_if_it_is_told_to_use_io_uring():
    program = """const server = require("http").createServer(async (_, answer) => {
      answer.end(await require("fs/promises").readFile("b.txt") + require("child_process").execSync("echo 2"))
    }).listen(0, "127.0.0.1", async () => {
      console.log((await (await fetch(`http://127.0.0.1:${server.address().port}`)).text()).trim())
      process.exit()
    })"""
    assert run("UV_USE_IO_URING=1 node --no-warnings a.js", a_js=program, b_txt="4") == "42\n"


def test_java_compiles_and_runs():
    program = """class A { public static void main(String[] words) throws Exception {
      var server = java.nio.channels.ServerSocketChannel.open().bind(null);
      System.out.println(server.isOpen() + " " + new ProcessBuilder("true").start().waitFor()); } }"""
    assert run("javac A.java; java A", A_java=program) == "true 0\n"


@pytest.mark.other_servers
def test_postgresql_answers():
    script = f"PATH={Path(services.program('initdb')).parent}:$PATH; initdb --no-sync -A trust db >/dev/null"
    script += "; pg_ctl -s -D db -l log -o '-k /tmp' start; psql -Ath localhost postgres -c 'SELECT 6 * 7'"
    assert run(script) == "42\n"


@pytest.mark.other_servers
def test_chromium_runs_a_page():
    """Its own sandbox needs a user namespace, which no container has."""
    script = (
        "/usr/lib/chromium/chromium --headless --no-sandbox --disable-gpu --dump-dom file:///src/a.html 2>/dev/null"
    )
    assert "<p>42</p>" in run(script, a_html="<script>document.write(`<p>${6 * 7}</p>`)</script>")
