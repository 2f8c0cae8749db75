"""Settings as people type them into a form."""

import pytest
from django.forms import ValidationError

from core.web.setting_fields import field_for
from ocxlib.protocol import pages


def field(name, schema=pages.Pattern):
    return field_for(name, schema.model_fields[name])


@pytest.mark.parametrize(
    "typed", ["echo a\r\nfalse", "echo a; false", "true&&false", "make 2>&1", "echo $(date)", "make # all"]
)
def test_what_only_a_shell_would_read_is_refused_as_a_command(typed):
    with pytest.raises(ValidationError, match="No shell reads this"):
        field("command").clean(typed)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("make \\\r\n  all", ["make", "all"]),
        ("sh -c 'a\\\nb; c\nd'", ["sh", "-c", "a\\\nb; c\nd"]),
        ("find -exec rm {} \\; 'a>=1' b#c", ["find", "-exec", "rm", "{}", ";", "a>=1", "b#c"]),
    ],
)
def test_a_command_is_split_as_a_shell_would(typed, words):
    assert field("command").clean(typed) == words


@pytest.mark.parametrize(("typed", "cause"), [("A=1\nA=2", "repeats A"), ('B="x y" # note', "ends in a comment")])
def test_doubtful_variables_are_refused(typed, cause):
    with pytest.raises(ValidationError, match=cause):
        field("env").clean(typed)


@pytest.mark.parametrize(
    ("name", "schema", "value"),
    [
        ("apis", pages.Pattern, {"API": {"url": "https://api.example.org", "prices": {"input": 2, "output": 8}}}),
        ("env", pages.Pattern, {"A": '"x" # y', "B": "a#b", "C": 'size 5" # wide'}),
        ("preview_network", pages.App, []),
        ("patterns", pages.Node, []),
    ],
)
def test_what_a_field_shows_reads_back_the_same(name, schema, value):
    assert field(name, schema).clean(field(name, schema).show(value)) == value


def test_a_list_may_be_typed_as_the_page_has_it():
    assert [field("keep").clean(each) for each in ('["a.txt", "b c"]', "[12]")] == [["a.txt", "b c"], ["[12]"]]
    assert field("keep").clean("[], out") == ["out"]
