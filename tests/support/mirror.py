"""Python and npm packages on loopback, fetched beforehand by pip and npm from their usual registries."""

import json
import subprocess

from tests.support.channel import Channel


class Mirror(Channel):
    def __init__(self, folder):
        super().__init__(folder / "served")
        self.host = f"localhost:{self.url.rpartition(':')[2]}"
        self.env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"http://{self.host}/", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        self.env |= {"npm_config_registry": f"http://{self.host}/", "npm_config_audit": "false"}
        subprocess.run(["/usr/bin/python3", "-m", "venv", folder / "pip"], check=True)
        self._pip = folder / "pip/bin/pip"

    def pip_download(self, *arguments):
        subprocess.run([self._pip, "download", "--quiet", "--dest", self.folder, *arguments], check=True)

    def npm_pack(self, name, version, **manifest):
        subprocess.run(["npm", "pack", "--silent", f"{name}@{version}"], cwd=self.folder, check=True)
        dist = {"tarball": f"http://{self.host}/{name}-{version}.tgz"}
        versions = {version: {"name": name, "version": version, "dist": dist, **manifest}}
        (self.folder / name).write_text(
            json.dumps({"name": name, "dist-tags": {"latest": version}, "versions": versions})
        )
