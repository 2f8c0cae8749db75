"""Images under the guest's own Docker, for an ordinary account in its group. Only scripts/test-host runs this."""

import re

import pytest

from tests.host.steps import IMAGE, SPIN, assert_throttled, give_database, group_of, start_unit
from tests.host.user import OCX, admin_of
from tests.support import wait_for

DATA = "/var/lib/ocx"
HOST = "127.0.0.1:8765"


@pytest.fixture(scope="module")
def admin(guest):
    guest.run(f"systemctl start docker; docker import /srv/busybox.tar {IMAGE}; gpasswd --add ocx docker")
    guest.run(f"install -d -o ocx -g ocx {DATA}; echo OCX_ENGINE=docker >/etc/ocx.env")
    guest.run(f"mkdir /srv/site; echo reached >/srv/site/index.html; busybox httpd -p {HOST} -h /srv/site")
    give_database(guest, "ocx", DATA)
    try:
        with admin_of(guest, "ocx", DATA, start_unit(guest, "ocx", "Ctrl-C")) as admin:
            yield admin
    finally:
        print(guest.run("journalctl -o cat -u ocx -u root-node -u docker"))


def ask(admin, name, script, *, node="local", **settings):
    admin.save_page(f"run/{name}", "pattern", command=["sh", "-c", script], image=IMAGE, **settings)
    return admin.ask(pattern=name, node=node)


def printed(admin, run):
    return admin.tool("log", run=run)["text"]


def test_a_program_is_an_ordinary_user_with_its_checkout_and_its_tools(admin):
    script = """id -u; grep CapEff /proc/self/status; grep -c : /proc/net/dev; ls guestbook.py
    for place in . ~ /tmp / /etc /run/ocx/usr/lib; do touch $place/new 2>/dev/null && echo $place; done
    cat /proc/self/attr/current; ocx file_write notes.txt Hello >/dev/null"""
    ended = admin.ended(run := ask(admin, "plain", script, user="agent-a"))
    expected = f"{admin.guest.run('id -u ocx')} CapEff: {'0' * 16} 1 guestbook.py . /home/ocx /tmp"
    assert printed(admin, run).split() == [*expected.split(), "docker-default", "(enforce)"]
    assert ended["outcome"] == "succeeded"
    assert re.search(r"enforced_by\W+(quot\W+)*cgroups.*memory_mb", admin.thread(run), re.DOTALL)
    # The node's own trial of the engine, with another image, may still be under way.
    assert admin.guest.run(f"docker ps --all --quiet --filter ancestor={IMAGE}") == ""
    admin.guest.until('[ -z "$(docker ps --all --quiet)" ]')


def test_the_engine_sees_no_secret_and_a_listed_host_is_reached_through_the_proxy(admin):
    admin.ocx("secret set KEY <<<sesame")
    script = f"echo $KEY; wget -qO- http://{HOST}/; sleep 903"
    admin.await_output(run := ask(admin, "secret", script, secrets=["KEY"], limits={"network": [HOST]}), "reached")
    assert "[secret]" in printed(admin, run)
    assert "sesame" not in admin.guest.run("docker inspect $(docker ps --quiet)")
    admin.tool("stop", run=run)
    assert admin.ended(run)["outcome"] == "stopped"


def test_the_kernel_ends_a_program_at_its_memory_limit(admin):
    kills = "dmesg | grep -c 'Memory cgroup out of memory' || :"
    before = int(admin.guest.run(kills))
    run = ask(admin, "memory", "dd if=/dev/zero of=/dev/null bs=500M count=1; true", limits={"memory_mb": 50})
    assert admin.ended(run)["note"].startswith("Used more than 50 MiB of memory.")
    assert int(admin.guest.run(kills)) > before


def test_the_kernel_refuses_the_first_process_too_many(admin):
    run = ask(admin, "forks", "for n in 1 2 3 4 5 6; do sleep 900 & echo $n; done", limits={"processes": 3})
    assert admin.ended(run)["note"].startswith("Started more than 3 processes and threads.")
    assert re.findall(r"^\d+$", printed(admin, run), re.MULTILINE) == ["1", "2"]


def test_the_kernel_throttles_a_program(admin):
    admin.save_page("run/spin", "pattern", command=["sh", "-c", SPIN], image=IMAGE)
    assert_throttled(admin, r"system\.slice", r"docker-\w+\.scope", pattern="spin")


def test_a_service_is_served_within_its_limits_and_takes_a_command(admin):
    script = "echo kept >$OCX_APP_DATA/index.html; cd $OCX_APP_DATA; exec httpd -f -p $PORT"
    admin.save_page(
        "app/boxed", "app", serve="service", command=["sh", "-c", script], image=IMAGE, limits={"cpus": 0.5}
    )
    admin.tool("stage", app="boxed")
    admin.accept("boxed")
    assert admin.dashboard.get("/", headers={"Host": "boxed--starter.localhost:8000"}).text == "kept\n"
    assert admin.guest.run(f"cat {group_of(admin.guest, 'httpd -f -p 8000')}/cpu.max") == "50000 100000"
    assert admin.ocx("app exec boxed -- sh -c 'cat $OCX_APP_DATA/index.html'", engine="docker") == "kept"


def test_doctor_says_that_only_root_gets_direct_connections(admin):
    output = admin.ocx("doctor", engine="docker")
    assert "An image starts under docker." in output
    assert re.search(r"under docker reaches .* only through a run's HTTP proxy.* must be root", output)


def test_a_node_that_is_root_connects_a_program_directly(admin):
    variables = f"OCX_URL=http://127.0.0.1:8000 OCX_ENGINE=docker OCX_TOKEN={admin.ocx('node add root')}"
    admin.guest.run(f"systemd-run --unit=root-node -p Delegate=yes env OCX_DATA=/root/node {variables} {OCX} node up")
    try:
        script = f"id -u; wget -Y off -qO- http://{HOST}/; wget -Y off -qO- http://127.0.0.1:8080/ 2>&- || echo refused"
        admin.ended(run := ask(admin, "direct", script, node="root", limits={"network": [HOST]}))
        user, *rest = printed(admin, run).split()
        assert rest == ["reached", "refused"]
        assert user != "0"
    finally:
        admin.guest.run("systemctl stop root-node")


def test_a_container_dies_with_its_node(admin):
    admin.await_output(run := ask(admin, "orphan", "echo ready; sleep 904; true"), "ready")
    admin.guest.run("systemctl kill --signal=KILL ocx")
    admin.guest.until("! pgrep -xf 'sleep 904' >/dev/null")
    wait_for(lambda: admin.guest.run("journalctl -u ocx | grep -c Ctrl-C") == "2", "the restart", admin.patience)
    assert admin.ended(run)["outcome"] == "lost"
