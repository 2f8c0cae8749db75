import base64
import html
import io
import json
import re
import subprocess
from functools import partial
from urllib.parse import quote, quote_plus
from xml.etree import ElementTree
from xml.sax import saxutils

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocxlib.protocol.terminal import CONTROL, ESCAPE
from ocxlib.sandbox.masking import Mask, MaskedSink

SECRETS = ["abab-secret", "line one of it\nline two of it", 'qu"ote']
PIECES = [*SECRETS, "abab-", "ab", "line one of it", "\n", "\r\n", "x", "abab-se\ncret", 'qu\\"ote']
PIECES += ["\x1b[01;31m\x1b[Kabab\x1b[m\x1b[K-secret", "abab\x08-sec\x85ret", "\x1babab-secret"]


@given(st.lists(st.sampled_from(PIECES), max_size=12), st.lists(st.integers(1, 9), min_size=1))
def test_however_the_output_is_split_no_secret_gets_through(pieces, sizes):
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


BODY = ["MIIEvQIBADANBgkq+hkiG9w0/BAQEFAASCBKcwggSj", "AgEAAoIBAQC7VJTUt9Us8cKjMzEfYyjiWA4R4", "x7Q="]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *BODY, "-----END PRIVATE KEY-----"])
ACCOUNT = json.dumps({"type": "service_account", "private_key": PEM, "scopes": [], "active": True}, indent=2)
VALUES = st.text(st.characters(codec="utf-8", exclude_categories=["C", "Z"]) | st.just(" "), min_size=8, max_size=90)
VALUES = VALUES.filter(lambda value: len(value.replace(" ", "").replace("\\", "")) >= 8 and value == value.strip())


def streamed(mask, data, size):
    sink = MaskedSink(mask, written := io.BytesIO())
    for start in range(0, len(data), size):
        sink.write(data[start : start + size])
    sink.close()
    return written.getvalue()


@pytest.mark.parametrize("value", [PEM, PEM.replace("\n", "\\n"), ACCOUNT], ids=["lines", "one line", "JSON"])
@pytest.mark.parametrize(
    "script",
    ['echo "$KEY"', "echo $KEY", 'printf %b "$KEY" | cat -n', 'echo "$KEY" | sed "s/^/12:00 [job] /"', "env"],
)
def test_a_key_is_masked_however_a_shell_prints_it(value, script):
    printed = subprocess.check_output(["dash", "-c", script], env={"KEY": value, "PATH": "/usr/bin:/bin"})
    shown = streamed(Mask([value]), printed, 7).decode()
    assert [line for line in BODY if line in shown] == []


@pytest.mark.parametrize("after", ["", "| sed 's/^/  /'", "| sed 's/^/out: /'", "| xargs", "| sed 's/$/\\\\n/'"])
def test_wrapped_base64_is_masked_whatever_is_between_its_lines(after):
    env = {"KEY": PEM, "PATH": "/usr/bin:/bin"}
    printed = subprocess.check_output(["dash", "-c", f'echo "$KEY" | base64 {after}'], env=env)
    assert not re.search(rb"\w{8}", Mask([PEM]).hide(printed))


@pytest.mark.parametrize("value", [PEM, ACCOUNT], ids=["PEM", "JSON"])
def test_the_trivial_lines_of_a_key_are_not_masked(value):
    text = b'{\n  "type": "service_account",\n  "scopes": [],\n  "active": true\n}\n-----BEGIN PRIVATE KEY-----\n'
    assert Mask([value]).hide(text) == text


@settings(deadline=None)
@given(
    VALUES,
    st.binary(max_size=5),
    st.sampled_from([b"", b"\n", b"@host"]),
    st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]),
    st.integers(1, 50),
)
def test_base64_is_masked_at_any_alignment(value, before, after, encode, size):
    mask, data = Mask([value]), encode(before + value.encode() + after)
    left = streamed(mask, data, size).replace(b"[secret]", b"").replace(b"\n", b"").rstrip(b"=")
    assert len(left) <= (len(before) + len(after)) * 4 // 3 + 3
    assert mask.is_in(io.BytesIO(data))


