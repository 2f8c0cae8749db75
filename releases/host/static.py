"""An app that is only files."""

import os
from http import HTTPStatus
from pathlib import Path
from wsgiref.headers import Headers
from wsgiref.types import WSGIEnvironment

from whitenoise import WhiteNoise
from whitenoise.responders import MissingFileError, StaticFile

from .http import Rejected, Response, chunks
from .instance import Instance
from .journal import Journal
from .spec import Spec


class _Files(WhiteNoise):  # type: ignore[misc]
    """Each file is what it is: `x.gz` does not stand in for `x`."""

    def __init__(self, root: Path, etag: str) -> None:
        # autorefresh looks each file up when it is asked for, instead of holding 100,000 of them in memory.
        super().__init__(None, root=root, autorefresh=True, index_file=True, max_age=None)
        self._etag = etag

    def is_compressed_variant(self, *_: object, **__: object) -> bool:
        return False

    def get_static_file(self, path: str, url: str) -> StaticFile:
        if not os.path.exists(path):  # noqa: PTH110 (it answers False to a name that is too long)
            raise MissingFileError(path)
        # Browsers ask each time, so that an accept or a rollback shows at once.
        headers = Headers([("Cache-Control", "no-cache"), ("ETag", self._etag), ("Accept-Ranges", "bytes")])
        self.add_mime_headers(headers, path, url)
        return StaticFile(path, headers.items())


class Static(Instance):
    def __init__(self, spec: Spec, journal: Journal) -> None:
        super().__init__(spec, journal)
        self._etag = f'"{spec.archive[:32]}"'
        self._whitenoise = _Files(self._files.src, self._etag)

    def respond(self, request: WSGIEnvironment) -> Response:
        path = request["PATH_INFO"].encode("latin-1").decode(errors="replace")
        hidden = any(part.startswith(".") and part != ".well-known" for part in path.split("/"))
        if not hidden and "\0" not in path and (found := self._whitenoise.find_file(path)):
            conditions = dict(request)
            if self._etag in conditions.get("HTTP_IF_NONE_MATCH", ""):  # in a list, or weakened by a proxy
                conditions["HTTP_IF_NONE_MATCH"] = self._etag
            if conditions.get("HTTP_IF_RANGE", self._etag) != self._etag:
                conditions.pop("HTTP_RANGE", None)
            answer = found.get_response(request["REQUEST_METHOD"], conditions)
            status, query = answer.status, request.get("QUERY_STRING")
            headers = [(name, f"{to}?{query}" if name == "Location" and query else to) for name, to in answer.headers]
        elif found := self._whitenoise.find_file("/404.html"):
            answer = found.get_response("GET", {})
            status, headers = HTTPStatus.NOT_FOUND, [each for each in answer.headers if each[0] != "ETag"]
        else:
            return Rejected(HTTPStatus.NOT_FOUND, "This release has no such file.").response
        response = Response(int(status), headers)
        if answer.file:
            response.body = chunks(response.resources.enter_context(answer.file).read)
        return response
