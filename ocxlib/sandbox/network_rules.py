"""The routes and firewall rules inside a container's own network namespace.

They only bring its packets to the node's notice. The namespace has no interface but its loopback, so without them, or
with wrong ones, nothing gets out.
"""

import ipaddress
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Collection

from ocxlib.errors import OcxError
from ocxlib.protocol.hosts import LOOPBACK, Host, is_loopback

from . import network_setup
from .engines import error_text
from .network_setup import PORT

PASS, REFUSE = 1, 2
"""The marks of a packet that goes to the node's listener, and of one that is answered with a reset."""
# With only a loopback address, the C library would look up no names of that family.
_OWN_ADDRESS = {4: "192.0.0.2", 6: "fd6f:6378::2"}
_LOOPBACK = {4: "127.0.0.0/8", 6: "::1"}
_SETUP_SECONDS = 60
ADVICE = "The node needs a kernel with NAT and NFQUEUE for iptables, and under Docker it must be root."


def install(init: int, allowed: list[Host], own_ports: Collection[int]) -> list[socket.socket]:
    """Gives the sockets for held packets, sock_diag and DNS, and a listener for each family. Raises OcxError."""
    steps = {
        version: [
            ([_program("ip"), f"-{version}", "-batch", "-"], _routes(version)),
            ([_program(restore)], _rules(version, allowed, own_ports)),
        ]
        for version, restore in ((4, "iptables-restore"), (6, "ip6tables-restore"))
    }
    command = [sys.executable, "-IS", network_setup.__file__, str(init), json.dumps(steps)]
    env = {"XTABLES_LOCKFILE": os.devnull}  # the older iptables would want the host's lock, which is root's
    ours, theirs = socket.socketpair()
    with ours, theirs:
        try:
            done = subprocess.run(command, stdin=theirs.fileno(), capture_output=True, env=env, timeout=_SETUP_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise OcxError(f"Its set-up took over {_SETUP_SECONDS} s. Try again when the node is less busy.") from error
        if done.returncode:
            raise OcxError(f"{error_text(done.stderr).rstrip('.')}. {ADVICE}")
        descriptors = socket.recv_fds(ours, 1, 5)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return [socket.socket(fileno=descriptor) for descriptor in descriptors]


def _program(name: str) -> str:
    if not (found := shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")):
        raise OcxError(f"{name} is missing on the node. Install the packages iptables and iproute2.")
    return found


def _routes(version: int) -> str:
    own = _OWN_ADDRESS[version]
    # IPv6 turns an ordinary route through the loopback into a refusal.
    default = f"default dev lo src {own}" if version == 4 else "local default dev lo table main"
    return f"address add {own} dev lo{' nodad' * (version == 6)}\nroute add {default}\n"


def _rules(version: int, allowed: list[Host], own_ports: Collection[int]) -> str:
    loopback = _LOOPBACK[version]
    inside = [f"-d {each} -j ACCEPT" for each in (loopback, _OWN_ADDRESS[version])]
    hold = "-p tcp --syn -j NFQUEUE"
    dns = ["-p udp --dport 53"] * (version == 4)
    tables = {
        # A busy app's visitors would fill the table of tracked connections.
        "raw": [
            f"-d {loopback} -p tcp --{end} {port} -j CT --notrack" for port in own_ports for end in ("dport", "sport")
        ],
        "mangle": [
            "-m conntrack --ctstate ESTABLISHED,RELATED,DNAT,UNTRACKED -j ACCEPT",
            *(f"{match} -j ACCEPT" for match in dns),
            *(f"{match} --syn -j NFQUEUE" for match in _listed_loopback(version, allowed)),
            *inside,
            hold,
            "-p udp -m limit --limit 20/second --limit-burst 20 -j NFQUEUE",  # only to be shown as blocked
        ],
        "nat": [f"{match} -j REDIRECT --to-ports {PORT}" for match in (f"-p tcp -m mark --mark {PASS}", *dns)],
        "filter": [f"-p tcp -m mark --mark {REFUSE} -j REJECT --reject-with tcp-reset", *inside, "-p udp -j REJECT"],
    }
    return "".join(
        f"*{table}\n" + "".join(f"-A OUTPUT {rule}\n" for rule in rules) + "COMMIT\n" for table, rules in tables.items()
    )


def _listed_loopback(version: int, allowed: list[Host]) -> list[str]:
    """A program that says "localhost" may use either of its addresses."""
    return [
        f"-d {address} -p tcp" + (f" --dport {port}" if port else "")
        for name, port in allowed
        if is_loopback(name) or (name == "localhost" and port)
        for address in (LOOPBACK if name in ("localhost", *LOOPBACK) else [name])
        if ipaddress.ip_address(address).version == version
    ]
