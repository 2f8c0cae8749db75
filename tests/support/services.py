"""Real servers that OCX works with."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psutil

from tests.support import wait_for

TOP = Path(__file__).parents[2]
_IS_ROOT = os.geteuid() == 0
_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] * _IS_ROOT


def program(name):
    places = [os.environ["PATH"], "/usr/sbin", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))]
    return shutil.which(name, path=":".join([str(TOP / ".tools/compose/bin"), *reversed(places)]))


@contextmanager
def open_folder(owner=65534, inside="/var/tmp"):
    """One that a server can reach after it has given up root."""
    with tempfile.TemporaryDirectory(prefix="ocx-", dir=inside, ignore_cleanup_errors=True) as name:
        os.chown(name, owner, owner) if _IS_ROOT else None
        Path(name).chmod(0o755)
        yield Path(name)


@contextmanager
def running(command, stop=signal.SIGTERM, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.send_signal(stop)


def succeeds(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, **options).returncode == 0


@contextmanager
def postgresql(prefix=(), password="secret", on_network=False, port=None, folder=None):
    """Gives its address over a Unix socket. With `port` it is on loopback too. Its user and database are ocx.

    It goes on with what an earlier one has left in `folder`.
    """
    with nullcontext(folder) if folder else open_folder() as folder:
        if is_new := not (folder / "data").exists():
            (folder / "password").write_text(password)
            settings = ["--username=ocx", f"--pwfile={folder}/password", "--auth=scram-sha-256", "--no-sync", "-EUTF8"]
            assert succeeds(*_NOBODY, program("initdb"), *settings, "--locale=C.UTF-8", folder / "data", cwd="/")
            with (folder / "data/pg_hba.conf").open("a") as rules:
                rules.write("host all all all scram-sha-256\n")
        command = [*prefix, *_NOBODY, program("postgres"), "-F", "-D", folder / "data", "-k", folder]
        command += ["-h", "127.0.0.1" if port else "*" * on_network, "-p", port or 5432, "-c", "log_min_messages=fatal"]
        with running(command, signal.SIGINT, cwd="/"):
            ask = [program("createdb" if is_new else "pg_isready"), "-h", folder, "-p", port or 5432, "-U", "ocx"]
            wait_for(lambda: succeeds(*ask, env={"PGPASSWORD": password, "PGDATABASE": "ocx"}), "PostgreSQL")
            yield f"postgresql://ocx:{password}@{str(folder).replace('/', '%2F')}{f':{port}' if port else ''}/ocx"


def certificate(folder, *names, is_authority=True):
    """It is its own issuer. Some clients refuse one that also says that it is an authority."""
    folder.mkdir(exist_ok=True)
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    request += ["-subj", f"/CN={names[0]}", "-addext", f"subjectAltName={','.join(f'DNS:{each}' for each in names)}"]
    request += [] if is_authority else ["-addext", "basicConstraints=critical,CA:FALSE"]
    assert succeeds(*request, "-keyout", folder / "key.pem", "-out", folder / "fullchain.pem")
    return str(folder / "fullchain.pem")


@contextmanager
def nginx(prefix, keys, replacements):
    """With the example in deploy/."""
    with open_folder() as folder:
        sites = (TOP / "deploy/nginx.conf").read_text()
        for old, new in ({"/etc/ssl/ocx": keys} | replacements).items():
            sites = sites.replace(old, str(new))
        temporary = "".join(
            f"{each}_temp_path {folder};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        head = f"daemon off; pid {folder}/pid; events {{}}"
        (folder / "conf").write_text(f"{head} http {{ access_log off; {temporary}\n{sites} }}")
        with running([*prefix, program("nginx"), "-e", "stderr", "-c", folder / "conf"]):
            wait_for((folder / "pid").exists, "nginx")
            yield


BUSYBOX = "localhost/ocx-test:1"


@contextmanager
def podman():
    """Gives the variables of a rootless store that holds BUSYBOX: busybox, and the node's Python as python3."""
    owner = pwd.getpwnam("ocx-test").pw_uid if _IS_ROOT else os.geteuid()
    with open_folder(owner) as folder, open_folder(owner) as runtime:
        runtime.chmod(0o700)
        env = {"OCX_ENGINE": "podman", "XDG_DATA_HOME": str(folder), "XDG_RUNTIME_DIR": str(runtime)}
        env |= {"OCX_CONTAINER_UID": str(owner)} if _IS_ROOT else {}
        tree = folder / "tree"
        for name in ("bin", "etc"):
            (tree / name).mkdir(parents=True)
        shutil.copy(program("busybox"), tree / "bin")
        for applet in set(subprocess.check_output([program("busybox"), "--list"], text=True).split()) - {"busybox"}:
            (tree / "bin" / applet).symlink_to("busybox")
        (tree / "bin/python3").write_text('#!/bin/sh\nexec /run/ocx/init/python -S "$@"\n')
        (tree / "bin/python3").chmod(0o755)
        (tree / "etc/image").write_text(secrets.token_hex(4))
        with tarfile.open(folder / "image.tar", "w") as tar:
            tar.add(tree, ".", filter=lambda member: setattr(member, "uid", 0) or setattr(member, "gid", 0) or member)
        try:
            call_podman(env, "import", "--change=ENV FROM_IMAGE=yes", folder / "image.tar", BUSYBOX)
            yield env
        finally:
            with suppress(subprocess.CalledProcessError):  # Podman's own clean-up may still be at work in the store
                call_podman(env, "unshare", "rm", "-rf", folder / "containers")
            for pause in runtime.rglob("pause.pid"):
                psutil.Process(int(pause.read_text())).kill()


def call_podman(env, *arguments):
    drop = ["setpriv", "--reuid=ocx-test", "--regid=ocx-test", "--clear-groups"] * _IS_ROOT
    home = {"HOME": pwd.getpwnam("ocx-test").pw_dir, "USER": "ocx-test"} if _IS_ROOT else {}
    command = [*drop, "podman", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=file", *arguments]
    return subprocess.check_output(command, env=os.environ | env | home, cwd="/", text=True)
