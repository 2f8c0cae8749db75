"""The line of JSON that a program gets on its standard input."""

import json

from ocxweb.accounts import people
from ocxweb.protocol import finder

from .models import Run

_POSTS = 200
_CHARACTERS = 1 << 20


def line(run: Run, checkin: str | None) -> str:
    # The program's output goes to the asker, so it is told only what the asker may read.
    whole_thread = people.actor(run.project, run.asker).can(run.place.right)
    entries = run.place.entries(run.project, _POSTS) if whole_thread else []
    thread: list[dict[str, str]] = []
    room = _CHARACTERS
    for entry in reversed(entries):
        room -= len(entry.text)
        if room < 0:
            break
        thread.append({"id": entry.id, "from": entry.editor or entry.sender, "text": finder.normalized(entry.text)})
    run_line = {"kind": "run", "id": run.hash, "prompt": run.prompt, "from": run.asker, "checkin": checkin}
    return json.dumps(run_line | {"thread": thread[::-1]}) + "\n"
