"""Reading a plan's file, in YAML or JSON, so that each fault can be given its line. It blocks."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from sidecar.base.errors import ConfigError
from sidecar.base.text import one_line
from sidecar.brief.plan import MOST_TASKS, Locate, too_many
from sidecar.config.reading import parse_object, read_text

_LARGEST_BYTES = 16 << 20
_DEEPEST = 50
_MOST_VALUES = 200_000
"""An alias counts each time that it is used."""
_EVENTS = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_plan(file: Path) -> tuple[object, Locate]:
    if file.is_file() and file.stat().st_size > _LARGEST_BYTES:
        raise ConfigError(f"{file} is larger than {_LARGEST_BYTES >> 20} MiB; put long texts in files of the project")
    text = read_text(file).replace("\x1a", "")
    if re.match(r'(?:\s|//.*\n)*\{\s*(?://.*\s*)*"', text) or file.suffix.lower() in (".json", ".jsonc"):
        return parse_object(text, file), lambda keys: _in_json(file, text, keys)
    text = re.sub(r"(?m)^[ \xa0]+|(?<=:)\xa0", lambda found: " " * len(found[0]), text)
    reader = _Reader(file)
    try:
        _require_bounds(file, text)
        node = yaml.compose(text, yaml.SafeLoader)
        return node and reader.value(node, ()), reader.locate
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.split("\n")[number : number + 1])
        fix = "put a text with a colon or other signs in double quotes"
        if re.match(r" *\t", line):
            fix = "indent with spaces, not tabs"
        elif line.startswith("```"):
            fix = "remove the ``` lines that were copied with it"
        raise ConfigError(f"{file}, line {number + 1}: {error.problem}; {fix}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{file}: {one_line(str(error), 300)}; remove that character") from None


def _in_json(file: Path, text: str, keys: Sequence[str]) -> str:
    position = 0
    for key in keys:
        spelled = re.escape(json.dumps(key, ensure_ascii=False))
        if found := re.compile(rf"(?<!\\){spelled}\s*:").search(text, position):
            position = found.end()
    return f"{file}, line {len(text[:position].splitlines())}" if position else str(file)


def _require_bounds(file: Path, text: str) -> None:
    """Before anything is built from it."""
    depth = 0
    entries = 0
    for event in yaml.parse(text, _EVENTS):
        if isinstance(event, yaml.NodeEvent):
            entries = entries + 1 if depth == 2 else entries * (depth > 2)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if entries > 2 * MOST_TASKS:
            raise too_many(file)
        if depth > _DEEPEST:
            raise ConfigError(f"{file} is nested too deeply to be a plan")


class _Reader:
    """Words stay words: YAML would make booleans of the key `on` and the check `true`. Only a schema has types."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._loader = yaml.SafeLoader("")
        self._lines: dict[tuple[str, ...], int] = {}
        self._values = 0

    def locate(self, keys: Sequence[str]) -> str:
        for length in range(len(keys), 0, -1):
            if line := self._lines.get(tuple(keys[:length])):
                return f"{self._file}, line {line}"
        return str(self._file)

    def value(self, node: yaml.Node, keys: tuple[str, ...]) -> object:
        self._values += 1
        if self._values > _MOST_VALUES or len(keys) > _DEEPEST:
            raise ConfigError(f"{self.locate(keys[:2])}: its aliases make it too large; write the values out")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(each, (*keys, "")) for each in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys)
        is_in_schema = keys[:1] == ("schema",) or keys[2:3] == ("schema",)
        if node.tag.endswith(":null") or (is_in_schema and node.tag.endswith((":bool", ":int", ":float"))):
            return self._loader.construct_object(node)
        if len(keys) in (1, 3) and re.fullmatch("[“‘].*[”’]", node.value) and not getattr(node, "style", None):
            raise ConfigError(f'{self.locate(keys)}: these quotes are curly; use straight ones (")')
        return node.value

    def _mapping(self, node: yaml.MappingNode, keys: tuple[str, ...]) -> dict[str, object]:
        own = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in own:
                what = (
                    f"{key.value!r} is given twice; keep one"
                    if isinstance(key.value, str)
                    else "a key should be a word"
                )
                raise ConfigError(f"{self._file}, line {key.start_mark.line + 1}: {what}")
            own.add(key.value)
        merged: dict[str, object] = {}
        found = {}
        for key, value in node.value:
            self._lines[(*keys, key.value)] = key.start_mark.line + 1
            found[key.value] = self.value(value, (*keys, key.value))
        shared = found.pop("<<", [])
        for each in reversed(shared if isinstance(shared, list) else [shared]):
            merged |= each if isinstance(each, dict) else {}
        return merged | found
