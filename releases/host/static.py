"""An app that is only files. The proxy sends them; this says which."""

import os
import re
import tarfile
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote, unquote

from ocxlib import archives

from . import media_types, proxy_answers, static_rules
from .instance import Instance
from .proxy_answers import Answer, Rejected
from .routes import STATIC

MARK = "~"
"""Ends the name of each address's file in the tree that the proxy reads, so that /docs and /docs/ can both have one."""
_MOST_WARNINGS = 20
_BUILT_FOLDERS = ("dist", "build", "out", "_site", "site", "public")
_NO_HOME = (
    'It has no index.html, so its address shows "Not Found", and every file in it would be public. If the site is in a '
    'folder of the check-in or of the build, name that in "folder".'
)
_last_time, _time_guard = 0, threading.Lock()


def is_hidden(name: str) -> bool:
    parts = name.strip("/").split("/")
    return name.strip("/") in static_rules.FILES or any(part[:1] == "." and part != ".well-known" for part in parts)


def outward_links(tar: tarfile.TarFile) -> set[str]:
    """Those that are left out. Raises BadArchive if one would be served: the proxy could follow it anywhere."""
    outward = archives.outward_links(tar)
    archives.refuse_links({name: to for name, to in outward.items() if not is_hidden(name) or name[0] == "_"})
    return set(outward)


def _new_time() -> int:
    """The proxy makes an ETag of a file's size and time, so no two releases may share a second."""
    global _last_time
    with _time_guard:
        _last_time = max(_last_time + 1, int(time.time()))
        return _last_time


class Static(Instance):
    _rules: static_rules.Rules

    def route(self) -> tuple[str, Path]:
        return STATIC, self._files.home

    def answer(self, method: str, target: str, visitor: str) -> Answer:
        if method not in ("GET", "HEAD"):
            raise Rejected(HTTPStatus.METHOD_NOT_ALLOWED, "These are only files.", ("Allow", "GET, HEAD"))
        raw, _, query = target.partition("?")
        # A doubled slash would find the same file, and miss its rules.
        path, query = re.sub("//+", "/", unquote(raw, errors="surrogateescape")), query and f"?{query}"
        file = self._file_at(path)
        for to, status in self._rules.redirects(path, has_file=bool(file)):
            if status in static_rules.MOVED:
                address, _, fragment = to.partition("#")
                to = address + query * ("?" not in address) + (fragment and f"#{fragment}")
                if to != raw + query:  # a rule that only adds a slash matches its own target too
                    return proxy_answers.redirect(to, status=status)
            elif instead := self._page_at(unquote(to.partition("?")[0], errors="surrogateescape")):
                return self._send(instead, path, status)
            elif status != HTTPStatus.OK or file:
                return self._missing(path, HTTPStatus.NOT_FOUND if status == HTTPStatus.OK else HTTPStatus(status))
        if file:
            return self._send(file, path)
        if self._file_at(other := path[:-1] if path.endswith("/") else f"{path}/"):
            return proxy_answers.redirect(quote(other, errors="surrogateescape") + query, status=301)
        if not is_hidden(path) and (shell := self._file_at("/200.html")):
            return self._send(shell, path)
        return self._missing(path, HTTPStatus.NOT_FOUND)

    def _file_at(self, path: str) -> str | None:
        if is_hidden(path) or "\0" in path or not path.startswith("/"):
            return None
        names = [f"{path}index.html"] if path.endswith("/") else [path, f"{path}.html"]
        # os.path answers False to a name that is too long.
        return next((name for name in names if os.path.isfile(f"{self._files.src}{name}")), None)  # noqa: PTH113

    def _page_at(self, path: str) -> str | None:
        return self._file_at(path) or self._file_at(f"{path}/")

    def _missing(self, path: str, status: HTTPStatus) -> Answer:
        if page := self._file_at("/404.html"):
            return self._send(page, path, status)
        raise Rejected(status, "This release has no such file.")

    def _send(self, file: str, path: str, status: int = HTTPStatus.OK) -> Answer:
        # Browsers ask each time, so that an accept or a rollback shows at once.
        headers = {"Content-Type": media_types.of(file), "Cache-Control": "no-cache"} | dict(self._rules.headers(path))
        if status >= HTTPStatus.BAD_REQUEST:  # the next release may have the file
            headers["Cache-Control"] = "no-cache"
        return proxy_answers.send_file(self._by_number(file), int(status), list(headers.items()))

    def _by_number(self, file: str) -> Path:
        """A second name that fits in a header, whatever the file is called."""
        found = Path(f"{self._files.src}{file}")
        with suppress(FileExistsError):
            (numbered := self._files.tmp / str(found.stat().st_ino)).hardlink_to(found.resolve())
        return numbered

    def _probe(self, target: str, host: str) -> int:
        try:
            answer = self.answer("GET", proxy_answers.escaped(target), "")
        except Rejected as rejected:
            answer = rejected.answer
        return int(dict(answer.headers).get(proxy_answers.STATUS, answer.status))

    def _fill(self, tar: tarfile.TarFile) -> None:
        archives.unpack(tar, self._files.src, without=outward_links(tar))
        self._rules = static_rules.Rules(self._files.src)
        seconds = _new_time()
        for member in filter(tarfile.TarInfo.isreg, tar):
            os.utime(self._files.src / member.name, (seconds, seconds))
            self._show_to_proxy(f"/{member.name}")
        warnings = self._wrong_folder() + self._rules.warnings
        more = len(warnings) - _MOST_WARNINGS
        self.status.warnings = warnings[:_MOST_WARNINGS] + [f"{more:,} more lines are not used."] * (more > 0)

    def _wrong_folder(self) -> list[str]:
        """Vite and its like keep an index.html among their sources, so a release that has one may still be those."""
        if self.spec.settings.build and self.spec.settings.folder == ".":
            for name in _BUILT_FOLDERS:
                if self._file_at(f"/{name}/index.html"):
                    whole = "but this release is the whole checkout, and every file in it would be public"
                    return [f'It has {name}/index.html, {whole}. If that is the site, set "folder" to {name}.']
        return [_NO_HOME] * (self._probe("/", "") >= HTTPStatus.BAD_REQUEST)

    def _show_to_proxy(self, file: str) -> None:
        """Under each of its addresses for which `answer` would say just what the proxy assumes."""
        for path in {file, file.removesuffix(".html"), file.removesuffix("index.html")}:
            if (
                self._file_at(path) == file
                and media_types.of(file) == media_types.assumed_for(path)
                and not self._rules.headers(path)
                and not any(self._rules.redirects(path, has_file=True))
            ):
                with suppress(OSError):  # the name is too long, or taken by a folder, and the proxy asks instead
                    (shown := Path(f"{self._files.home}{path}{MARK}")).parent.mkdir(parents=True, exist_ok=True)
                    shown.hardlink_to(f"{self._files.src}{file}")
