"""The recipes that `make` runs for a goal, where a Makefile is plain enough to tell."""

import re
from dataclasses import dataclass, field

from sidecar.runners.shell.syntax import Unreadable

_VARIABLE = re.compile(r"(?:export\s+)?(\w+)\s*([:?+!]*)=\s*(.*)")
_RULE = re.compile(r"([^:=#\t][^:=#]*)(::?)([^=;#]*)(?:;(.*)|#.*)?")
_MOST_LINES = 200
_LONGEST_LINE = 20_000


@dataclass
class _Rule:
    prerequisites: list[str] = field(default_factory=list)
    recipe: list[str] = field(default_factory=list)
    is_doubtful: bool = False


class Makefile:
    def __init__(self, text: str) -> None:
        """Raises Unreadable."""
        self._names_default = ".DEFAULT_GOAL" in text
        self._variables = {"MAKE": "make"}
        self._rules: dict[str, _Rule] = {}
        current: list[_Rule] = []
        conditions = 0
        for line in text.replace("\\\n", " ").splitlines():
            if line.startswith("\t"):
                for rule in current:
                    rule.recipe.append(line)
                    rule.is_doubtful |= conditions > 0
            elif re.match(r"\s*(ifn?eq|ifn?def|define)\b", line):
                conditions += 1
            elif re.match(r"\s*(endif|endef)\b", line):
                conditions -= 1
            elif found := _VARIABLE.match(line):
                self._assign(*found.groups(), is_doubtful=conditions > 0)
            elif found := _RULE.fullmatch(line):
                current = [self._rules.setdefault(name, _Rule()) for name in self._expanded(found[1]).split()]
                for rule in current:
                    rule.is_doubtful |= conditions > 0 or found[2] == "::" or bool(rule.recipe)
                    rule.prerequisites += self._expanded(found[3]).replace("|", " ").split()
                    rule.recipe += filter(None, [found[4]])

    def _assign(self, name: str, kind: str, value: str, *, is_doubtful: bool) -> None:
        value = value.partition("#")[0].strip()
        if is_doubtful or kind == "!":
            self._variables[name] = "${unknown}"
        elif kind == "+":
            self._variables[name] = f"{self._variables.get(name, '')} {value}"
        elif kind != "?" or name not in self._variables:
            self._variables[name] = value

    def _expanded(self, text: str) -> str:
        """Variables that the file does not set stay as they are."""
        for _ in range(5):
            text = re.sub(r"(?<!\$)\$[({](\w+)[)}]", lambda found: self._variables.get(found[1], found[0]), text)
            if len(text) > _LONGEST_LINE:
                raise Unreadable
        return text

    def lines_for(self, goals: list[str]) -> list[str]:
        """The shell's lines in the order in which they run. Raises Unreadable."""
        if not goals and not self._names_default:
            goals = [name for name in self._rules if not name.startswith(".") and "%" not in name][:1]
        if not goals or any(goal not in self._rules for goal in goals):
            raise Unreadable
        lines: list[str] = []
        seen: set[str] = set()
        for goal in goals:
            self._collect(goal, seen, lines)
        return lines

    def _collect(self, target: str, seen: set[str], lines: list[str]) -> None:
        if target in seen:
            return
        seen.add(target)
        rule = self._rules.get(target)
        if rule is None:  # a file, or a target of an included Makefile
            lines.append("true" if re.search(r"[./]", target) else "${unknown}")
            return
        if rule.is_doubtful or len(lines) + len(seen) > _MOST_LINES:
            raise Unreadable
        for name in rule.prerequisites:
            self._collect(name, seen, lines)
        for line in rule.recipe:
            command = self._expanded(line).lstrip("\t @+").replace("$$", "$")
            lines.append(f"{command[1:]} || true" if command.startswith("-") else command)
