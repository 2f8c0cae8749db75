"""OCX under ordinary accounts of a host with systemd and version 2 cgroups. Only scripts/test-host runs this."""

import re

import pytest

from tests.host.image import CLONE
from tests.host.steps import IMAGE, SPIN, assert_throttled, give_database, group_of, start_unit
from tests.host.user import OCX, admin_of

HELD = "The kernel holds the limits on memory, processes and CPUs."
FORKS = "import os, time\nfor n in range(99):\n if not os.fork(): time.sleep(900); os._exit(0)\n print(n, flush=True)"


class EachWay:
    """What must hold however OCX was started."""

    def test_the_first_start_has_run_the_starters_tests(self, admin):
        assert re.search(r"Run \w+: succeeded", admin.first_output)

    def test_a_post_is_run_in_a_container_and_answered_on_its_thread(self, admin):
        run = admin.ask(pattern="test")
        assert admin.ended(run)["outcome"] == "succeeded"
        assert "OK" in admin.tool("log", run=run)["text"]
        assert re.search(r"enforced_by\W+(quot\W+)*cgroups", admin.thread(run))

    def test_an_accepted_release_is_served(self, admin):
        admin.accept("guestbook")
        assert "Guestbook" in admin.dashboard.get("/", headers={"Host": "guestbook--starter.localhost:8000"}).text
        assert re.fullmatch(rf"/sys/fs/cgroup/{self.group}/ocx-[\w-]+", group_of(admin.guest, "python3 guestbook.py"))

    def test_the_kernel_ends_a_program_at_its_memory_limit(self, admin):
        kills = "dmesg | grep -c 'Memory cgroup out of memory' || :"
        before = int(admin.guest.run(kills))
        run = admin.shell("""python3 -c 'b"x" * (500 << 20)'; true""", limits={"memory_mb": 50})
        assert admin.ended(run)["note"].startswith("Used more than 50 MiB of memory.")
        assert int(admin.guest.run(kills)) > before
        assert admin.dashboard.get("/healthz").json()["problems"] == {}

    def test_the_kernel_refuses_the_first_process_too_many(self, admin):
        run = admin.ask(command=["python3", "-c", FORKS], checkout=False, limits={"processes": 5})
        assert admin.ended(run)["note"].startswith("Started more than 5 processes and threads.")
        assert re.findall(r"^\d+$", admin.tool("log", run=run)["text"], re.MULTILINE) == ["0", "1", "2", "3"]

    def test_the_kernel_throttles_a_program(self, admin):
        assert_throttled(admin, self.group)

    def test_an_image_runs_within_the_same_limits(self, admin):
        admin.save_page(
            "run/image", "pattern", command=["sh", "-c", f"test -e /usr/bin/env && exit; {SPIN}"], image=IMAGE
        )
        assert_throttled(admin, self.group, pattern="image")
        assert admin.ended(admin.ask(pattern="image", limits={"processes": 1}))["note"].startswith(
            "Started more than 1"
        )

    def test_doctor_speaks_of_the_running_node_and_not_of_its_own_terminal(self, admin):
        output = admin.ocx("doctor")
        assert f"Node local: {HELD}" in output
        assert 'in a container can be given "limits.network"' in output


