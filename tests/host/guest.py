"""The guest under QEMU. It reaches nothing, and the host reaches only its SSH server, on the loopback."""

import shlex
import subprocess
from contextlib import contextmanager

from ocxlib import paths
from tests.host import image
from tests.support import free_port, wait_for

PATIENCE = 1800


class Guest:
    def __init__(self, port):
        self.port = port

    def ssh(self, user, *options):
        words = ["ssh", "-F", "none", "-i", str(image.KEY), "-p", str(self.port), "-oBatchMode=yes", "-oLogLevel=ERROR"]
        words += ["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oIdentitiesOnly=yes"]
        return [*words, *options, f"{user}@127.0.0.1"]

    def attempt(self, script, user="root", stdin=subprocess.DEVNULL):
        """Root's calls share one login, which is slow to make. Another account logs in and out each time."""
        shared = ["-oControlMaster=auto", "-oControlPersist=yes", f"-oControlPath={paths.socket('ssh')}"]
        command = [*self.ssh(user, *shared * (user == "root")), f"bash -ec {shlex.quote(script)}"]
        return subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=PATIENCE)

    def run(self, script, user="root", stdin=subprocess.DEVNULL):
        done = self.attempt(script, user, stdin)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def until(self, condition):
        """Waits by the guest's clock, so that looking takes little of its time."""
        self.run(f"until {condition}; do sleep 2; done")

    @contextmanager
    def forwarding(self, *ports, sockets=()):
        """Yields an address on the host for each port of the guest's loopback. A socket is given as OURS:THEIRS."""
        local = [free_port() for _ in ports]
        options = [f"-L127.0.0.1:{ours}:127.0.0.1:{theirs}" for ours, theirs in zip(local, ports, strict=True)]
        command = [*self.ssh("root", *options, *(f"-L{each}" for each in sockets)), "echo; cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tunnel:
            try:
                tunnel.stdout.readline()
                yield [f"http://127.0.0.1:{each}" for each in local]
            finally:
                tunnel.kill()

    def install_checkout(self):
        with image.checkout_archive().open("rb") as archive:
            self.run(f"rm -rf {image.CLONE}/*/; tar -C / -x", stdin=archive)
        self.run(f"cp {image.CLONE}/deploy/ocx* /etc/systemd/system; systemctl daemon-reload")


def command(port, disks):
    kernel, initrd = (max((image.ROOT / "boot").glob(f"{name}-*")) for name in ("vmlinuz", "initrd.img"))
    words = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "3072", "-nodefaults"]
    # Its clock goes by the instructions that it has run. So OCX's own timeouts hold, however slow the host is.
    words += ["-icount", "shift=0,sleep=on", "-display", "none", "-serial", f"file:{image.FOLDER}/console.log"]
    words += [
        "-kernel",
        kernel,
        "-initrd",
        initrd,
        "-append",
        "root=/dev/vda rw console=ttyS0 mitigations=off norandmaps",
    ]
    for disk in (image.DISK, *disks):
        words += ["-drive", f"file={disk},format=raw,if=virtio,snapshot=on"]
    words += ["-device", "virtio-rng-pci"]
    words += ["-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"]
    return ["setpriv", "--pdeathsig", "KILL", *words]


@contextmanager
def booted(*disks):
    """What it writes to a disk is thrown away. The further ones are /dev/vdb and on."""
    image.provide()
    guest = Guest(free_port())
    with subprocess.Popen(command(guest.port, disks), stdin=subprocess.DEVNULL) as qemu:

        def answers():
            assert qemu.poll() is None, f"QEMU has ended. See {image.FOLDER}/console.log."
            return not subprocess.run(
                [*guest.ssh("root", "-oConnectTimeout=20"), "true"], capture_output=True
            ).returncode

        try:
            wait_for(answers, "the guest's SSH server", PATIENCE)
            guest.install_checkout()
            yield guest
        finally:
            qemu.kill()
