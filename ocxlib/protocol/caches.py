"""What a run keeps on its node for later runs."""

from typing import Annotated

from pydantic import AfterValidator, Field

from .schemas import NameGlob, Schema, StrictSchema, Text, must

HOME = "~/"
MAIN, BRANCH, NO_CHECKOUT = "the main branch ", "the branch ", "runs with no checkout"
"""A scope is one of these, the first two with a branch's name. So no name can make one pass for another."""


def _is_inside(path: str) -> bool:
    return path.isprintable() and not path.startswith(("~", "$")) and not {"", ".", ".."} & set(path.split("/"))


def _are_apart(paths: list[str]) -> bool:
    return not any(f"{one}/".startswith(f"{other}/") for one in paths for other in paths if one != other)


_Path = Annotated[
    Text,
    AfterValidator(lambda path: path.removeprefix("./").rstrip("/")),
    must(
        lambda path: _is_inside(path.removeprefix(HOME)),
        'must be a path inside the checkout, such as .venv, or begin with "~/", and have no ".." in it',
    ),
    must(lambda path: not set("*?") & set(path), "must name one folder or file, with no glob"),
]
_Key = Annotated[
    NameGlob,
    AfterValidator(lambda glob: glob.removeprefix("./")),
    must(_is_inside, 'must be a file or a glob of the checkout, such as requirements.txt, with no ".." in it'),
]


class Cache(StrictSchema):
    paths: Annotated[
        list[_Path],
        Field(min_length=1, max_length=20),
        AfterValidator(lambda paths: list(dict.fromkeys(paths))),
        must(_are_apart, "has a path that lies inside another. Keep the outer one"),
    ]
    """Folders or files, inside the checkout or beginning with `~/`."""
    key: Annotated[list[_Key], Field(max_length=20)] = []
    """Files or globs of the checkout. When their contents change, the cache begins empty."""


class Access(Schema):
    scopes: list[str] = []
    """The run reads the first that has its key."""
    writes: bool = False
    """Whether it may write to the first."""
