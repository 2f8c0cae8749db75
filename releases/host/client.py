"""Call a method of `control.Calls` in the app host."""

import json
import socket
from typing import Any

from pydantic_core import to_json

from ocxlib import paths
from ocxlib.errors import Busy, DiskFull, OcxError

from .spec import Unhealthy

SOCKET = "control"


class HostDown(Busy):
    pass


def call(name: str, seconds: float | None = 5, /, **arguments: object) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
            connection.settimeout(seconds)
            connection.connect(str(paths.socket(SOCKET)))
            connection.sendall(to_json([name, arguments]) + b"\n")
            answer = json.loads(answers.readline())
    except (OSError, ValueError) as error:
        raise HostDown("The app host does not answer. Start OCX, or see the output of `ocx up`.") from error
    if "error" in answer:
        if "disk_full" in answer:
            raise DiskFull
        raise (Unhealthy if answer.get("unhealthy") else OcxError)(answer["error"])
    return answer["result"]