@settings(deadline=None)
@given(VALUES, st.sampled_from([quote, quote_plus]), st.sampled_from(["", "/"]), st.booleans(), st.integers(1, 50))
def test_a_value_in_a_url_is_masked(value, encode, safe, small, size):
    text = re.sub("%..", lambda code: code[0].lower() if small else code[0], encode(value, safe))
    assert streamed(Mask([value]), f"\x00{text}\x00".encode(), size) == b"\x00[secret]\x00"


def test_a_line_that_ends_as_a_secret_begins_is_not_held_up():
    sink = MaskedSink(Mask(["1234-secret"]), written := io.BytesIO())
    sink.write(b"Step 1\n")
    assert written.getvalue() == b"Step 1\n"
    sink.write(b"234-secret\n")
    assert written.getvalue() == b"Step 1\n[secret]\n"


def test_short_lines_are_masked_and_one_alone_holds_back_no_file():
    mask = Mask(["alpha\nbravo"])
    assert mask.hide(b"1: alpha\n2: bravo\nalphabet\n") == b"1: [secret]\n2: [secret]\nalphabet\n"
    assert mask.is_in(io.BytesIO(b"1: alpha\n2: bravo\n"))
    assert not mask.is_in(io.BytesIO(b"stage = alpha\n"))


@pytest.mark.parametrize(
    ("harmless", "secret"),
    [
        ("[default]\nregion = us-east-1", "aws_secret_access_key = made-up-value"),
        ("NODE_ENV=production\nLOG_LEVEL=info\nAUTH_ENABLED=true", "export DB_PASSWORD='hunter2'"),
        ("NODE_ENV=production", "DATABASE_URL=postgres://app:hunter2@db/app"),
        ("namespace: default\nserver: https://cluster.example.org:6443", "client-key-data: LS0tLS1CRUdJTg=="),
        ("registry=https://packages.example.org/\nalways-auth=true", "//packages.example.org/:_authToken=abcdefgh"),
        ("machine example.org", "password hunter2"),
        ("name: production", "id: 9f86d081-884c-7d65-9a2f"),
        ("Comment: the deploy user", BODY[1]),
    ],
)
def test_only_a_line_that_looks_secret_holds_back_a_file(harmless, secret):
    mask = Mask([f"{harmless}\n{secret}"])
    assert not mask.is_in(io.BytesIO(f"# An example\n{harmless}\n# The end\n".encode()))
    assert mask.is_in(io.BytesIO(f"# An example\n{secret}\n".encode()))


@pytest.mark.parametrize("value", ['s3cr3t "tok/en+&<x>', "it's<a&secret", "pässwörd-1", "a&b1"])
@pytest.mark.parametrize(
    "write",
    [
        html.escape,
        partial(html.escape, quote=False),
        lambda text: ElementTree.tostring(ElementTree.Element("a", b=text)).decode()[6:-4],
        lambda text: saxutils.escape(text, {'"': "&quot;", "'": "&apos;"}),
        lambda text: saxutils.escape(text, {'"': "&#34;", "'": "&#39;"}),
    ],
    ids=["HTML", "a text node", "ElementTree", "Java's XML", "Go and Jinja"],
)
def test_a_value_in_xml_or_html_is_masked(value, write):
    written = f"<out>{write(value)}</out>".encode()
    assert streamed(Mask([value]), written, 3) == b"<out>[secret]</out>"
    assert Mask([value]).is_in(io.BytesIO(written))


def test_two_lines_hold_back_a_file_if_none_looks_secret():
    mask = Mask(["correct horse\nbattery staple\nand a third"])
    assert not mask.is_in(io.BytesIO(b"the correct horse\n"))
    assert mask.is_in(io.BytesIO(b"1: correct horse\n2: battery staple\n"))


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize(
    ("value", "escaped"),
    [
        ("p&ss<w0rd>abcdefgh12345", rb"p\u0026ss\u003cw0rd\u003eabcdefgh12345"),
        ("p<ss+1", rb"p\u003Css\u002B1"),
        ("pa$$ w0rd!x", rb"pa\$\$\ w0rd\!x"),
        ("ab/cd+ef/gh12", rb"ab\/cd+ef\/gh12"),
    ],
    ids=["Go's JSON", ".NET's JSON", "printf %q", "PHP's JSON"],
)
def test_an_escaped_value_is_masked(value, escaped, size):
    assert streamed(Mask([value]), b"=%s;" % escaped, size) == b"=[secret];"
    assert Mask([value]).is_in(io.BytesIO(escaped))
