"""The type of a static app's file, by the end of its name."""

import mimetypes
from pathlib import PurePosixPath

HTML = "text/html; charset=utf-8"
_TEXTS = {"html": "html", "htm": "html", "css": "css", "js": "javascript", "mjs": "javascript", "txt": "plain"}
_TEXTS |= {"csv": "csv", "md": "markdown", "vtt": "vtt", "ics": "calendar"}
COMMON = {f".{end}": f"text/{name}; charset=utf-8" for end, name in _TEXTS.items()} | {
    ".json": "application/json",
    ".map": "application/json",
    ".webmanifest": "application/manifest+json",
    ".xml": "application/xml",
    ".rss": "application/rss+xml",
    ".atom": "application/atom+xml",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".wasm": "application/wasm",
    ".pdf": "application/pdf",
    ".zip": "application/zip",
    ".gz": "application/gzip",
    ".svg": "image/svg+xml",
    ".ico": "image/x-icon",
    ".jpg": "image/jpeg",
    **{f".{end}": f"image/{end}" for end in ("png", "jpeg", "gif", "webp", "avif")},
    **{f".{end}": f"font/{end}" for end in ("woff2", "woff", "ttf", "otf")},
    **{f".{end}": f"video/{end}" for end in ("mp4", "webm")},
    ".mp3": "audio/mpeg",
}
"""The proxy knows these itself. They are the same on every machine, and the rest are in /etc/mime.types."""
COMPRESSED = ["text/*", "image/svg+xml", "image/x-icon", "font/ttf", "font/otf"]
COMPRESSED += [kind for kind in dict.fromkeys(COMMON.values()) if kind.endswith(("json", "xml", "yaml", "/wasm"))]


def of(name: str) -> str:
    end = PurePosixPath(name).suffix.lower()
    if not mimetypes.inited:
        mimetypes.init()
    found = COMMON.get(end) or mimetypes.types_map.get(end, "application/octet-stream")
    return f"{found}; charset=utf-8" if found.startswith("text/") and ";" not in found else found


def assumed_for(path: str) -> str:
    """What the proxy takes it for, when it does not ask."""
    _, dot, end = path.rpartition("/")[2].rpartition(".")
    return COMMON.get(dot + end, HTML)
