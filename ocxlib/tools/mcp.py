"""The Model Context Protocol, for both transports and both of its eras. It keeps no session."""

import json
from importlib.metadata import version
from typing import Any

from ocxlib.errors import OcxError

from .client import Json, ToolClient, manual

_WITH_HANDSHAKE = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_WITHOUT = "2026-07-28"
VERSIONS = (*_WITH_HANDSHAKE, _WITHOUT)

_META = "io.modelcontextprotocol/"
PARSE_ERROR, INVALID_REQUEST, _NO_METHOD, _INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603


def failure(request: object, code: int, text: str) -> Json:
    return {"jsonrpc": "2.0", "id": request, "error": {"code": code, "message": text}}


def answer(client: ToolClient, message: Any) -> Json | None:
    """A notification, or a client's own answer, gets none."""
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return failure(None, INVALID_REQUEST, "Send one JSON-RPC 2.0 object at a time.")
    if "id" not in message or "method" not in message:
        return None
    request, method, given = message["id"], message["method"], message.get("params") or {}
    if not isinstance(request, str | int) or not isinstance(given, dict):
        return failure(None, INVALID_REQUEST, '"id" must be text or a whole number, and "params" an object.')
    try:
        result = _result(client, method, given)
    except OcxError as error:
        return failure(request, _INVALID_PARAMS if method == "tools/call" else INTERNAL_ERROR, str(error))
    if result is None:
        return failure(request, _NO_METHOD, "OCX offers only tools. Call tools/list.")
    meta = given.get("_meta")
    if method == "server/discover" or (isinstance(meta, dict) and meta.get(f"{_META}protocolVersion") == _WITHOUT):
        result |= {"resultType": "complete", "_meta": {f"{_META}serverInfo": _server()}}
        result |= {"ttlMs": 60_000, "cacheScope": "private"} if method in ("server/discover", "tools/list") else {}
    return {"jsonrpc": "2.0", "id": request, "result": result}


def _server() -> Json:
    return {"name": "ocx", "version": version("ocx")}


def _result(client: ToolClient, method: object, given: Json) -> Json | None:
    match method:
        case "initialize":
            agreed = (
                given["protocolVersion"] if given.get("protocolVersion") in _WITH_HANDSHAKE else _WITH_HANDSHAKE[-1]
            )
            about = {"capabilities": {"tools": {}}, "serverInfo": _server(), "instructions": manual()}
            return {"protocolVersion": agreed, **about}
        case "server/discover":
            return {"supportedVersions": list(VERSIONS), "capabilities": {"tools": {}}, "instructions": manual()}
        case "ping":
            return {}
        case "tools/list":
            return {"tools": list(map(_listed, client.describe()))}
        case "tools/call":
            return _called(client, given.get("name"), given.get("arguments") or {})
    return None


def _listed(tool: Json) -> Json:
    hints = {"readOnlyHint": tool["read_only"], "openWorldHint": False}
    schemas = {"inputSchema": tool["input"], "outputSchema": tool["output"]}
    return {"name": tool["name"], "description": tool["description"], **schemas, "annotations": hints}


def _called(client: ToolClient, name: object, arguments: object) -> Json:
    if not isinstance(name, str) or not name:
        raise OcxError('"name" must name a tool. Call tools/list.')
    try:
        result = client.call(name, arguments)
    except OcxError as error:  # as a result, so that the model reads it and can do better
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
    return {"content": [{"type": "text", "text": text}], "structuredContent": result, "isError": False}
