"""The CGI program that hands a request from Fossil to OCX. It needs only Python's standard library.

It holds no secret. It shows that it speaks for Fossil by reading the repository, which would let it act as anyone.
"""

import hashlib
import http.client
import json
import os
import shutil
import sqlite3
import sys
from urllib.parse import quote

HOST = "ext.invalid"
_VARIABLES = (
    "REQUEST_METHOD SCRIPT_NAME PATH_INFO QUERY_STRING CONTENT_TYPE REMOTE_ADDR HTTPS "
    "HTTP_HOST HTTP_ACCEPT HTTP_COOKIE HTTP_REFERER HTTP_USER_AGENT HTTP_IF_NONE_MATCH HTTP_IF_MODIFIED_SINCE "
    "FOSSIL_USER FOSSIL_CAPABILITIES FOSSIL_NONCE"
)


def key(secret: str) -> str:
    return hashlib.sha256(f"ext/{secret}".encode()).hexdigest()


def relay(host: str, port: int) -> None:
    given = {name: os.environb.get(name.encode(), b"").decode("latin-1") for name in _VARIABLES.split()}
    body = sys.stdin.buffer.read(int(os.environ.get("CONTENT_LENGTH") or 0))
    try:
        repository = sqlite3.connect(f"file:{quote(os.environ['FOSSIL_REPOSITORY'])}?mode=ro", uri=True, timeout=15)
        (secret,) = repository.execute("SELECT CAST(pw AS TEXT) FROM user WHERE login = 'ocx'").fetchone() or ("",)
        repository.close()
        variables = json.dumps({name: value for name, value in given.items() if value})
        connection = http.client.HTTPConnection(host, port, timeout=600)
        script = quote(given["SCRIPT_NAME"].rpartition("/")[2])  # by it, the proxy tells OCX's own from an app's
        own = {"Host": HOST, "OCX-Key": key(secret), "OCX-Variables": variables}
        connection.request("POST", f"/{script}", body, own)
        answer = connection.getresponse()
    except (OSError, sqlite3.Error, http.client.HTTPException):
        print("Status: 503 Service Unavailable\nContent-Type: text/plain\n\nOCX does not answer. Try again soon.")
        return
    # Fossil stops reading at Location, and writes the other ones itself.
    headers = sorted(answer.getheaders(), key=lambda header: header[0].lower() == "location")
    kept = [each for each in headers if each[0].lower() not in ("server", "date", "connection", "transfer-encoding")]
    head = "".join(f"{name}: {value}\r\n" for name, value in [("Status", f"{answer.status} {answer.reason}"), *kept])
    sys.stdout.buffer.write(f"{head}\r\n".encode("latin-1"))
    shutil.copyfileobj(answer, sys.stdout.buffer)
