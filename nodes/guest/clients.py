"""What `ocx-agent` and `ocx-ask` share: their settings, OCX's tools, and an OpenAI-compatible model."""

import json
import os
from collections.abc import Callable, Iterable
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


def request_for(messages: list[Json], schema: Json | None, name: str, **more: object) -> Json:
    form = {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}
    return {"messages": messages, "temperature": 0, **more} | ({"response_format": form} if schema else {})


class Model:
    def __init__(self) -> None:
        self.usage = {"input_tokens": 0, "output_tokens": 0}

    def complete(self, request: Json, shown: Callable[[str], None] | None = None) -> tuple[str, bool]:
        """Its text, and whether that was cut short. With `shown`, the text is streamed to it."""
        url = setting("MODEL_URL", 'Set it in the pattern\'s "apis", with a "url" such as http://127.0.0.1:11434/v1.')
        body = request | {
            "model": setting("MODEL_NAME", "Set it in the pattern's \"env\" to the endpoint's name for the model.")
        }
        body |= {"stream": True, "stream_options": {"include_usage": True}} if shown else {}
        try:
            with send(
                f"{url.rstrip('/')}/chat/completions", json.dumps(body).encode(), os.environ.get("MODEL_KEY", "")
            ) as response:
                is_stream = response.headers.get_content_type() == "text/event-stream"
                return self.read(_events(response) if is_stream else [json.load(response)], shown)
        except (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError) as error:
            detail = said_in(error) if isinstance(error, HTTPError) else ""
            raise Stop(
                f"The model at {url} gave no answer ({error}{detail and ': '}{detail}). Check that it is running, that "
                "the pattern has it in apis or limits.network, and that MODEL_NAME and its key are right."
            ) from None

    def read(self, replies: Iterable[Json], shown: Callable[[str], None] | None = None) -> tuple[str, bool]:
        """One whole reply, or the parts of a stream."""
        text, reason, usage = "", None, Json()
        for reply in replies:
            usage = reply.get("usage") or usage
            for choice in reply["choices"][:1]:
                part = (choice.get("message") or choice.get("delta") or {}).get("content") or ""
                text, reason = text + part, choice.get("finish_reason") or ("stop" if "message" in choice else reason)
                if shown and part:
                    shown(part)
        if not reason:
            raise ValueError("it broke off")
        self.usage["input_tokens"] += usage.get("prompt_tokens") or 0
        self.usage["output_tokens"] += usage.get("completion_tokens") or 0
        return text, reason == "length"


def _events(response: HTTPResponse) -> Iterable[Json]:
    for line in response:
        if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
            yield json.loads(data)
