"""Read YAML within bounds, with each value as it was typed, and remember on which line it stood."""

from typing import Any

import yaml

from .constants import JSON_DEPTH
from .strict_json import storable

LARGEST = 128 << 10
_MOST_VALUES = 50_000
_MOST_CHARACTERS = 2 << 20
_CORE = "tag:yaml.org,2002:"


class BadYaml(ValueError):
    def __init__(self, cause: str, line: int = 1) -> None:
        self.cause, self.line = cause, line


class Number(str):
    """Text that stood without quotes, and that YAML would read as a number."""


class Document:
    """Its `value` holds only dicts, lists, text and None, so `no` and `1.10` stay what they were."""

    def __init__(self, content: bytes) -> None:
        if len(content) > LARGEST:
            raise BadYaml(f"it is larger than {LARGEST >> 10} KiB. Move long steps into scripts")
        self._lines: dict[str, int] = {}
        self._values = self._characters = 0
        try:
            top = yaml.compose(content, yaml.SafeLoader)
            _refuse_lone_exclamation_marks(content)
        except yaml.MarkedYAMLError as error:
            raise _explained(error) from error
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise BadYaml("it holds a byte that is not text. Save it as UTF-8", line) from error
        except RecursionError as error:
            raise BadYaml(f"it is nested more than {JSON_DEPTH} levels deep") from error
        self.value = self._read(top, (), 0) if top else None

    def line_of(self, path: str) -> int:
        """Of the value at a path such as `jobs.test.steps.0`, or else of the nearest one that holds it."""
        while path and path not in self._lines:
            path = path.rpartition(".")[0]
        return self._lines.get(path, 1)

    def _read(self, node: yaml.Node, path: tuple[str, ...], depth: int) -> Any:
        line = node.start_mark.line + 1
        self._values += 1
        self._characters += len(node.value)
        if self._values > _MOST_VALUES or self._characters > _MOST_CHARACTERS or depth > JSON_DEPTH:
            where = self.line_of(".".join(path[:1]))
            raise BadYaml("its aliases expand too far, or it is nested too deep. Write it out more plainly", where)
        if not node.tag.startswith(_CORE) or "/" in node.tag:
            raise BadYaml(f'"{node.tag[:40]}" is read as a YAML tag. Put a value that begins with ! in quotes', line)
        if isinstance(node, yaml.SequenceNode):
            for number, each in enumerate(node.value):
                self._lines[".".join((*path, str(number)))] = each.start_mark.line + 1
            return [self._read(each, (*path, str(number)), depth + 1) for number, each in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth)
        if storable(node.value) != node.value:
            raise BadYaml("it holds a NUL or half of a character. Remove that", line)
        kind = node.tag.removeprefix(_CORE)
        return None if kind == "null" else Number(node.value) if kind in ("int", "float") else node.value

    def _mapping(self, node: yaml.MappingNode, path: tuple[str, ...], depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if key.tag == f"{_CORE}merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise BadYaml('"<<" must be followed by an alias of a mapping', line)
                    merged = self._read(source, path, depth + 1) | merged
                continue
            if not isinstance(key, yaml.ScalarNode):
                raise BadYaml("a value begins with a bracket, or a key is not text. Put it in quotes", line)
            if (name := storable(key.value)) in own:
                raise BadYaml(f'the key "{name[:80]}" is repeated', line)
            self._lines[".".join((*path, name))] = line
            own[name] = self._read(value, (*path, name), depth + 1)
        return merged | own


def _refuse_lone_exclamation_marks(content: bytes) -> None:
    """YAML drops one without a trace, which turns `! grep secret` into its opposite."""
    for token in yaml.scan(content, yaml.SafeLoader) if b"!" in content else ():
        if isinstance(token, yaml.TagToken) and token.value == (None, "!"):
            raise BadYaml("YAML would drop the ! that begins a value. Put it in quotes", token.start_mark.line + 1)


def _explained(error: yaml.MarkedYAMLError) -> BadYaml:
    mark = error.problem_mark or error.context_mark
    if mark and mark.buffer and mark.buffer[mark.pointer] == "\t":
        return BadYaml("it has a tab, where YAML needs spaces", mark.line + 1)
    if error.problem == "but found another document":
        return BadYaml('a second document begins here. Remove the "---"', mark.line + 1 if mark else 1)
    said = " ".join(filter(None, (error.context, error.problem)))[:200]
    advice = 'Check the indentation, and put quotes around a value with ": ", "{" or "*" in it'
    return BadYaml(f"it is not valid YAML ({storable(said)}). {advice}", mark.line + 1 if mark else 1)
