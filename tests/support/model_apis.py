"""The Messages, Responses and Gemini APIs on loopback, just far enough for each vendor's own program."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "the-key-that-only-the-node-holds"
TOKENS = {"input": 10_000, "cached": 9_000, "output": 100, "thinking": 60}
"""Of each answer of the script. The input includes what was cached, and the output includes the thinking."""
_ASIDE = json.dumps({"complexity_reasoning": "Easy.", "complexity_score": 1, "reasoning": "", "next_speaker": "user"})


class ModelApis(ThreadingHTTPServer):
    """Each request that offers tools gets the script's next move.

    A move is ("say", TEXT), ("shell", COMMAND), ("edit", PATH, OLD, NEW), ("ocx", TOOL, ARGUMENTS), or a function that
    returns one of them.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.script, self.heard = f"http://127.0.0.1:{self.server_port}", deque(), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def play(self, *moves):
        self.script, self.heard = deque(moves), []


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self._send(404, "{}")

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"])).decode()
        answer, header, key = next(each for word, each in _APIS.items() if word in self.path)
        if self.headers.get_all(header) != [key]:
            error = {"type": "authentication_error", "code": 401, "message": "The API key is not valid."}
            if answer is _gemini:
                error |= {"code": 400, "status": "INVALID_ARGUMENT"}
            return self._send(error["code"], json.dumps({"type": "error", "error": error}))
        move, tokens = ("say", _ASIDE), dict.fromkeys(TOKENS, 0)
        if "ocx" in raw and ('"tools"' in raw or "tools.exec_command" in raw) and '"tools":[]' not in raw:
            self.server.heard.append(raw)
            move, tokens = self.server.script.popleft() if self.server.script else ("say", "Out of moves."), TOKENS
        events = answer(move() if callable(move) else move, f"call_{len(raw)}", json.loads(raw), tokens)
        if self.path.endswith(":generateContent"):
            return self._send(200, json.dumps(events[0]))
        named = (f"event: {each['type']}\n" if "type" in each else "" for each in events)
        stream = "".join(f"{name}data: {json.dumps(each)}\n\n" for name, each in zip(named, events, strict=True))
        return self._send(200, stream, "text/event-stream")


def _messages(move, id, request, tokens):
    match move:
        case ("say", text):
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
        case ("shell", command):
            name, arguments = "Bash", {"command": command}
        case ("edit", path, old, new):
            name, arguments = "Edit", {"file_path": f"/src/{path}", "old_string": old, "new_string": new}
        case ("ocx", tool, arguments):
            name = f"mcp__ocx__{tool}"
    if move[0] != "say":
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    usage = {"input_tokens": tokens["input"] - tokens["cached"], "cache_read_input_tokens": tokens["cached"]}
    message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    output = {"output_tokens": tokens["output"], "output_tokens_details": {"thinking_tokens": tokens["thinking"]}}
    stop = {"stop_reason": "end_turn" if move[0] == "say" else "tool_use"}
    return [
        {"type": "message_start", "message": message | {"usage": usage | {"output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": output},
        {"type": "message_stop"},
    ]


def _responses(move, id, request, tokens):
    """Codex gives its default model one tool, which runs JavaScript that calls the others."""
    match move:
        case ("say", text):
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        case ("shell", command):
            name, arguments = "exec_command", {"cmd": command, "yield_time_ms": 30_000}
        case ("edit", path, old, new):
            name, arguments = (
                "apply_patch",
                f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch",
            )
        case ("ocx", tool, arguments):
            name = f"mcp__ocx__{tool}"
    if move[0] != "say":
        code = f'// @exec: {{"yield_time_ms": 120000}}\ntext(await tools.{name}({json.dumps(arguments)}))'
        item = {"type": "custom_tool_call", "call_id": id, "name": "exec", "input": code}
    usage = {"input_tokens": tokens["input"], "input_tokens_details": {"cached_tokens": tokens["cached"]}}
    usage |= {"output_tokens": tokens["output"], "output_tokens_details": {"reasoning_tokens": tokens["thinking"]}}
    usage["total_tokens"] = tokens["input"] + tokens["output"]
    return [
        {"type": "response.created", "response": {"id": id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": id, "usage": usage}},
    ]


def _gemini(move, id, request, tokens):
    match move:
        case ("say", text):
            parts = [{"text": text}] if text == _ASIDE else [{"text": text[:5]}, {"text": text[5:]}]
        case ("shell", command):
            name, arguments = "run_shell_command", {"command": command}
        case ("edit", path, old, new):
            name, arguments = (
                "replace",
                {"file_path": path, "instruction": "Edit.", "old_string": old, "new_string": new},
            )
        case ("ocx", tool, arguments):
            name = f"mcp_ocx_{tool}"
    if move[0] != "say":
        parts = [{"functionCall": {"name": name, "args": arguments}, "thoughtSignature": "AA=="}]
    usage = {"promptTokenCount": tokens["input"], "cachedContentTokenCount": tokens["cached"]}
    usage |= {"candidatesTokenCount": tokens["output"] - tokens["thinking"], "thoughtsTokenCount": tokens["thinking"]}
    usage["totalTokenCount"] = tokens["input"] + tokens["output"]
    events = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    events[-1]["candidates"][0]["finishReason"], events[-1]["usageMetadata"] = "STOP", usage
    return events


_APIS = {
    "/v1/messages": (_messages, "X-Api-Key", KEY),
    "/v1/responses": (_responses, "Authorization", f"Bearer {KEY}"),
    "/v1beta/models/": (_gemini, "X-Goog-Api-Key", KEY),
}
