"""Two files that differ never give a diff that shows no difference."""

import html
import json
import re
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from core.web import diffs
from ocxlib.diffs import colours, hunks, lexer
from ocxlib.diffs.files import FileDiff
from ocxlib.fossil.artifacts import File
from tests.support import wait_for

PIECES = ["a", "b", " ", "\t", "\n", "\r", "\f", "\v", "\0", "\x1b[0m", "\x85", "\xa0", "\u200b", "\u2028", "\u202e"]
PIECES += ["\u3164", "\ufeff", "\ufffd", "\xe9", "e\u0301", "\u0430", "<U+000C>", "<b>", "&amp;", "x" * 500]
CONTENT = st.lists(st.sampled_from([*(each.encode() for each in PIECES), b"\xff", b"\xc3"]) | st.binary(max_size=3))
CONTENT = CONTENT.map(b"".join)


@st.composite
def near_pairs(draw):
    """One small edit apart, which is where a difference is easiest to lose."""
    start, end = draw(CONTENT), draw(CONTENT)
    old, new = (start + draw(CONTENT) + end for _ in range(2))
    assume(old != new)
    return old, new


def rows(old, new, kind):
    return re.findall(rf'<div class="{kind}">.*?<code>.(.*?)</code></div>', diffs.as_rows(hunks.between(old, new)))


def as_seen(row):
    """What the eye gets, without the colours: boxes and marked blanks count, and other trailing blanks do not."""
    row = re.sub(r'<span class="code">(.*?)</span>', "\x01\\1\x02", row)
    row = re.sub(r'<span class="(space|tab)">.</span>', "\x01\\1\x02", row)
    return unicodedata.normalize("NFC", html.unescape(re.sub(r"</?mark>", "", row)).rstrip(" \t"))


def unified(old, new):
    diff = FileDiff(File("f", "1"), File("f", "2"))
    diff.compare(old, new)
    return diff.unified(with_binary=True)


@given(near_pairs())
def test_files_that_differ_look_different_on_the_page(pair):
    removed, added = ([as_seen(row) for row in rows(*pair, kind)] for kind in ("minus", "plus"))
    is_moved_line = sorted(hunks.split_lines(pair[0])) == sorted(hunks.split_lines(pair[1]))
    assert removed or added
    assert removed != added or is_moved_line
    assert all(character.isprintable() or character in "\t\x01\x02" for character in "".join(removed + added))


@given(near_pairs())
def test_the_hunks_turn_the_old_file_into_the_new_one(pair):
    old, result, at = hunks.split_lines(pair[0]), [], 0
    for line in (line for hunk in hunks.between(*pair) for line in hunk.lines):
        skipped = line.old - 1 - at if line.old else line.new - 1 - len(result)
        result, at = result + old[at : at + skipped], at + skipped
        if line.old:
            assert old[at] == line.content
            at += 1
        if line.new:
            result.append(line.content)
            assert len(result) == line.new
    assert b"".join(result + old[at:]) == pair[1]


@given(near_pairs())
def test_files_that_differ_read_differently_as_text(pair):
    assert unified(*pair) != unified(pair[0], pair[0])
    assert unified(*pair) != unified(*pair[::-1])
    assert not re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202e]", unified(*pair))


@given(CONTENT)
def test_equal_files_have_no_hunks(content):
    assert hunks.between(content, content) == []


def test_a_change_far_along_a_line_is_marked():
    start = "word " * 96
    assert rows(f"{start}old end\n".encode(), f"{start}new end\n".encode(), "plus") == [f"{start}<mark>new</mark> end"]


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        (b"a\nb\n", b"a\fb\n", "U+000C"),
        (b"a\n", b"a\r\n", ">CR<"),
        (b"a\n", b"a", "no line break"),
        (b"a\n", b"a \n", 'class="space"'),
        (b"a\n", b"\xef\xbb\xbfa\n", "U+FEFF"),
        (b"caf\xe9\n", b"caf\xe8\n", "0xE8"),
        (b"admin\n", "\u0430dmin\n".encode(), "U+0430"),
        ("caf\xe9\n".encode(), "cafe\u0301\n".encode(), "U+0301"),
    ],
)
def test_an_invisible_change_is_spelled_out(old, new, shown):
    assert shown in "".join(rows(old, new, "plus"))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_text_applies_as_a_patch(tmp_path, end):
    old = "".join(f"line {number}\u00e9{end}" for number in range(40)).encode()
    new = b"first\n" + old.replace(b"line 20", b"twenty").removesuffix(end.encode())
    (tmp_path / "f").write_bytes(old)
    subprocess.run(["git", "apply", "-p0"], input=unified(old, new).encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "f").read_bytes() == new


