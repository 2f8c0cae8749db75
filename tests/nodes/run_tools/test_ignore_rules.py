"""A run's files heed .gitignore as git does."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nodes.run_tools.file_tree import Tree

FOLDERS = ["", "a/", "a/b/", "a/b/a/", "b/", "x.o/"]
PATHS = [folder + name for folder in FOLDERS for name in (".env", "m.c", "m.o", "f1", "é", "#x", "s ", "!y")]
RULES = [
    "*",
    "*/",
    "**",
    "**/",
    "a",
    "a/",
    "/a",
    "a/*",
    "a/**",
    "a/**/",
    "a/b",
    "**/b",
    "a/**/m.c",
    "b/",
    "*.o",
    "*.o/",
]
RULES += ["/m.c", "m.[co]", "m.[!c]", ".env", ".env  ", ".env\r", "f?", "f[[:digit:]]", "??", "é", "#x", "\\#x", "s\\ "]
RULES += ["\\!y", "*/m.c", "/*", "/", "m.[", "f1\\", " f1", "", "a/*/", "**/a/**", "m.[z-a]"]
LINES = st.lists(st.tuples(st.sampled_from(["", "", "!"]), st.sampled_from(RULES)).map("".join), max_size=5)


def write(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(text.encode())


@settings(deadline=None, max_examples=60)
@given(st.dictionaries(st.sampled_from(FOLDERS[:3]), LINES, min_size=1))
@example({"": ["*", "!*/", "!*.c"]})
@example({"": ["a/", "!a/m.c", "*.o"], "a/": ["!m.c"], "b/": ["!m.o"]})
@example({"": ["\ufeff.env"]})
def test_the_files_are_those_that_git_would_add(rules):
    with tempfile.TemporaryDirectory() as folder:
        write(top := Path(folder), dict.fromkeys(PATHS, ""))
        write(top, {f"{where}.gitignore": "\n".join(lines) for where, lines in rules.items()})
        script = "git init -q --template= . && git ls-files -z --others --exclude-per-directory=.gitignore"
        listed = subprocess.check_output(["sh", "-c", script], cwd=top).decode().split("\0")[:-1]
        assert sorted(Tree(top).files()) == sorted(listed)


@pytest.mark.parametrize("name", ["m.o", "build/m.c"])
def test_a_tracked_file_stays_tracked(tmp_path, name):
    write(tmp_path, {".gitignore": "*.o\nbuild/\n.gitignore", name: "", "build/new": "", "new.o": ""})
    assert list(Tree(tmp_path, tracked={name}).files()) == [name]
