from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocxlib.fossil import delta, program

SOURCE = b"The quick brown fox jumps over the lazy dog, again and again.\n" * 4
pieces = st.lists(st.binary(max_size=200), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def made_by_fossil(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deltas")

    def make(source, target):
        (folder / "a").write_bytes(source)
        (folder / "b").write_bytes(target)
        program.run("test-delta-create", folder / "a", folder / "b", folder / "delta", home=folder)
        return (folder / "delta").read_bytes()

    return make


@settings(max_examples=100)
@given(pieces=pieces, data=st.data())
def test_applies_what_fossil_creates(made_by_fossil, pieces, data):
    source = SOURCE.join(pieces)
    target = SOURCE.join(data.draw(st.permutations([*pieces, data.draw(st.binary())])))
    assert delta.apply(source, made_by_fossil(source, target)) == target


@pytest.fixture(scope="module")
def real(made_by_fossil):
    return made_by_fossil(SOURCE, SOURCE + b"and more")


@given(data=st.data(), junk=st.binary(max_size=4))
def test_a_damaged_delta_is_refused_or_harmless(real, data, junk):
    at = data.draw(st.integers(0, len(real) - 1))
    with suppress(delta.BadDelta):
        assert delta.apply(SOURCE, real[:at] + junk + real[at + 1 :]) == SOURCE + b"and more"


@pytest.mark.parametrize("bad", [b"", b"3\n", b"3\n3:ab", b"3\n3@~~,0;", b"3\n3:abc0;", b"1\n3:abc", b"~~~~~~\n"])
def test_a_bad_delta_is_refused(bad):
    with pytest.raises(delta.BadDelta):
        delta.apply(SOURCE, bad)
