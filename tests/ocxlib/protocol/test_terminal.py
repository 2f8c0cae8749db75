import io

import pytest

from ocxlib.protocol import terminal
from runs import log_html as in_html


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[32m+\x1b[m\x1b[32madded\x1b[m\x1b[41m\r\x1b[m\n", "+added\n"),
        ("10%\r100%\n", "100%\n"),
        ("working\r\x1b[Kdone\n", "done\n"),
        ("working\rdone\n", "doneing\n"),
        ("working\x1b[2K\x1b[1Gdone", "done"),
        ("b\bbo\bold |\b/\b-", "bold -"),
        ("one\r\r\ntwo\r", "one\ntwo"),
        ("a\x1b[3Cb\x07\x1b]0;title\x07\x1b[?25l", "a   b"),
        ("first\n\x1b[1Asecond\n", "first\nsecond\n"),
    ],
)
def test_output_reads_as_in_a_terminal(printed, shown):
    assert terminal.plain(printed) == shown


def test_a_coloured_diff_of_crlf_files_keeps_its_added_lines_on_the_page():
    log = io.BytesIO(b"\x1b[32m+added\x1b[m\x1b[41m\r\x1b[m\n")
    assert in_html.read(log, 0, in_html.Style()).lines == '<span class="c2">+added</span>\n'
