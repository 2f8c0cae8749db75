"""Python and npm packages on loopback, fetched beforehand by pip and npm from their usual registries."""

import json
import subprocess
import tarfile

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

    def npm_pack(self, *specs):
        command = ["npm", "pack", "--silent", *specs]
        for name in subprocess.run(
            command, cwd=self.folder, check=True, stdout=subprocess.PIPE, text=True
        ).stdout.split():
            with tarfile.open(self.folder / name) as tar:
                manifest = json.load(tar.extractfile(next(each for each in tar if each.name == "package/package.json")))
            path, version = self.folder / manifest["name"], manifest["version"]
            path.parent.mkdir(exist_ok=True)
            listed = json.loads(path.read_text()) if path.exists() else {"name": manifest["name"], "versions": {}}
            listed["versions"][version] = manifest | {"dist": {"tarball": f"http://{self.host}/{name}"}}
            path.write_text(json.dumps({"dist-tags": {"latest": version}} | listed))
