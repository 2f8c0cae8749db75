"""OCX's own agent, against a scripted model. scripts/local-model tries a real one."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from ocxlib.protocol.pages import Pattern
from patterns import library
from tests.support import free_port


@contextmanager
def model(*actions):
    """Answers with each action in turn; a string is an answer that was cut short. Yields its port and the requests."""
    asked = []

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            action = actions[len(asked)]
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked.append(body | {"path": self.path, "key": self.headers["Authorization"]})
            text, reason = (action, "length") if isinstance(action, str) else (json.dumps({"action": action}), "stop")
            choice = {"message": {"content": text}, "finish_reason": reason}
            reply = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server.server_port, asked
        finally:
            server.shutdown()


def ask_agent(stack, port, **env):
    stack.repo.pattern(
        "agent",
        command=["ocx-agent"],
        user="agent-local",
        env={"MODEL_URL": f"http://127.0.0.1:{port}/v1", "MODEL_NAME": "scripted", **env},
        limits={"network": [f"127.0.0.1:{port}"]},
        answer={"text": "answer", "input_tokens": "input_tokens", "output_tokens": "output_tokens"},
    )
    run = stack.repo.ask(pattern="agent", prompt="Put hello.txt into French.")
    return stack.ended(run), stack.printed(run)


def edit(old, new):
    return {"tool": "edit", "path": "hello.txt", "old": old, "new": new}


def test_an_edit_is_checked_and_lands_on_its_branch(stack):
    repo = stack.repo
    repo.pattern("french", command=["sh", "-c", "grep Bonjour hello.txt || { echo Not French; exit 1; }"])
    script = [
        edit("Absent", "Hola"),
        edit("Hello", "Hola"),
        edit("Hola", "Bonjour"),
        {"tool": "done", "answer": "Fait."},
    ]
    with model(*script) as (port, asked):
        ended, log = ask_agent(stack, port, CHECK_PATTERN="french", MODEL_KEY="key")
    assert ended["outcome"] == "succeeded", log
    assert "measured" not in ended["usage"]
    result = {"type": "result", "answer": "Fait. The check passes.", "input_tokens": 400, "output_tokens": 28}
    assert json.loads(log.splitlines()[-1]) == result
    texts = [repo.fossil("cat", "hello.txt", "-r", each, "-R", repo.path) for each in ("trunk", ended["result"])]
    assert texts == [b"Hello\n", b"Bonjour\n"]
    assert asked[0]["path"] == "/v1/chat/completions"
    assert asked[0]["key"] == "Bearer key"
    assert asked[0]["model"] == "scripted"
    assert '"old": {"type": "string", "enum": ["Hello"]}' in json.dumps(asked[0]["response_format"])
    told = [each["messages"][-1]["content"] for each in asked]
    for part, text in zip(["Hello", "is not in hello.txt", "Not French", "The check passes"], told, strict=True):
        assert part in text


def test_the_step_budget_ends_it(stack):
    overwrite = {"tool": "write", "path": "unread.txt", "text": ""}
    stack.repo.commit({"hello.txt": "Hello\n", "unread.txt": "Keep this.\n"})
    with model('{"action": {"to', overwrite, {"tool": "diff"}, {"tool": "diff"}) as (port, asked):
        ended, log = ask_agent(stack, port, MODEL_STEPS="3")
    assert ended["outcome"] == "failed"
    assert ended["exit"] == 1
    assert len(asked) == 3
    assert "result" not in ended
    for part in ("too long", "Read it first", "not done in 3 steps. Raise MODEL_STEPS"):
        assert part in log


def test_an_unreachable_model_is_explained(stack):
    port = free_port()
    ended, log = ask_agent(stack, port)
    assert ended["outcome"] == "failed"
    assert ended["exit"] == 1
    assert f"The model at http://127.0.0.1:{port}/v1 gave no answer" in log
    assert "Check that it is running" in log
    assert "Traceback" not in log


def test_the_librarys_pattern_calls_its_model_through_the_node(stack):
    stack.ocx("secret", "set", "MODEL_KEY", stdin="kept outside")
    settings = Pattern.from_text(library.texts()["local-model"]).fields()
    with model(edit("Hello", "Hola"), {"tool": "done", "answer": "Hecho."}) as (port, asked):
        key = {"secret": "MODEL_KEY", "header": "Authorization", "prefix": "Bearer "}
        settings["apis"]["MODEL_URL"] = {"url": f"http://127.0.0.1:{port}/v1", **key}
        stack.repo.pattern("local-model", **settings)
        ended = stack.ended(stack.repo.ask(pattern="local-model", prompt="Put hello.txt into Spanish."))
    assert ended["outcome"] == "succeeded"
    assert ended["usage"].items() >= {"input_tokens": 200, "output_tokens": 14, "measured": True}.items()
    assert {(each["path"], each["key"]) for each in asked} == {("/v1/chat/completions", "Bearer kept outside")}


def test_it_is_given_the_instructions_and_starts_afresh_when_it_repeats_a_failure(stack):
    stack.repo.commit({"hello.txt": "Hello\n", "tests/test_hello.txt": "French", "AGENTS.md": "Be polite."})
    stack.repo.pattern("french", command=["grep", "Bonjour", "hello.txt"])
    script = [edit("Hello", "Hola"), edit("Hola", "Hello"), edit("Hello", "Hola")]
    script += [{"tool": "append", "path": "hello.txt", "text": "Bonjour"}, {"tool": "done", "answer": "Fait."}]
    with model(*script) as (port, asked):
        ended, log = ask_agent(stack, port, CHECK_PATTERN="french")
    assert ended["outcome"] == "succeeded", log
    assert "Be polite." in asked[0]["messages"][0]["content"]
    assert asked[3]["messages"] == asked[0]["messages"]
    assert asked[3]["temperature"] > asked[2]["temperature"] == 0
    assert stack.repo.tree(ended["result"])["hello.txt"][1] == b"Hello\nBonjour\n"
