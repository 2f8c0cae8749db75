"""How the small agent adds lines. tests/end_to_end/test_local_agent.py runs it whole."""

import pytest

from nodes.guest.agent import extended


@pytest.mark.parametrize(
    ("text", "at_top", "at_end"),
    [
        ("", "x\ny\n", "x\ny\n"),
        ("a", "x\ny\na", "a\nx\ny\n"),
        ("\ufeffa\r\n", "\ufeffx\r\ny\r\na\r\n", "\ufeffa\r\nx\r\ny\r\n"),
        ("#!/bin/sh\na\n", "#!/bin/sh\nx\ny\na\n", "#!/bin/sh\na\nx\ny\n"),
    ],
)
def test_added_lines_keep_to_the_files_form(text, at_top, at_end):
    assert extended(text, "x\ny", at_end=False) == at_top
    assert extended(text, "x\ny\n", at_end=True) == at_end
