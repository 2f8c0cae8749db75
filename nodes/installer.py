"""What another machine needs to become a node: the server's own code as a wheel, and the lines that install it."""

import base64
import hashlib
import io
import re
import shlex
import zipfile
from importlib import metadata
from pathlib import Path

from django.conf import settings

from core.web.pages import public_url
from ocxlib import PACKAGES
from ocxlib.tools.client import is_safe

_TOP = Path(__file__).parent.parent
_VERSION = metadata.version("ocx")
_PACKAGES = "bubblewrap curl fossil iproute2 iptables libseccomp2 python3-venv"
WHEEL = f"ocx-{_VERSION}-py3-none-any.whl"


def lines(token: str) -> str:
    url = public_url()
    return f"""sudo apt-get install {_PACKAGES}    # for images, also: podman runc uidmap
export OCX_URL={shlex.quote(url)} OCX_TOKEN={token}
echo "Authorization: Bearer $OCX_TOKEN" | curl -fsSO -H @- "$OCX_URL/node/v1/{WHEEL}"
python3 -m venv --clear ~/ocx-node && ~/ocx-node/bin/pip install ./{WHEEL}
~/ocx-node/bin/ocx node up{"" if is_safe(url) else " --allow-http"}"""


def wheel() -> bytes:
    """OCX is in no package index, and an installed copy has no source archive to build from."""
    folders = {name: _TOP / name for name in PACKAGES}
    folders |= {f"ocxweb/_assets/{name}": settings.ASSETS / name for name in ("templates", "static")}
    files = {
        f"{name}/{path.relative_to(folder)}": path.read_bytes()
        for name, folder in folders.items()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    needs = "".join(f"Requires-Dist: {_pinned(each)}\n" for each in metadata.requires("ocx") or ())
    about = f"ocx-{_VERSION}.dist-info"
    texts = {
        "METADATA": f"Metadata-Version: 2.1\nName: ocx\nVersion: {_VERSION}\nRequires-Python: >=3.11\n{needs}",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: ocx\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nocx = ocxweb.cli:main\n",
    }
    files |= {f"{about}/{name}": text.encode() for name, text in texts.items()}
    record = "".join(f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items())
    files[f"{about}/RECORD"] = f"{record}{about}/RECORD,,\n".encode()
    with io.BytesIO() as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return file.getvalue()


def _pinned(requirement: str) -> str:
    name, extras = re.findall(r"^([\w.-]+)(\[.*?\])?", requirement)[0]
    return f"{name}{extras}=={metadata.version(name)}"


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
