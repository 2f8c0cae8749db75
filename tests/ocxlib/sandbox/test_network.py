"""`limits.network`, with a node and its hosts in network namespaces of their own. No packet leaves those."""

import json
import os
import pwd
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocxlib.errors import OcxError
from ocxlib.protocol.hosts import Host
from ocxlib.sandbox import outbound_proxy, resolver
from ocxlib.sandbox.host_filter import HostFilter
from tests.support import free_port, services
from tests.support.network import Network

HERE = Path(__file__).parent
IS_ROOT = os.geteuid() == 0
# Only root can give Podman its ids inside the test's namespaces.
WAYS = ["bubblewrap", *["bubblewrap as a user", "podman", "podman as a user"] * IS_ROOT]
PRELUDE = """
import socket
def dial(host, port):
    try:
        with socket.create_connection((host, port), 30) as connection:
            return connection.makefile().readline().removeprefix("220").strip()
    except socket.gaierror as error:
        return "no name" if error.errno == socket.EAI_NONAME else repr(error)
    except ConnectionRefusedError:
        return "refused"
"""


class World(ExitStack):
    def build(self):
        owner = pwd.getpwnam("ocx-test").pw_uid if IS_ROOT else os.geteuid()
        self.folder = folder = self.enter_context(services.open_folder(owner))
        self.network = network = self.enter_context(Network(folder, "node", "far"))
        network.add_addresses("far", "11.0.0.1/24", "11.0.0.2/24", "169.254.7.7/16", "2a00:1::1/64", "fd00:1::1/64")
        network.add_addresses("node", "11.0.0.9/24", "169.254.7.9/16", "2a00:1::9/64", "fd00:1::9/64")
        # Without the second, a resolver of the machine's might be asked over a Unix socket.
        etc = {"resolv.conf": f"nameserver {network.addresses['far']}\n", "nsswitch.conf": "hosts: files dns\n"}
        for name, text in etc.items():
            (folder / name).write_text(text)
            network.mount(folder / name, f"/etc/{name}")
        # An ordinary account may be unable to walk to the checkout.
        shutil.copytree(services.TOP / "ocxlib", folder / "ocxlib")
        shutil.copy(HERE / "contained.py", folder)
        (folder / "venv").mkdir()
        network.mount(sys.prefix, folder / "venv")
        self.log, self._podman = folder / "log", None
        self._serve("far", "::", 53, 25, 443, 3128, 8000)
        self._serve("node", "127.0.0.1", 25, 6379, 8000)
        return self

    def _serve(self, host, *arguments):
        command = [*self.network.on(host, as_root=True), sys.executable, HERE / "far_hosts.py", self.log, *arguments]
        assert self.enter_context(services.running(command, stdout=subprocess.PIPE)).stdout.readline()

    def run(self, program, network, way="bubblewrap", path=os.environ["PATH"], node_env=None, **more):
        env = {"PATH": path, "OCX_ENGINE": "none", "OCX_DATA": f"{self.folder}/{way}", "OCX_SCRATCH": str(self.folder)}
        env |= node_env or {}
        prefix = self.network.on("node")
        if "podman" in way:
            self._podman = self._podman or self.enter_context(services.podman())
            env |= self._podman
        if "user" in way:
            prefix += ["setpriv", "--reuid=ocx-test", "--regid=ocx-test", "--clear-groups"]
            env |= {"HOME": pwd.getpwnam("ocx-test").pw_dir, "USER": "ocx-test"}
        command = program if isinstance(program, list) else ["python3", "-c", PRELUDE + program]
        asked = {"command": command, "network": network, "image": services.BUSYBOX if "podman" in way else None}
        self.log.write_text("")
        node = [*prefix, self.folder / "venv/bin/python", self.folder / "contained.py"]
        done = subprocess.run(node, input=json.dumps(asked | more), env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        result = SimpleNamespace(**json.loads(done.stdout), outside=set(self.log.read_text().splitlines()))
        assert result.left == 0
        result.lines = result.log.splitlines()
        return result

    def check(self, network, expected, **more):
        """Dials each "host port", and compares who answered."""
        program = "".join(f"print(dial(*{each.split()}))\n" for each in expected)
        result = self.run(program, network, **more)
        assert dict(zip(expected, result.lines, strict=False)) == expected, result.log
        reached = {each for each in result.outside if not each.startswith("DNS")}
        assert reached == set(expected.values()) - {"refused", "no name"}
        return result


@pytest.fixture(scope="module")
def world():
    with World() as made:
        yield made.build()


@pytest.mark.parametrize("way", WAYS)
def test_a_listed_host_is_reached_by_name_or_address_and_nothing_else_is(world, way):
    listed = ["mail.example.org:25", "192.0.2.2:443", "localhost:6379", "six.example.org", "[fd00:1::1]:25"]
    expected = {
        "11.0.0.1 25": "11.0.0.1 25",
        "Mail.Example.org. 25": "11.0.0.1 25",
        "192.0.2.2 443": "192.0.2.2 443",
        "localhost 6379": "127.0.0.1 6379",
        "::1 6379": "127.0.0.1 6379",
        "six.example.org 8000": "2a00:1::1 8000",
        "fd00:1::1 25": "fd00:1::1 25",
        "mail.example.org 443": "refused",
        "192.0.2.2 25": "refused",
        "11.0.0.2 25": "refused",
        "fd00:1::1 443": "refused",
        "127.0.0.1 25": "refused",
        "other.test 25": "no name",
    }
    result = world.check(listed, expected, way=way)
    assert result.blocked == ["mail.example.org:443", "192.0.2.2:25", "11.0.0.2:25", "[fd00:1::1]:443", "other.test"]
    assert result.told == [f'{each} is not in "limits.network"' for each in result.blocked]


def test_a_wildcard_covers_the_names_beneath_it_at_public_addresses(world):
    expected = {
        "a.b.example.org 443": "11.0.0.1 443",
        "mixed.example.org 443": "11.0.0.1 443",
        "a.b.example.org 25": "refused",
        "absent.example.org 443": "no name",
        "example.org 443": "no name",
        "private.example.org 443": "no name",
        "192.0.2.2 443": "refused",
    }
    result = world.check(["*.example.org:443"], expected)
    assert 'private.example.org leads to the private address 192.0.2.2, which is not in "limits.network"' in result.told
    assert "absent.example.org" not in result.blocked


def test_a_star_is_the_public_internet_and_no_private_address(world):
    public = {"other.test 25": "11.0.0.2 25", "11.0.0.1 8000": "11.0.0.1 8000", "2a00:1::1 443": "2a00:1::1 443"}
    addresses = ["192.0.2.2", "::ffff:192.0.2.2", "169.254.7.7", "fd00:1::1", "127.0.0.1", "0.0.0.0"]
    private = {f"{each} 25": "refused" for each in (*addresses, "host.ocx.internal")}
    private |= {f"{each}.example.org 25": "no name" for each in ("private", "loopback", "link")}
    world.check(["*"], public | private)


def test_a_name_leads_to_a_private_address_on_the_ports_listed_for_that(world):
    expected = {
        "private.example.org 443": "192.0.2.2 443",
        "private.example.org 25": "refused",
        "loopback.example.org 25": "127.0.0.1 25",
        "loopback.example.org 6379": "refused",
        "link.example.org 25": "169.254.7.7 25",
    }
    world.check(["*.example.org", "192.0.2.2:443", "127.0.0.1:25", "169.254.7.7"], expected)


def test_a_listed_host_that_is_down_refuses_and_is_not_called_blocked(world):
    result = world.check(["mail.example.org", "localhost:9"], {"mail.example.org 9": "refused", "::1 9": "refused"})
    assert result.blocked == []


def test_an_app_with_no_hosts_is_still_told_what_was_blocked(world):
    result = world.check([], {"mail.example.org 25": "no name", "11.0.0.1 25": "refused"})
    assert result.blocked == ["mail.example.org", "11.0.0.1:25"]
    assert result.outside == set()


@pytest.mark.parametrize("listed", [["127.0.0.1"], ["localhost:6379", "localhost:8000"]])
def test_a_programs_own_listeners_come_first_and_its_port_never_leads_out(world, listed):
    program = """
import threading
print(dial("127.0.0.1", 6379), dial("127.0.0.1", 8000), dial("::1", 8000), sep=", ")
def greet(listener):
    while True:
        listener.accept()[0].sendall(b"own\\n")
for port in (6379, 8000):
    threading.Thread(target=greet, args=[socket.create_server(("0.0.0.0", port))], daemon=True).start()
    print(dial("localhost", port), dial("host.ocx.internal", port), sep=", ")
print(dial("mail.example.org", 8000))
"""
    assert world.run(program, [*listed, "mail.example.org:8000"], env={"PORT": "8000"}).lines == [
        "127.0.0.1 6379, refused, refused",
        "own, 127.0.0.1 6379",
        "own, 127.0.0.1 8000",
        "11.0.0.1 8000",
    ]


def test_dns_carries_out_nothing_but_listed_names(world):
    program = """
def ask(server, name, kind, extra=b""):
    question = b"".join(bytes([len(each)]) + each for each in name.split(b"/")) + bytes([0, 0, kind, 0, 1])
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.connect((server, 53))
        udp.send(b"id\\1\\0\\0\\1" + bytes(6) + question + extra)
        answer = udp.recv(512)
    print(answer[3] & 15, answer[7], b"hello" in answer)
ask("192.0.2.2", b"secret/other/test", 1)
ask("127.0.0.1", b"secret/mail/example/org", 16)
ask("127.0.0.1", b"secret\\0.mail/example/org", 1)
ask("127.0.0.1", b"1/0/0/11/in-addr/arpa", 12)
ask("127.0.0.1", b"mail/example/org", 16, b"secret")
ask("127.0.0.1", b"mail/example/org", 65)
print(dial("192.0.2.2", 53))
try:
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"secret", ("11.0.0.1", 25))
finally:
    print(dial("11.0.0.1", 9))
"""
    result = world.run(program, ["mail.example.org"])
    assert result.lines == [*["3 0 False"] * 4, "0 1 True", "0 0 False", "refused", "refused"]
    assert result.outside == {"DNS mail.example.org"}
    assert result.blocked == ["secret.other.test", "secret.mail.example.org", "192.0.2.2:53", "11.0.0.1:25 (UDP)"]


@given(st.binary(max_size=40), st.binary(max_size=300))
def test_no_query_breaks_the_resolver(head, rest):
    for query in (head, b"id" + bytes(10) + rest):
        answer = resolver.answer(query, HostFilter([]))
        assert answer is None or (answer[:2], answer[6:8]) == (query[:2], bytes(2))


def test_many_connections_at_once_each_carry_their_own_bytes_to_the_end(world):
    program = """
import os, threading
from concurrent.futures import ThreadPoolExecutor
def echoed(number):
    host, sent = ("11.0.0.1", "11.0.0.2")[number % 2], os.urandom(5_000_000 if number < 2 else 1000)
    with socket.create_connection((host, 443)) as connection:
        threading.Thread(target=lambda: (connection.sendall(sent), connection.shutdown(socket.SHUT_WR))).start()
        return connection.makefile("rb").read() == f"220 {host} 443\\r\\n".encode() + sent
print(sum(ThreadPoolExecutor(50).map(echoed, range(300))))
"""
    assert world.run(program, ["*:443"]).lines == ["300"]


def test_connections_from_one_source_port_are_not_confused(world):
    program = """
held = [socket.socket() for _ in range(4)]
for number, each in enumerate(held):
    each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    each.bind(("", 5000))
    each.connect((f"11.0.0.{1 + number // 2}", (25, 443)[number % 2]))
print(*(each.recv(99).decode()[4:].strip() for each in held), sep=", ")
"""
    assert world.run(program, ["*"]).lines == ["11.0.0.1 25, 11.0.0.1 443, 11.0.0.2 25, 11.0.0.2 443"]


def test_a_connection_past_the_most_is_refused_and_shown(world):
    program = 'held = [socket.create_connection(("11.0.0.1", 25)) for _ in range(3)]\nprint(dial("11.0.0.1", 25))'
    result = world.run(program, ["*"], most_connections=3)
    assert result.lines == ["refused"]
    assert result.told == ["11.0.0.1:25 would be one more than 3 connections"]


@pytest.mark.slow
def test_an_idle_connection_outlasts_the_time_allowed_for_connecting(world):
    program = """
import time
connection = socket.create_connection(("mail.example.org", 25))
connection.recv(99), time.sleep(23), connection.send(b"still here")
print(connection.recv(99).decode())
"""
    assert world.run(program, ["mail.example.org:25"]).lines == ["still here"]


def test_https_goes_through_the_nodes_own_proxy_and_only_to_listed_hosts(world):
    expected = {
        "mail.example.org 443": "proxy mail.example.org:443 with login",
        "unresolved.example.org 443": "proxy unresolved.example.org:443 with login",
        "mail.example.org 25": "11.0.0.1 25",
        "other.test 443": "11.0.0.2 443",
        "192.0.2.2 443": "192.0.2.2 443",
        "unresolved.example.org 25": "refused",
        "private.example.org 8000": "refused",
        "unlisted.test 443": "no name",
    }
    program = """
def speak(host, port):
    try:
        with socket.create_connection((host, port), 30) as connection:
            connection.sendall(b".")
            return connection.makefile().readline().removeprefix("220").strip()
    except OSError:
        return dial(host, port)
"""
    program += "".join(f"print(speak(*{each.split()}))\n" for each in expected)
    listed = ["*.example.org:443", "mail.example.org:25", "other.test", "192.0.2.2:443"]
    variables = {"HTTPS_PROXY": "node:p%40ss@192.0.2.2:3128", "NO_PROXY": "other.test"}
    result = world.run(program, listed, node_env=variables)
    assert dict(zip(expected, result.lines, strict=True)) == expected


@pytest.mark.parametrize("typed", ["socks5://node:secret@127.0.0.1:1", "http://node:secret@127.0.0.1:port", "{down}"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch, typed):
    monkeypatch.setenv("https_proxy", typed.format(down=f"http://node:secret@127.0.0.1:{free_port()}"))
    with pytest.raises(OcxError, match="HTTPS_PROXY") as failed:
        outbound_proxy.connect(Host("api.test", 443), 30)
    assert "secret" not in str(failed.value)


def test_programs_that_know_no_proxy_reach_a_database_and_a_mail_server(world):
    script = """psql postgresql://ocx:secret@localhost/ocx -Atc 'SELECT 6 * 7'
    python3 -c 'import smtplib; print(smtplib.SMTP(local_hostname="a").connect("mail.example.org")[0])'
    busybox nc mail.example.org 25 </dev/null"""
    with services.postgresql(world.network.on("node"), on_network=True):
        result = world.run(["sh", "-c", script], ["127.0.0.1:5432", "mail.example.org:25"])
    assert result.lines == ["42", "220", "220 11.0.0.1 25"]
    assert result.blocked == []


def test_a_node_that_cannot_set_the_rules_says_so_and_lets_nothing_out(world):
    (programs := world.folder / "failing").mkdir()
    (programs / "iptables-restore").write_text("#!/bin/sh\necho no such table >&2; exit 1\n")
    (programs / "iptables-restore").chmod(0o755)
    program = 'with socket.socket() as s: s.settimeout(0.2); print(s.connect_ex(("11.0.0.1", 25)) != 0)'
    result = world.run(program, ["*"], path=f"{programs}:{os.environ['PATH']}")
    assert "will fail. iptables-restore failed: no such table. The node needs" in result.lines[0]
    assert result.lines[1:] == ["True"]
    assert result.outside == set()
