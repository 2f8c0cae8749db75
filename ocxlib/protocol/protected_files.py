"""What a task's protected globs mean, and which it has when its page names none."""

import fnmatch
import posixpath
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import dropwhile, groupby

from .globs import expanded

_FOLDERS = "test tests Tests *.Tests spec testdata __tests__ __mocks__ __snapshots__"
_TESTS = "test.* tests.* test_*.* test-*.* *_test.* *_spec.* *.test.* *.spec.* *Test.* *Tests.* *.t *.bats *.feature"
_SCRIPTS = "/check /check.* /run*tests* /Makefile /makefile /GNUmakefile /justfile /Rakefile"
_SETTINGS = (
    "conftest.py pytest.* .pytest.* tox.ini noxfile.py setup.cfg pyproject.toml "
    "package.json .npmrc jest.config.* jest.setup.* vitest.* playwright.config.* .mocharc* "
    "Cargo.toml .cargo go.work pom.xml .mvn mvnw build.gradle* gradlew .rspec phpunit.xml*"
)
# A runner loads these if they are merely there, so an attempt could add one that ends it early.
_LOADED = "sitecustomize* usercustomize* *.pth *.pyc *.dist-info *.egg-info /unittest* /pytest /_pytest node_modules"
_LOADED += " /.venv"  # it is first on a job's path
TESTS = f"{_FOLDERS} {_TESTS}".split()
USUAL = [*TESTS, *f"{_SCRIPTS} {_SETTINGS} {_LOADED}".split()]

_INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|ruby|perl|php")
_BEFORE_PROGRAM = re.compile(r"(?s)\w+=.*|(/usr/bin/)?env|exec|time|timeout|\d+[smh]?|if|then|else|do")
_SHELL_OPTIONS = ("pipefail", "errexit", "nounset", "xtrace")
_INLINE = re.compile(r"-[A-Za-z]*[cm]|--eval")
_SUBSTITUTED = re.compile(r"[$<]\([^()]*\)|`[^`]*`")
_QUOTED = re.compile(r"""\"[^"\n]*"|'[^'\n]*'""")
_INNER_SHELL = re.compile(r"""(?s)\b(?:ba|da|z)?sh +-\w*c +(["'])(.*?)\1""")
_DIFFING = re.compile(r"(?<![\w./-])(?:diff|cmp) ")
_SEARCHING = re.compile(r"(?<![\w./-])grep(?! +-\w*v) ([^\n;&|()]*)")
_VERDICTS = "(?<![a-z])ok(?:ay)?(?![a-z])|pass(?!word|wd|phrase|enger|port|age)|fail(?!over)|success(?!or)|succeed"
_VERDICT_SOUGHT = re.compile(rf"(?i)\bgrep\b(?=[^\n;&|]*(?:{_VERDICTS}))")
"""A program that prints a verdict is a check."""
_WRITTEN = re.compile(r"(?:> *|\btee +)(?!/dev/)([\w./-]+)")
_JUDGED_BY_STATUS = re.compile(r"> *([\w./-]+)(?: +2>&1)? *(?:\|\||[;\n]\s*\w+=\$\?)")
"""The program's own status decides, so a search of this file only reports."""
_NAMED_AS_CHECK = re.compile(r"(?i)(?<![a-z])(?:tests?|checks?|verify|validate|lint|ci|grader?|scorer?|judge)(?![a-z])")


@lru_cache(256)
def matcher(globs: tuple[str, ...], anywhere: bool) -> Callable[[str], bool]:
    """Whether a path is covered. The last glob that matches decides, and one that begins with `!` uncovers.

    As in Fossil's own globs, `*` also matches `/`. A folder's name covers what is in it.
    """
    groups = []
    for uncovers, group in groupby(reversed(expanded(globs)), lambda glob: glob.startswith("!")):
        bare = [glob.removeprefix("!").rstrip("/") for glob in group]
        from_top = [each.removeprefix("/") for glob in bare for each in (glob, glob.replace("**/", ""))]
        paths = _any_of({each + below for each in from_top for below in ("", "/*")})
        groups.append((not uncovers, paths, _any_of(glob for glob in bare if anywhere and "/" not in glob)))

    def covers(path: str) -> bool:
        parts = path.split("/")
        return next((sign for sign, paths, names in groups if paths.match(path) or any(map(names.match, parts))), False)

    return covers


def _any_of(globs: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


def scripts_of(command: list[str]) -> list[str]:
    """The files of the checkout that this command runs, as in `./verify` and `CI=1 sh verify.sh`."""
    if not (command := list(dropwhile(_BEFORE_PROGRAM.fullmatch, command))):
        return []
    script = command[0] if "/" in command[0] else ""
    if _INTERPRETER.fullmatch(program := posixpath.basename(command[0])):
        words = [word for word in command[1:] if word not in _SHELL_OPTIONS]
        first = next((word for word in words if not word.startswith("-") or _INLINE.fullmatch(word)), "")
        if program.endswith("sh") and first.startswith("-"):
            return scripts_in("".join(words[words.index(first) + 1 :][:1]))
        script = first
    return [posixpath.normpath(script)] if re.fullmatch(r"[\w.][\w./-]*", script) else []


def scripts_in(step: str) -> list[str]:
    """Those that a shell's text runs. One whose output is compared is under test, unless its name says otherwise."""
    step = _INNER_SHELL.sub(r";\2 ", step)
    text = _QUOTED.sub("''", _SUBSTITUTED.sub("", _VERDICT_SOUGHT.sub("true", step)))
    pipes = re.split(r"[\n;()]|(?<!>)&(?!>)|\|\|", text)
    compared = set(" ".join(_SEARCHING.findall(text)).split()).difference(_JUDGED_BY_STATUS.findall(text))
    for pipe in pipes:
        if _DIFFING.search(pipe) and not _run_by(pipe):  # or its files are that script's input
            compared.update(re.split(r"[\s<|]", _WRITTEN.sub("", pipe)))
    scripts = list(filter(_NAMED_AS_CHECK.search, _run_by(step)))
    for pipe in pipes:
        readers = pipe.partition("|")[2]
        if not (
            _DIFFING.search(readers) or _SEARCHING.search(readers) or compared.intersection(_WRITTEN.findall(pipe))
        ):
            scripts += _run_by(pipe)
    return list(dict.fromkeys(scripts))


def _run_by(text: str) -> list[str]:
    return [script for command in re.split(r"[\n;&|()`]", text) for script in scripts_of(command.split())]


def by_default(scripts: Iterable[str]) -> list[str]:
    """`scripts` are the files that make up the task's check."""
    return [*USUAL, *(f"/{script}" for script in dict.fromkeys(scripts))]
