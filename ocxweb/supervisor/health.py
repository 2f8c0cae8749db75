"""Ask the dashboard what is wrong."""

import http.client
import json
from contextlib import closing


def problems(port: int) -> dict[str, str]:
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=2)) as connection:
            connection.request("GET", "/healthz")
            return dict(json.load(connection.getresponse())["problems"])
    except (OSError, ValueError, KeyError, http.client.HTTPException):
        return {"web": "The dashboard does not answer."}


def is_lasting_node_problem(service: str, text: str) -> bool:
    """The local node has been heard, and is not ready for a reason that waiting will not fix."""
    return service == "node" and "local is offline" not in text
