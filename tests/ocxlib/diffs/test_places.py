import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocxlib.diffs import places


@pytest.mark.parametrize(
    ("new", "line"),
    [
        (b"a\nb\nc\n", 2),
        (b"new\nnew\na\nb\nc\n", 4),
        (b"b\nc\n", 1),
        (b"a\r\nb\r\nc\r\n", 2),
        (b"a\nb", 2),
        (b"a\nB\nc\n", None),
        (b"a\n b\nc\n", None),
        (b"a\nc\n", None),
        (b"a\rb\rc\r", None),
        (b"", None),
    ],
)
def test_a_line_is_followed_or_is_outdated(new, line):
    assert places.follow_line(b"a\nb\nc\n", new, 2) == line


@pytest.mark.parametrize("line", [-1, 0, 2])
def test_a_line_that_was_never_there_is_nowhere(line):
    assert places.follow_line(b"a\n", b"a\nb\n", line) is None


def test_a_repeated_line_stays_in_its_own_function():
    one, two = b"def one():\n    return\n", b"def two():\n    return\n"
    assert places.follow_line(one + two, b"def zero():\n    return\n" + one + two, 4) == 6
    assert places.follow_line(one + two, one + two.replace(b"return", b"pass"), 4) is None


@given(*[st.lists(st.sampled_from([b"a\n", b"b\n", b"c\n", b"\n"]))] * 2)
def test_lines_keep_their_text_and_their_order(old, new):
    kept = places.kept_lines(b"".join(old), b"".join(new))
    assert all(old[was - 1] == new[now - 1] for was, now in kept.items())
    assert [kept[was] for was in sorted(kept)] == sorted(set(kept.values()))


def test_places_follow_renames_across_several_check_ins(repo):
    first = repo.commit({"a": "1\n2\n3\n", "same": "1\n", "gone": "1\n"})
    repo.commit({"b": "0\n1\n2\n3\n", "same": "1\n"}, renames={"b": "a"})
    last = repo.commit({"c": "0\n1\n2\nthree\n", "a": "1\n2\n3\n", "same": "1\n"}, renames={"c": "b"})
    expected = {("a", 2): ("c", 3), ("a", 3): None, ("same", 1): ("same", 1), ("gone", 1): None, ("never", 1): None}
    assert places.follow(repo.repository, first, last, expected) == expected
    assert places.follow(repo.repository, last, last, [("c", 4)]) == {("c", 4): ("c", 4)}
