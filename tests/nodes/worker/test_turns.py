import json
import threading
from types import SimpleNamespace

from nodes.worker import turns
from ocxlib.errors import Busy
from ocxlib.protocol.program_io import Answer


def test_a_turns_answer_is_sent_again_under_its_key_while_the_server_is_busy(tmp_path):
    log, posts, over = tmp_path / "log", [], threading.Event()
    log.write_text("".join(json.dumps({"type": "result", "result": each}) + "\n" for each in ("one", "two")))

    def call(name, arguments, key=""):
        if name == "post":
            posts.append((arguments["text"], key))
            if len(posts) == 1:
                raise Busy("The server does not answer.")
            if arguments["text"] == "two":
                over.set()

    plan = SimpleNamespace(limits=SimpleNamespace(seconds=600))
    dispatcher = SimpleNamespace(call=call, over=over, assignment=SimpleNamespace(plan=plan))
    shape = Answer.read({"text": "result", "turn": {"type": "result"}})
    assert turns.answer_each(log, shape, dispatcher, lambda: None) == log.stat().st_size
    assert [text for text, _ in posts] == ["one", "one", "two"]
    assert posts[0] == posts[1]
    assert posts[2][1] != posts[1][1]
