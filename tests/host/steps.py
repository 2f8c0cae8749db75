"""What the checks in the guest share."""

import re

IMAGE = "localhost/busybox:1"
SPIN = "(while :; do :; done) & echo ready; sleep 901; true"


def give_database(guest, account, data):
    guest.run(f"runuser -u {account} -- sh -c 'mkdir -p {data}; cp /srv/empty.sqlite3 {data}/ocx.sqlite3'")


def start_unit(guest, unit, ready):
    """Returns what this start has printed."""
    journal = f"journalctl -o cat _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID {unit})"
    guest.run(f"systemctl restart {unit}")
    guest.until(f"{journal} | grep -q '{ready}' || ! systemctl -q is-active {unit}")
    output = guest.run(journal)
    assert ready in output, guest.run(f"journalctl -u {unit}")
    return output


def group_of(guest, command):
    """That of the newest process with this command line."""
    guest.until(f"pgrep -xf '{command}' >/dev/null")
    return "/sys/fs/cgroup" + guest.run(f"cut -d: -f3 /proc/$(pgrep -nxf '{command}')/cgroup")


def assert_throttled(admin, beneath, name=r"ocx-\w+", **where):
    """Also that systemd leaves the limits alone when it reloads."""
    guest, limits = admin.guest, {"cpus": 0.1, "memory_mb": 64, "processes": 9}
    run = admin.ask(limits=limits, **where) if "pattern" in where else admin.shell(SPIN, limits=limits, **where)
    admin.await_output(run, "ready")
    group = group_of(guest, "sleep 901")
    assert re.fullmatch(rf"/sys/fs/cgroup/{beneath}/{name}", group)
    guest.run("systemctl daemon-reload")
    guest.until(f"grep -q 'nr_throttled [1-9]' {group}/cpu.stat")
    held = guest.run(f"cd {group}; cat cpu.max memory.max memory.swap.max").split()
    assert held == ["10000", "100000", "67108864", "0"], held
    admin.tool("stop", run=run)
    assert admin.ended(run)["outcome"] == "stopped"
    guest.until(f"[ ! -e {group} ]")