def test_a_binary_file_is_compared_as_a_hex_dump():
    old = bytes(range(256)) * 4
    assert unified(old, old + b"\xfe").endswith(" fe ff\n+fe\n")


def coloured(old, new, path="a.py"):
    both = [colours.of(path, content, range(1, content.count(b"\n") + 2)) for content in (old, new)]
    return diffs.as_rows(hunks.between(old, new), both)


@given(near_pairs(), st.sampled_from([b"", b"# ", b'x = """', b"if '"]))
def test_colours_change_nothing_else(pair, start):
    old, new = (start + each for each in pair)
    assert re.sub(r'<i class="\w+">|</i>', "", coloured(old, new)) == diffs.as_rows(hunks.between(old, new))


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"\n\n", b"# caf\xe9\r \xf0\x9f\x98\x80\n"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_a_hunk_within_a_string_is_coloured_as_one(start, end):
    old = start + (b'text = """\n' + b"words\n" * 9 + b'if old\n"""\nf("\xe2\x80\x8b", 12)\n').replace(b"\n", end)
    shown = coloured(old, old.replace(b"old", b"new"))
    assert '+<i class="string">if</i> <mark><i class="string">new</i></mark>' in shown
    assert 'U+200B</span><i class="string">&quot;</i>, <i class="value">12</i>)' in shown
    assert "keyword" not in shown


def test_a_file_of_no_known_kind_is_plain():
    assert "<i " not in coloured(b"", b"if 1: pass\n", "notes.unheard-of")


def test_a_lexer_that_would_take_years_is_given_up():
    """Pygments mends its slow patterns as they are found, so this one is the test's own."""
    program = f"""
import pygments.lexer, pygments.lexers, pygments.token, runpy
class Slow(pygments.lexer.RegexLexer):
    tokens = {{"root": [("if\\n", pygments.token.Keyword), ("(a+)+b", pygments.token.Text)]}}
pygments.lexers.find_lexer_class_for_filename = lambda name: Slow
runpy.run_module({lexer.__name__!r}, run_name="__main__")
"""
    requests = [["a.slow", f"if\n{'a' * 60}\nif\n", [1, 3]], ["b.slow", "if\n", [1]]]
    asked = "".join(f"{json.dumps(each)}\n" for each in requests)
    answers = subprocess.check_output([sys.executable, "-c", program], input=asked, text=True).splitlines()
    assert list(map(json.loads, answers)) == [[[1, [[0, 2, "keyword"]]], [3, []]], [[1, [[0, 2, "keyword"]]]]]


def test_the_lexer_ends_when_idle_and_comes_back(monkeypatch):
    monkeypatch.setattr(colours, "_lexer", lexer := colours._Lexer())
    monkeypatch.setattr(colours, "_IDLE_SECONDS", 0.01)
    for _ in range(2):
        assert colours.of("a.py", b"pass\n", [1])[1]
        wait_for(lambda: lexer._process is None)


def test_the_server_itself_never_loads_a_lexer():
    script = "import sys; from ocxlib.diffs import colours; assert colours.of('a.c', b'int a;', [1])[1]"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'pygments' not in sys.modules"], check=True)


def test_the_tree_has_every_file_under_its_folders(repo, server):
    paths = ["a/b/c/one", "a/b/c/two", "a/b/<i>&", "top", "/".join("d" * 60)]
    tip = repo.commit(dict.fromkeys(paths, "text\n"))
    shown = diffs.between(server.project, repo.repository, None, tip)
    marks = {"<details open>": "[", "</details>": "]", "</summary>": " ", "</a>": " "}
    outline = re.sub("<.*?>", lambda tag: marks.get(tag[0], ""), shown.tree)
    assert outline == f"[a/b &lt;i&gt;&amp; [c one two ]][{'/'.join('d' * 59)} d ]top "
    assert re.findall('href="#(.*?)"', shown.tree) == [each.anchor for each in shown.files]


def test_a_whole_file_is_shown_on_request_in_parts(repo, server):
    text = "".join(f"line {number}\n" for number in range(3000))
    old, new = repo.commit({"a": text}), repo.commit({"a": text.replace("line 9\n", "nine\n")})
    browser, poll = server.browser("dev"), {"HX-Request": "true"}

    def follow(page, words):
        address = re.search(rf'hx-get="([^"]+)"[^>]*>\s*{words}', page)[1]
        return browser.get(html.unescape(address), headers=poll).text

    short = browser.get("/projects/demo/diff/", {"old": old, "new": new}, headers=poll).text
    assert "line 20<" not in short
    first = follow(short, "Whole file")
    assert re.findall(r"<code> line (\d+)<", first + follow(first, "Show more lines")) == [
        str(number) for number in range(3000) if number != 9
    ]
    assert follow(first, "Only the changes").split() == short.split()
