"""Several hosts on one machine: network namespaces on a bridge, none of which can reach the real network."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

_IS_ROOT = os.geteuid() == 0


class Network(ExitStack):
    def __init__(self, folder, *names):
        """A name may be several, separated by spaces. The first is the host's."""
        super().__init__()
        self._hosts, self.addresses = {}, {}
        self._hub = self._hold(["unshare", *([] if _IS_ROOT else ["--map-root-user"]), "--net", "--mount"])
        self._ip(self._hub, "link add hub up type bridge")
        lines = ["127.0.0.1 localhost"]
        for number, aliases in enumerate(names, 1):
            name, address = aliases.split()[0], f"192.0.2.{number}"
            host = self._hosts[name] = self._hold([*self._enter(self._hub), "unshare", "--net"])
            self._ip(self._hub, f"link add to-{name} up master hub type veth peer name eth0 netns {host}")
            self._ip(host, "link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up")
            self.addresses[name] = address
            lines.append(f"{address} {aliases}")
        (folder / "hosts").write_text("\n".join(lines) + "\n")
        self.mount(folder / "hosts", "/etc/hosts")

    def mount(self, source, target):
        """Only these hosts see it."""
        subprocess.run([*self._enter(self._hub), "mount", "--bind", source, target], check=True)

    def add_addresses(self, name, *addresses):
        self._ip(self._hosts[name], *(f"address add {each} dev eth0{' nodad' * (':' in each)}" for each in addresses))

    def _hold(self, prefix):
        command = [*prefix, "sh", "-c", "echo; exec cat"]
        holder = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline()
        return holder.pid

    def _enter(self, pid):
        return ["nsenter", f"--target={pid}", "--net", "--mount", *([] if _IS_ROOT else ["--user", "--preserve-cred"])]

    def _ip(self, pid, *commands):
        env = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        subprocess.run([*self._enter(pid), "ip", "-b", "-"], input="\n".join(commands), text=True, env=env, check=True)

    def on(self, name, as_root=False):
        """What to put before a command."""
        as_oneself = ["unshare", f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
        return [*self._enter(self._hosts[name]), *([] if _IS_ROOT or as_root else as_oneself)]

    @contextmanager
    def cut_off(self, name):
        """Its packets vanish, and no one is told."""
        self._ip(self._hub, f"link set to-{name} nomaster")
        try:
            yield
        finally:
            self._ip(self._hub, f"link set to-{name} master hub")
