"""A static app's `_redirects` and `_headers`, in the format that Netlify and Cloudflare Pages read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote
from wsgiref.util import is_hop_by_hop

from .proxy_answers import Headers
from .spec import Unhealthy

FILES = REDIRECTS, HEADERS = "_redirects", "_headers"
MOVED = (301, 302, 303, 307, 308)
_STATUSES = (200, *MOVED, 404, 410, 451)
_FILE_BYTES = 1 << 20
_PLACEHOLDER = r":[A-Za-z]\w*"
_HEADER = re.compile(r"([!#$%&'*+.^_`|~0-9A-Za-z-]+)\s*:\s*([^\0-\x08\n-\x1f\x7f]*)")
_NOT_SETTABLE = ("content-length", "content-encoding", "content-range", "set-cookie", "etag", "last-modified")


class _Pattern:
    """A path with at most one `*`, and with placeholders such as `:year` for whole parts."""

    def __init__(self, typed: str) -> None:
        if not typed.startswith("/"):
            raise ValueError("the path must begin with /")
        if typed.count("*") > 1:
            raise ValueError("a path may have one *")
        if "?" in typed:
            raise ValueError("OCX does not match a query")
        if any(part[:1] == ":" and not re.fullmatch(_PLACEHOLDER, part, re.ASCII) for part in typed.split("/")):
            raise ValueError("a placeholder must be a whole part of the path, with only letters, digits and _")
        path = unquote(typed).rstrip("/")
        # /blog/* also stands for /blog.
        path, end = (path[:-2], "(?:/(?P<splat>.*))?") if path.endswith("/*") else (path, "/?")
        parts = [
            f"(?P<{part[1:]}>[^/]+)"
            if re.fullmatch(_PLACEHOLDER, part, re.ASCII)
            else re.escape(part).replace(r"\*", "(?P<splat>.*)")
            for part in path.split("/")
        ]
        try:
            compiled = re.compile("/".join(parts) + end, re.DOTALL)
        except re.error as error:
            raise ValueError("a placeholder is named twice") from error
        self.match, self.placeholders = compiled.fullmatch, {f":{name}" for name in compiled.groupindex}


@dataclass
class _Redirect:
    pattern: _Pattern
    to: str
    status: int
    is_forced: bool


@dataclass
class _HeaderRule:
    pattern: _Pattern
    added: Headers = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


class Rules:
    def __init__(self, top: Path) -> None:
        self.warnings: list[str] = []
        self._redirects: list[_Redirect] = []
        self._headers: list[_HeaderRule] = []
        self._last: _HeaderRule | None = None
        for name, read in ((REDIRECTS, self._read_redirect), (HEADERS, self._read_header)):
            for number, line in _lines(top / name):
                try:
                    read(line)
                except ValueError as error:
                    self.warnings.append(f"Line {number} of {name} is not used: {error}.")
        self._forced = [each for each in self._redirects if each.is_forced]

    def redirects(self, path: str, *, has_file: bool) -> Iterator[tuple[str, int]]:
        """Each target that applies, with its status. A file of that address comes before a rule with no `!`."""
        for rule in self._forced if has_file else self._redirects:
            if found := rule.pattern.match(path):
                yield _filled(rule.to, found.groupdict("")), rule.status

    def headers(self, path: str) -> Headers:
        found: dict[str, list[str]] = {}
        for rule in self._headers:
            if rule.pattern.match(path):
                for name in rule.removed:
                    found.pop(name, None)
                for name, value in rule.added:
                    found.setdefault(name, []).append(value)
        return [(name, ", ".join(dict.fromkeys(values))) for name, values in found.items()]

    def _read_redirect(self, line: str) -> None:
        words = re.split(r"\s+#", line)[0].split()
        if len(words) < 2:
            raise ValueError("it needs a path and where that leads")
        source, to, status, *conditions = [*words, "301"] if len(words) == 2 else words
        if conditions or not re.match(r"/|https?://", to):
            raise ValueError("it must be a path, a path or an address, and a status, with no conditions")
        code = status.removesuffix("!") or "301"
        if code not in map(str, _STATUSES):
            raise ValueError(f"the status must be one of {', '.join(map(str, _STATUSES))}")
        if int(code) not in MOVED and not re.match("/(?!/)", to):
            raise ValueError("OCX does not fetch pages from other hosts")
        pattern = _Pattern(source)
        if "*" in source and to.endswith("*"):
            raise ValueError("write :splat for what the * has matched")
        if unknown := set(re.findall(rf"(?<=/){_PLACEHOLDER}(?![\w:])", to, re.ASCII)) - pattern.placeholders:
            raise ValueError(f"its path has no {min(unknown)}")
        self._redirects.append(_Redirect(pattern, to, int(code), status.endswith("!")))

    def _read_header(self, line: str) -> None:
        if re.match(r"/|https?://", line):
            self._last = None  # its headers must not go to the path before it, should it be refused
            self._last = _HeaderRule(_Pattern(line))
            self._headers.append(self._last)
        elif not self._last:
            raise ValueError("no path comes before it")
        elif line.startswith("!"):
            self._last.removed.append(line[1:].strip().title())
        elif not (found := _HEADER.fullmatch(line)):
            raise ValueError("it must be a name, a colon and a value")
        elif (name := found[1].lower()) in _NOT_SETTABLE or name.startswith("ocx-") or is_hop_by_hop(name):
            raise ValueError(f"{found[1]} cannot be set")
        elif name == "basic-auth":  # Netlify's password. Sent as a header, it would be shown to everyone
            raise Unhealthy('_headers asks for a password, which OCX does not do. Make the app "private" instead.')
        elif self._last.pattern.placeholders.intersection(re.findall(_PLACEHOLDER, found[2], re.ASCII)):
            raise ValueError("OCX fills in no placeholder in a header")
        else:
            self._last.added.append((name.title(), found[2]))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    if path.is_file():
        if path.stat().st_size > _FILE_BYTES:
            raise Unhealthy(f"{path.name} is larger than {_FILE_BYTES >> 20} MiB. Shorten it with * and placeholders.")
        for number, line in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), 1):
            if line.strip() and not line.strip().startswith("#"):
                yield number, line.strip()


def _filled(to: str, values: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        return quote(values[found[0][1:]], errors="surrogateescape") if found[0][1:] in values else found[0]

    filled = re.sub(_PLACEHOLDER, value, to, flags=re.ASCII)
    # Or `/old//example.org` would turn `/:splat` into another site's address.
    return filled if not to.startswith("/") or to.startswith("//") else "/" + filled.lstrip("/")
