#!/usr/bin/python3 -IS
"""The `ocx` command inside a container: ocx TOOL [ARGUMENT]... [--json], or ocx mcp."""

import argparse
import json
import sys
import threading
import urllib.error
import urllib.request
from typing import Any

# Not from OCX_URL: an MCP client starts its servers with an empty environment.
URL = "http://127.0.0.1:8471"


def send(path: str, body: bytes | None = None) -> bytes:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(URL + path, body) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        sys.exit(f"Error: {json.load(error)['detail']}")


def serve_mcp() -> None:
    turn = threading.Lock()

    def pass_on(line: bytes) -> None:
        if answer := send("/mcp", line):
            with turn:
                print(answer.decode(), flush=True)

    for line in filter(bytes.strip, sys.stdin.buffer):
        threading.Thread(target=pass_on, args=(line,)).start()


def parser_for(tools: list[dict[str, Any]]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ocx", description="OCX's tools. `ocx mcp` serves them over MCP.")
    commands = parser.add_subparsers(dest="tool", required=True, metavar="TOOL")
    for tool in tools:
        text = tool["description"].replace("%", "%%")
        command = commands.add_parser(tool["name"], help=text, description=text)
        command.add_argument("words", nargs="*", help=" ".join(tool["positional"]))
        command.add_argument("--json", action="store_true")
        for name, field in tool["input"]["properties"].items():
            flag: dict[str, Any] = {"action": "store_const", "const": True} if "boolean" in field["type"] else {}
            command.add_argument(f"--{name.replace('_', '-')}", help=field["description"].replace("%", "%%"), **flag)
    return parser


def show(result: dict[str, Any]) -> None:
    for name, value in result.items():
        if isinstance(value, list):
            for each in value:
                print(each if isinstance(each, str) else json.dumps(each, ensure_ascii=False))
        elif value and name not in ("thread", "url", "changed"):
            print(f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}")


def main(words: list[str]) -> int:
    if words == ["mcp"]:
        serve_mcp()
        return 0
    if words[:1] == ["run"] and "--trial" in words:
        words = ["trial", *(word for word in words[1:] if word != "--trial")]
    if words[:2] == ["push", "-m"]:
        del words[1]
    tools = json.loads(send("/api/v1/tools/"))
    parser = parser_for(tools)
    given = vars(
        parser.parse_args(
            [word if index or word.startswith("-") else word.replace("-", "_") for index, word in enumerate(words)]
        )
    )
    name, unnamed, as_json = given.pop("tool"), given.pop("words"), given.pop("json")
    tool = next(each for each in tools if each["name"] == name)
    free = [each for each in tool["positional"] if given[each] is None]
    if len(unnamed) > len(free):
        parser.error(f'"{unnamed[len(free)]}" is one argument too many. Put text with spaces in quotes.')
    chosen = sorted(free, key=lambda each: each not in tool["input"].get("required", ()))[: len(unnamed)]
    given |= zip((each for each in free if each in chosen), unnamed, strict=True)
    arguments = {key: sys.stdin.read() if value == "-" else value for key, value in given.items()}
    result = json.loads(send(f"/api/v1/tools/{name}/", json.dumps(arguments).encode()))
    if as_json:
        print(json.dumps(result, indent=2, ensure_ascii=False))
    elif not isinstance(result.get("text"), str):
        show(result)
    else:
        print(result["text"].removesuffix("\n"), flush=True)
        for line in filter(None, (result.get("note"), result.get("more"))):
            print(line, file=sys.stderr)
    return int(result.get("ok") is False)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
