"""Build the guest's disk on the host, where it is quick. It is kept until this file or a dependency changes."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).parent.parent.parent
SUITE = os.environ.get("HOST_SUITE", "trixie")
CACHE = TOP / ".tools/host"
FOLDER = CACHE / SUITE
ROOT, DISK, KEY = FOLDER / "root", FOLDER / "disk.img", FOLDER / "key"
CLONE = "/srv/ocx"

_PACKAGES = "linux-image-cloud-amd64 systemd-sysv udev dbus-user-session libpam-systemd openssh-server sudo procps"
_PACKAGES += " ca-certificates podman runc uidmap busybox-static docker.io apparmor"
_PACKAGES += " docker-cli" * (SUITE != "bookworm")  # there it is a part of docker.io
# The host's own list of authorities, for a host that reaches the registries through a mirror.
TRUST = dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), "/etc/ssl/host.crt")

_SYSTEM = f"""
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/quick
apt-get update -qq
apt-get install -y -qq --no-install-recommends {_PACKAGES}
for name in ann ocx; do id $name || useradd --create-home --shell /bin/bash --password '*' $name; done
echo guest >/etc/hostname; echo '127.0.0.1 localhost guest' >/etc/hosts; echo '/dev/vda / ext4 defaults' >/etc/fstab
printf '[Match]\\nDriver=virtio_net\\n[Network]\\nAddress=10.0.2.15/24\\n' >/etc/systemd/network/host.network
"""
# Ann installs OCX as the README says, and then loses sudo. The units find the same environment at /opt/ocx.
_INSTALL = f"""
echo 'ann ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ann
chown -R ann: {CLONE}
runuser -u ann -- {CLONE}/scripts/setup --no-tests
rm /etc/sudoers.d/ann
ln -sfn {CLONE}/.venv /opt/ocx
systemctl enable systemd-networkd
systemctl disable caddy redis-server docker.service docker.socket containerd apparmor
systemctl mask systemd-networkd-wait-online.service apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
for home in /root /home/ann; do install -D -m 644 /etc/ssh/tester.pub $home/.ssh/authorized_keys; done
"""
_IMAGE = """
rm -rf /tmp/image; mkdir -p /tmp/image/bin; cp /usr/bin/busybox /tmp/image/bin
for applet in $(busybox --list); do [ -e /tmp/image/bin/$applet ] || ln -s busybox /tmp/image/bin/$applet; done
tar -C /tmp/image -cf /srv/busybox.tar .
"""
# An emulator would spend minutes on the bytecode and the migrations.
_CHECKOUT = f"""
cd {CLONE}; .venv/bin/python -m compileall -q -x '/starter/project/' $(ls -d */)
rm -rf /tmp/data
OCX_DATA=/tmp/data DJANGO_SETTINGS_MODULE=ocxweb.settings .venv/bin/python -m django migrate -v0 --skip-checks
cp /tmp/data/ocx.sqlite3 /srv/empty.sqlite3; chmod 644 /srv/empty.sqlite3
cd /; tar --owner=ann --group=ann -cf /tmp/checkout.tar srv/empty.sqlite3 {CLONE[1:]}/*/
"""


def _run(*command):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)


def _apart(*command):
    """No mount and no process outlives it."""
    _run("unshare", "--mount", "--pid", "--fork", "--kill-child", *command)


def _inside(script):
    env = {"PATH": "/usr/sbin:/usr/bin", "LANG": "C.UTF-8", "DEBIAN_FRONTEND": "noninteractive"} | TRUST
    enter = 'mount -t proc proc "$0/proc" && exec chroot "$0" env -i "$@"'
    _apart("sh", "-c", enter, ROOT, *map("=".join, env.items()), "sh", "-ec", script)


def copy_tree(target):
    listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=TOP, text=True)
    for name in listed.split("\0"):
        if (TOP / name).is_file() and not name.startswith(("tests/", "docs/")):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(TOP / name, target / name)


def _copy_checkout():
    """The working tree as it is now, with nothing left of an earlier one but what scripts/setup made."""
    clone = ROOT / CLONE[1:]
    for old in clone.glob("[!.]*/"):
        shutil.rmtree(old)
    copy_tree(clone)


def bootstrap(suite, target):
    partial, packages = target.with_suffix(".partial"), CACHE / "debs"
    if target.exists():
        return
    shutil.rmtree(partial, ignore_errors=True)
    for folder in (partial, packages):
        folder.mkdir(parents=True, exist_ok=True)
    _apart("debootstrap", "--variant=minbase", f"--cache-dir={packages}", suite, partial)
    partial.rename(target)


def trust_host(tree):
    (tree / "etc/ssl").mkdir(exist_ok=True)
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", tree / "etc/ssl/host.crt")


def _build():
    bootstrap(SUITE, ROOT)
    if not KEY.exists():
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test-host", "-f", KEY)
    _inside(_SYSTEM)
    shutil.copy(f"{KEY}.pub", ROOT / "etc/ssh/tester.pub")
    trust_host(ROOT)
    _copy_checkout()
    _inside(_INSTALL + _IMAGE + "apt-get clean")
    DISK.unlink(missing_ok=True)
    _run("mke2fs", "-q", "-t", "ext4", "-d", ROOT, DISK, "16G")


def checkout_archive():
    """Brings the cached disk up to date, once the guest has unpacked it."""
    _copy_checkout()
    _inside(_CHECKOUT)
    return ROOT / "tmp/checkout.tar"


def provide():
    inputs = (Path(__file__), TOP / "uv.lock", TOP / "pyproject.toml", TOP / "scripts/setup")
    stamp, digest = FOLDER / "stamp", hashlib.sha256(b"".join(map(Path.read_bytes, inputs))).hexdigest()
    if not (stamp.exists() and stamp.read_text() == digest):
        stamp.unlink(missing_ok=True)
        print(f"Building a Debian {SUITE} guest in {FOLDER}", file=sys.stderr, flush=True)
        _build()
        stamp.write_text(digest)
