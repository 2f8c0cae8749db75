"""A Podman of the account ocx-test, in namespaces and cgroups of its own, and the images that compose.yaml names."""

import ctypes
import os
import pwd
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.host import image
from tests.support import services, wait_for

STORE = image.CACHE / "compose"
_CGROUPS = Path("/sys/fs/cgroup")
_SETTINGS = """
[containers]
log_driver = "k8s-file"
pids_limit = 0
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
"""
# Root makes these mounts in a new namespace. There Podman's usual folders are ours, and it sees only its own cgroups.
_ENTER = """
mounts=$(findmnt -Rrno FSTYPE,FS-OPTIONS,TARGET /sys/fs/cgroup)
umount -R /sys/fs/cgroup
echo "$mounts" | while read type options target; do mount --mkdir -t $type -o $options none $target; done
for each in /run /var/cache /var/lib /etc/containers /dev/shm; do
  mount -t tmpfs -o uid=$(id -u ocx-test),mode=755 none $each
done
mount --mkdir --bind "$0" /var/lib/containers
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >/etc/containers/policy.json
printf %s "$1" >/etc/containers/containers.conf
shift; cd /
exec setpriv --reuid=ocx-test --regid=ocx-test --clear-groups --pdeathsig=KILL \
  env -i PATH=/usr/sbin:/usr/bin HOME=/run \
  unshare --map-root-user --map-auto --setgroups=allow --mount --pid --fork --kill-child --mount-proc "$@"
"""
# Podman leaves the health checks to systemd's timers, and there is no systemd here.
_SERVE = """
ip link set lo up
DISABLE_HC_SYSTEMD=true podman system service --time=0 "unix://$0" &
while sleep 10; do
  for id in $(podman ps -q --filter health=starting --filter health=unhealthy); do podman healthcheck run $id & done
done >/dev/null 2>&1
"""
_INSTALL = "RUN apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends"
# Debian's packages stand in for the official images, and do what compose.yaml expects of those.
_STAND_INS = {
    "redis:7": f"FROM debian:bookworm-slim\n{_INSTALL} redis-server",
    "postgres:17": f"""FROM debian:trixie-slim
{_INSTALL} postgresql-17 && install -d -o postgres -g postgres -m 700 /var/lib/postgresql/data
ENV PATH=/usr/lib/postgresql/17/bin:/usr/bin PGDATA=/var/lib/postgresql/data LANG=C.UTF-8
STOPSIGNAL SIGINT
CMD set -e; if [ ! -e $PGDATA/PG_VERSION ]; then \\
      echo $POSTGRES_PASSWORD >/tmp/password; initdb --username=$POSTGRES_USER --pwfile=/tmp/password; \\
      echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres; \\
      echo host all all all scram-sha-256 >>$PGDATA/pg_hba.conf; \\
    fi; exec postgres -h '*'
""",
}


@contextmanager
def _cgroups(owner):
    """One beneath this process's own in each hierarchy."""
    with ExitStack() as made:
        groups = []
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            top = _CGROUPS / (controllers.removeprefix("name=") or "unified" * (_CGROUPS / "unified").exists())
            groups.append(group := top / own[1:] / f"ocx-compose-{os.getpid()}")
            group.mkdir()
            made.callback(wait_for, lambda group=group: _is_removed(group))
            for name in ("cpuset.cpus", "cpuset.mems") * (controllers == "cpuset"):
                (group / name).write_text((group.parent / name).read_text())
            for path in (group, *group.iterdir()):
                os.chown(path, owner.pw_uid, owner.pw_gid)
        yield groups


def _is_removed(group):
    with suppress(OSError):  # its processes are still ending
        for folder, _, _ in os.walk(group, topdown=False):
            Path(folder).rmdir()
    return not group.exists()


class Engine:
    def __init__(self, folder, groups):
        self.folder, self.groups, self.socket = folder, groups, folder / "engine.sock"

    def _inside(self, *command):
        join = "".join(f"echo $$ >{group}/cgroup.procs; " for group in self.groups)
        enter = ["unshare", "--mount", "--cgroup", "sh", "-ec", _ENTER, STORE, _SETTINGS]
        return ["sh", "-ec", f'{join}exec "$@"', "sh", *enter, *command]

    def _podman(self, *arguments, **options):
        subprocess.run(self._inside("podman", *arguments), check=True, **options)

    def _has(self, name):
        return services.succeeds(*self._inside("podman", "image", "exists", name))

    def _build(self, context, *names):
        """Only a build has the host's network."""
        tags = [f"--tag=docker.io/library/{name}" for name in names]
        self._podman("build", "--pull=never", "--network=host", "--isolation=chroot", *tags, context)

    def provide_bases(self):
        """They are kept in the store."""
        for suite in ("bookworm", "trixie"):
            if not self._has(name := f"docker.io/library/debian:{suite}-slim"):
                image.bootstrap(suite, tree := image.CACHE / f"base-{suite}")
                image.trust_host(tree)
                changes = [f"--change=ENV {key}={value}" for key, value in image.TRUST.items()]
                changes.append("--change=ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
                pack = ["tar", "-C", tree, "--exclude=./dev/*", "--exclude=*.deb", "-c", "."]
                with subprocess.Popen(pack, stdout=subprocess.PIPE) as tar:
                    self._podman("import", *changes, "-", name, stdin=tar.stdout)
                shutil.rmtree(tree)
        for name, recipe in _STAND_INS.items():
            (context := self.folder / name.partition(":")[0]).mkdir()
            (context / "Dockerfile").write_text(recipe)
            self._build(context, name)

    def build_checkout(self, *names):
        """From a copy, because ocx-test may be unable to reach the working tree."""
        image.copy_tree(context := self.folder / "checkout")
        self._build(context, *names)
        self._podman("image", "prune", "--force")

    def save(self, file, *names):
        with file.open("wb") as archive:
            self._podman("save", "--multi-image-archive", *(f"docker.io/library/{n}" for n in names), stdout=archive)

    @contextmanager
    def serving(self):
        """Its network has no way out. Meanwhile this thread is in that network, where the ports are published."""
        for kind in ("container", "volume", "network"):  # those of an earlier run
            self._podman(kind, "prune", "--force")
        with subprocess.Popen(self._inside("--net", "sh", "-c", _SERVE, self.socket)) as engine:
            try:
                wait_for(self.socket.exists, "Podman's socket")
                with _in_network_of(engine.pid):
                    yield
            finally:
                engine.kill()


@contextmanager
def _in_network_of(pid):
    with Path("/proc/thread-self/ns/net").open() as ours, Path(f"/proc/{pid}/ns/net").open() as theirs:
        assert ctypes.CDLL(None).setns(theirs.fileno(), 0) == 0
        try:
            yield
        finally:
            assert ctypes.CDLL(None).setns(ours.fileno(), 0) == 0


@contextmanager
def podman():
    owner = pwd.getpwnam("ocx-test")
    STORE.mkdir(parents=True, exist_ok=True)
    os.chown(STORE, owner.pw_uid, owner.pw_gid)
    with services.open_folder(owner.pw_uid) as folder, _cgroups(owner) as groups:
        yield Engine(folder, groups)
