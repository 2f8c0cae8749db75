"""An app that is only files."""

from http import HTTPStatus
from wsgiref.headers import Headers
from wsgiref.types import WSGIEnvironment

from whitenoise import WhiteNoise

from .exchange import Rejected, Response, chunks
from .instance import Instance
from .journal import Journal
from .spec import Spec


class Static(Instance):
    def __init__(self, spec: Spec, journal: Journal) -> None:
        super().__init__(spec, journal)
        self._etag = f'"{spec.archive[:32]}"'
        # autorefresh looks each file up when it is asked for, instead of holding 100,000 of them in memory.
        self._noise = WhiteNoise(
            None,
            root=self._files.src,
            autorefresh=True,
            index_file=True,
            max_age=None,
            allow_all_origins=False,
            add_headers_function=self._add_headers,
        )

    def _add_headers(self, headers: Headers, *_: str) -> None:
        # Browsers ask each time, so that an accept or a rollback shows at once.
        headers["Cache-Control"], headers["ETag"], headers["Accept-Ranges"] = "no-cache", self._etag, "bytes"

    def respond(self, request: WSGIEnvironment) -> Response:
        path = request["PATH_INFO"].encode("latin-1").decode(errors="replace")
        hidden = any(part.startswith(".") and part != ".well-known" for part in path.split("/"))
        if not hidden and "\0" not in path and (found := self._noise.find_file(path)):
            conditions = dict(request)
            if self._etag in conditions.get("HTTP_IF_NONE_MATCH", ""):  # in a list, or weakened by a proxy
                conditions["HTTP_IF_NONE_MATCH"] = self._etag
            if conditions.get("HTTP_IF_RANGE", self._etag) != self._etag:
                conditions.pop("HTTP_RANGE", None)
            answer = found.get_response(request["REQUEST_METHOD"], conditions)
            status, query = answer.status, request.get("QUERY_STRING")
            headers = [(name, f"{to}?{query}" if name == "Location" and query else to) for name, to in answer.headers]
        elif found := self._noise.find_file("/404.html"):
            answer = found.get_response("GET", {})
            status, headers = HTTPStatus.NOT_FOUND, [each for each in answer.headers if each[0] != "ETag"]
        else:
            return Rejected(HTTPStatus.NOT_FOUND, "This release has no such file.").response
        response = Response(int(status), headers)
        if answer.file:
            response.body = chunks(response.holds.enter_context(answer.file).read)
        return response
