"""Follows docs/tutorial.md, block by block, against a real `ocx up`.

An `sh` block is typed, a `text` block is looked for in the last output, and a `markdown` block is saved in Fossil.
"""

import re
import subprocess
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support import wait_for
from tests.support.repo import Repo
from tests.support.stack import Stack

TOP = Path(__file__).parents[2]
ID = r"\b[0-9a-f]{10}\b"


class Reader:
    def __init__(self, stack, repo):
        self.stack, self.repo, self.output = stack, repo, stack.output
        self.own = {":8000": f":{stack.port}", ":8080": f":{stack.fossil_port}"}
        """The reader's ports and ids, by those that the page shows."""

    def localized(self, text):
        return re.sub(f"{ID}|:80[08]0", lambda shown: self.own.get(shown[0], shown[0]), text)

    def type(self, commands):
        script = f"source .venv/bin/activate\n{self.localized(commands)}"  # the page's terminal stays open
        env = self.stack.env | {"no_proxy": "*"}
        done = subprocess.run(
            ["bash", "-ec", script], cwd=TOP, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.output = done.stdout
        assert done.returncode == 0, f"{script}\n{self.output}"

    def see(self, shown):
        """The lines must come in this order. `...` stands for any text, and a new id for the reader's own."""
        pattern, new_ids = "", []
        for part in re.split(rf"({ID}|\s*\.\.\.\s*|\s+)", self.localized(shown).strip()):
            if re.fullmatch(ID, part) and part not in self.own.values():
                pattern += "([0-9a-f]{10})"
                new_ids.append(part)
            elif "\n" in part:
                pattern += r"(?:.*\n)+? *"
            else:
                pattern += ".*?" if "..." in part else " +" if part.isspace() else re.escape(part)
        found = re.search(pattern, self.output)
        assert found, f"{shown}\nis not in\n{self.output}"
        self.own |= dict(zip(new_ids, found.groups(), strict=True))

    def post(self, text):
        post = self.repo.post(text, "admin")
        run = post
        if text.startswith("@"):  # OCX writes the request for a mention
            (run,) = wait_for(lambda: [each.hash for each in self.repo.said() if each.fields.get("cause") == post])
        (ended,) = wait_for(lambda: self.repo.reports(run, "ended"))
        assert ended.fields["outcome"] == "succeeded"

    def await_runs(self):
        wait_for(lambda: not self.stack.query("SELECT 1 FROM runs_run WHERE state != 'ended'"), "the runs' end")


def test_the_tutorial_works_as_written(tmp_path):
    first, *blocks = [
        each for each in MarkdownIt().parse((TOP / "docs/tutorial.md").read_text()) if each.type == "fence"
    ]
    assert first.content == "scripts/up\n"  # which is scripts/setup, and then `ocx up`
    with Stack(tmp_path) as stack, Repo(stack.start().data / "projects/starter.fossil", create=False) as repo:
        reader = Reader(stack, repo)
        for block in blocks:
            match block.info.split():
                case ["sh"]:
                    reader.await_runs()
                    reader.type(block.content)
                case ["text"]:
                    reader.see(block.content)
                case ["markdown", "post"]:
                    reader.post(block.content)
                case ["markdown", "wiki", name]:
                    repo.wiki(name, block.content)
                case _:
                    raise AssertionError(f"No step is known for a block marked {block.info}.")
        assert ("agent-speller", "Corrected.") in [(each.sender, each.text) for each in repo.said()]
