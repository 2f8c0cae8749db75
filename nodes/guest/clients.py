"""What `ocx-agent` and `ocx-ask` share: their settings, and OCX's tools."""

import json
import os
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]
TEXT = {"type": "string"}


class Stop(Exception):
    """The program cannot continue."""


class Refused(Exception):
    """One step failed, and another may work."""


def setting(name: str, advice: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise Stop(f"{name} is not set. {advice}")
    return value


def number(name: str, default: int) -> int:
    if not (value := os.environ.get(name, str(default)).strip()).isdecimal():
        raise Stop(f'{name} is "{value}". Set it to a whole number, such as {default}.')
    return int(value)


def record(**fields: Json) -> Json:
    """The schema of an object with exactly these keys."""
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def one_of(choices: list[str] | list[int]) -> Json:
    """OpenAI's strict schemas need the type too."""
    return {"type": "string" if isinstance(choices[0], str) else "integer", "enum": choices}


def send(url: str, body: bytes, key: str = "", kind: str = "application/json") -> HTTPResponse:
    headers = {"Content-Type": kind} | ({"Authorization": f"Bearer {key}"} if key else {})
    response: HTTPResponse = urlopen(Request(url, body, headers))  # the run's time limit ends a wait
    return response


def tool(name: str, **arguments: object) -> Json:
    url = setting("OCX_URL", 'Give the pattern a "user", so that it can use the tools.')
    try:
        with send(f"{url}/api/v1/tools/{name}/", json.dumps(arguments).encode()) as response:
            return dict(json.load(response))
    except HTTPError as error:
        raise Refused(said_in(error)) from None
    except (OSError, HTTPException) as error:
        raise Stop(f"OCX's tools did not answer: {error}. Check that the server is up, then ask again.") from None


def said_in(error: HTTPError) -> str:
    with error:
        text = error.read(2000).decode(errors="replace").strip()
    try:
        return str(json.loads(text)["detail"])
    except (ValueError, LookupError, TypeError):
        return text[:500]
