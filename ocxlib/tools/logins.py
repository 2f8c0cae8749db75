"""The tokens that `ocx login` keeps, in a file that only its owner can read."""

import base64
import hashlib
import json
import os
from pathlib import Path

from ocxlib import paths
from ocxlib.errors import OcxError


def file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "ocx/logins.json"


def load() -> dict[str, str]:
    """Each server's token. The last one is in use."""
    try:
        return {url: str(token) for url, token in json.loads(file().read_bytes()).items()}
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    except (OSError, ValueError, AttributeError) as error:
        raise OcxError(f"{file()} cannot be read ({error}). Delete it, and run `ocx login URL`.") from error


def save(tokens: dict[str, str]) -> None:
    try:
        file().parent.mkdir(0o700, parents=True, exist_ok=True)
        paths.write_privately(file(), json.dumps(tokens, indent=2))
    except OSError as error:
        raise OcxError(f"{file()} cannot be written: {error.strerror}. Fix that, or set XDG_CONFIG_HOME.") from error


def plain_url(url: str) -> str:
    return url.strip().rstrip("/").removesuffix("/api/v1").removesuffix("/mcp")


def server_url() -> str:
    """Where the tools go. It is empty for this machine's data folder, which OCX_DATA asks for."""
    url, token, data = (os.environ.get(name, "").strip() for name in ("OCX_URL", "OCX_TOKEN", "OCX_DATA"))
    return url if url or token or data else next(reversed(load()), "")


def token_for(url: str) -> str:
    return os.environ.get("OCX_TOKEN", "").strip() or load().get(plain_url(url), "")


def code_for(digest: str) -> str:
    """What a person types to approve a token, so that a link from someone else gets none with one click."""
    letters = base64.b32encode(hashlib.sha256(digest.encode()).digest()).decode()
    return f"{letters[:4]}-{letters[4:8]}"