class TestUnderTheUnits(EachWay):
    group = r"system\.slice/ocx\.service"

    @pytest.fixture(scope="class")
    @staticmethod
    def admin(guest):
        guest.run("install -d -o ocx -g ocx /var/lib/ocx; echo OCX_ENGINE=podman >/etc/ocx.env")
        give_database(guest, "ocx", "/var/lib/ocx")
        guest.run(f"cd /; runuser -u ocx -- env -i PATH=/usr/bin HOME=/home/ocx podman import /srv/busybox.tar {IMAGE}")
        try:
            with admin_of(guest, "ocx", "/var/lib/ocx", start_unit(guest, "ocx", "Ctrl-C")) as admin:
                yield admin
        finally:
            print(guest.run("systemctl stop ocx-node ocx; journalctl -o cat -u ocx -u ocx-node"))

    def test_an_app_with_a_share_of_the_cpus_is_served_and_takes_a_command(self, admin):
        command = ["python3", "guestbook.py", "shared"]
        admin.save_page("app/shared", "app", serve="service", command=command, limits={"cpus": 0.5})
        admin.tool("stage", app="shared")
        admin.accept("shared")
        assert admin.guest.run(f"cat {group_of(admin.guest, ' '.join(command))}/cpu.max") == "50000 100000"
        assert admin.ocx("app exec shared -- echo done") == "done"

    def test_a_node_under_its_own_unit_holds_limits(self, admin):
        variables = f"OCX_URL=http://127.0.0.1:8000 OCX_ENGINE=none OCX_TOKEN={admin.ocx('node add second')}"
        admin.guest.run(f"printf '%s\\n' {variables} >/etc/ocx-node.env")
        assert HELD in start_unit(admin.guest, "ocx-node", "is up")
        assert_throttled(admin, r"system\.slice/ocx-node\.service", node="second")

    def test_an_image_stays_in_the_units_cgroup_if_the_account_lingers(self, admin):
        """Podman would then rather have the account's own systemd start it."""
        admin.guest.run("loginctl enable-linger ocx; sed -i s/=none/=podman/ /etc/ocx-node.env")
        try:
            admin.guest.until("systemctl -q is-active user@$(id -u ocx)")
            start_unit(admin.guest, "ocx-node", "Engines for images: podman")
            assert_throttled(admin, r"system\.slice/ocx-node\.service", pattern="image", node="second")
        finally:
            admin.guest.run("loginctl disable-linger ocx; sed -i s/=podman/=none/ /etc/ocx-node.env")

    def test_a_unit_without_delegation_still_works_and_is_told_what_it_lacks(self, admin):
        admin.guest.run("sed -i /^Delegate/d /etc/systemd/system/ocx-node.service; systemctl daemon-reload")
        assert "Give it Delegate=yes" in start_unit(admin.guest, "ocx-node", "is up")
        run = admin.shell("true", node="second")
        assert admin.ended(run)["outcome"] == "succeeded"
        assert re.search(r"enforced_by\W+(quot\W+)*polling", admin.thread(run))
        assert (
            '"cpus" cannot be enforced' in admin.ended(admin.shell("true", node="second", limits={"cpus": 1}))["note"]
        )
        admin.guest.run("systemctl stop ocx-node")

    def test_the_backup_unit_writes_a_backup(self, admin):
        admin.guest.run("systemctl start ocx-backup")
        assert "starter.fossil" in admin.guest.run("python3 -m zipfile -l /var/lib/ocx-backups/*.zip")

    def test_systemd_brings_it_back_after_a_kill_with_its_limits(self, admin):
        guest = admin.guest
        admin.await_output(admin.shell("echo ready; sleep 902", node="local"), "ready")
        group = group_of(guest, "sleep 902")
        guest.run("systemctl kill --kill-whom=main --signal=KILL ocx")
        guest.until("[ $(journalctl -u ocx | grep -c Ctrl-C) = 2 ]")
        assert guest.attempt(f"pgrep -xf 'sleep 902' || test -e {group}").returncode == 1
        assert_throttled(admin, self.group, node="local")


class TestFromALogin(EachWay):
    """The session that started it has ended before the first test."""

    group = r"user\.slice/user-1000\.slice/user@1000\.service/app\.slice/ocx-\w+\.scope"

    @pytest.fixture(scope="class")
    @staticmethod
    def admin(guest):
        data = "/home/ann/.local/share/ocx"
        give_database(guest, "ann", data)
        script = f"podman import /srv/busybox.tar {IMAGE} >/dev/null; cd {CLONE}"
        script += "; UV_OFFLINE=1 OCX_ENGINE=podman nohup scripts/up >~/up.log 2>&1 & echo $! >~/up.pid"
        script += "; until grep -qs Ctrl-C ~/up.log || ! kill -0 $!; do sleep 1; done; cat ~/up.log"
        try:
            with admin_of(guest, "ann", data, guest.run(script, "ann")) as admin:
                yield admin
        finally:
            print(guest.run("cd /home/ann; kill $(cat up.pid) || :; cat up.log"))

    def test_nothing_is_left_once_it_has_stopped(self, admin):
        admin.guest.run("kill $(cat /home/ann/up.pid)")
        admin.guest.until("! systemctl -q is-active user@1000")
        assert admin.guest.attempt("pgrep -u ann -a").stdout == ""


@pytest.mark.parametrize(
    ("user", "wrapper", "expected"),
    [
        ("ann", "", HELD),
        ("root", "", HELD),
        ("root", "cd /; runuser -u ocx -- env -i PATH=/usr/bin", "not through su or sudo"),
        ("ann", "systemd-run --user --scope -p MemoryMax=1G", "has no cgroup for OCX alone"),
        ("ann", "systemd-run --user --scope -p MemoryMax=1G -p Delegate=yes", HELD),
    ],
    ids=["a login", "root", "another's session", "a limited scope", "a limited scope that delegates"],
)
def test_doctor_says_what_a_start_from_here_would_have(guest, user, wrapper, expected):
    output = guest.run(f"{wrapper} env OCX_ENGINE=none OCX_DATA=/tmp/doctor-$RANDOM {OCX} doctor", user)
    assert expected in output
    assert "A container starts." in output
