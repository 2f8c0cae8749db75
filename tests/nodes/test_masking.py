import io

from hypothesis import given
from hypothesis import strategies as st

from nodes.worker.masking import Mask, MaskedSink
from ocxweb.protocol.output import CONTROL, ESCAPE

SECRETS = ["abab-secret", "line one of it\nline two of it", 'qu"ote']
PIECES = [*SECRETS, "abab-", "ab", "line one of it", "\n", "\r\n", "x", "abab-se\ncret", 'qu\\"ote']
PIECES += ["\x1b[01;31m\x1b[Kabab\x1b[m\x1b[K-secret", "abab\x08-sec\x85ret", "\x1babab-secret"]


@given(st.lists(st.sampled_from(PIECES), max_size=12), st.lists(st.integers(1, 9), min_size=1))
def test_30_however_the_output_is_split_no_secret_gets_through(pieces, sizes):
    data, mask, written = "".join(pieces).encode(), Mask(SECRETS), io.BytesIO()
    sink, rest = MaskedSink(mask, written), io.BytesIO(data)
    while chunk := rest.read(sizes[rest.tell() % len(sizes)]):
        sink.write(chunk)
    sink.close()
    assert written.getvalue() == mask.hide(data)
    shown = CONTROL.sub("", ESCAPE.sub("", written.getvalue().decode()))
    flat = written.getvalue() + shown.replace("\n", "").encode()
    assert [each for each in (b"abab-secret", b"line one", b"line two", b'"ote') if each in flat] == []


def test_output_without_a_secret_is_not_held_up():
    MaskedSink(Mask(SECRETS), written := io.BytesIO()).write(b"Some output\nand then ab")
    assert written.getvalue() == b"Some output\nand then "
