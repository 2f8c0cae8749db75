"""Fossil takes any file that is shaped like a post, a page or a check-in for one. A first line prevents that."""

import re

from ocxlib.protocol import output

# Wider than Fossil's parser. A file that has the line already gets another, so that unwrapping is exact.
_BEGINS = re.compile(rb"(?:%s)*(?:[A-Z] |-----BEGIN )" % re.escape(output.wrap(b"")))
_CHECKSUM = re.compile(rb"\nZ [0-9a-fA-F]{32}")


def _is_shaped(content: bytes) -> bool:
    return bool(_BEGINS.match(content) and _CHECKSUM.search(content))


def wrap(content: bytes) -> bytes:
    return output.wrap(content) if _is_shaped(content) else content


def unwrap(content: bytes) -> bytes:
    return output.unwrap(content) if _is_shaped(content) else content
