"""Toolchains: the conda-forge packages that a page asks for, and the exact ones that a node chose."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from .schemas import Network, Schema, StrictSchema, Text, Variable, must

IN_RELEASE = ".ocx-toolchain.json"
"""In a release's archive: the `Solution` of its build."""

_NAME = r"[a-z0-9_][a-z0-9_.+-]*"
# With no colon, slash or bracket, a match spec can name no channel, address or path. Nor may it end as a file does.
_SPEC = re.compile(rf"(?!.*\.(conda|tar\.bz2|whl)\b){_NAME}([ =<>!~][\w =<>!~.,|*+]*[\w*])?", re.ASCII | re.IGNORECASE)
Package = Annotated[
    Text,
    must(_SPEC.fullmatch, "must be a conda-forge package with an optional version, such as python=3.13 or nodejs>=22"),
    AfterValidator(lambda spec: re.sub(r"^[\w.+-]+", lambda name: name[0].lower(), spec)),
]
Packages = Annotated[list[Package], Field(max_length=100)]
_Word = Annotated[str, Field(pattern=r"^\w[\w.+!=-]*$", max_length=250)]


class Install(StrictSchema):
    """How a pattern's own program gets into /opt/program."""

    packages: Packages = []
    run: Annotated[str, must(str.strip, "is empty, and must be a shell script")] = "true"
    network: Network = []
    env: dict[Variable, str] = {}


class Build(Schema):
    """One file of the channel. It has no address, so any mirror can supply it."""

    name: _Word
    version: _Word
    build: _Word
    subdir: _Word
    file: _Word
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    size: int
    depends: list[_Word] = []
    noarch: _Word | None = None
    site_packages: Annotated[str, Field(pattern=r"^\w[\w.-]*(/\w[\w.-]*)*$")] | None = None


class Solution(Schema):
    packages: Annotated[list[Build], Field(min_length=1, max_length=2000)]

    def text(self) -> bytes:
        """A line for each package, so that two can be compared."""
        lines = ",\n".join(each.model_dump_json(exclude_defaults=True) for each in self.packages)
        return f'{{"packages": [\n{lines}\n]}}\n'.encode()
