"""`go test`, read from its verbose output. `-json` in GOFLAGS would make `go vet` pass on a finding."""

import os
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from sidecar.base.jsonio import as_text
from sidecar.runners.cases import MOST_CASES
from sidecar.runners.excerpt import Excerpt
from sidecar.runners.report import Case, CaseStatus
from sidecar.runners.runner import LONGEST_SELECTION, CommandContext, EnvPrefix, Runner
from sidecar.toolchains.builds import MAKEFILES
from sidecar.toolchains.project import json_object, relative

_TURN = re.compile(r"=== (RUN|CONT|NAME|PAUSE) +(\S*)$")
_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \(-?[\d.]+s\)$")
_PACKAGE_END = re.compile(r"(ok  |FAIL|\?   )\t(\S+)[\t ](\d+\.\d+s|\(cached\)|\[[a-z ]+\])")
_STATUSES: dict[str, CaseStatus] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_MOST_BUILDS = 1000


@dataclass
class _Package:
    """The output of one package's tests. Only its last line names the package."""

    statuses: dict[str, CaseStatus | None] = field(default_factory=dict)
    outputs: dict[str, Excerpt] = field(default_factory=lambda: defaultdict(Excerpt))
    """By test. What belongs to none is under the empty name."""
    speaker: str = ""
    has_ended: bool = False

    def read_line(self, line: str) -> None:
        turn = None
        if not line.startswith((" ", "\t")):
            turn = _TURN.search(line)
        result = _RESULT.search(line)
        if turn:
            if turn[1] == "RUN" and len(self.statuses) <= MOST_CASES:
                self.statuses.setdefault(turn[2], None)
                self.has_ended = False
            self.speaker = turn[2] if turn[2] in self.statuses else ""
        elif result and result[2] in self.statuses:
            name = result[2]
            if result[1] == "FAIL" or self.statuses[name] == "failed":
                self.statuses[name] = "failed"
                self.speaker = name  # a panic's trace follows
            else:
                self.statuses[name] = _STATUSES[result[1]]
                self.outputs.pop(name, None)
                self.speaker = ""
        elif (line.endswith("PASS") and not line.startswith(" ")) or (line == "FAIL" and self.statuses):
            self.has_ended = True
            self.speaker = ""
        else:
            self.outputs[self.speaker].add(line)


class Go(Runner):
    name = "go"
    commands = ("go test",)
    missing_name = (
        r"_test\.go:\d+:\d+: (?:undefined: |.* undefined \(type |unknown field |too many arguments"
        r"|no required module provides|package \S+ is not in)"
    )

    def __init__(self, context: CommandContext) -> None:
        super().__init__(context)
        self._packages: dict[str, _Package] = defaultdict(_Package)
        """Those that have not ended, by the name that `-json` gives. Plain output shows one at a time."""
        self._builds: dict[str, Excerpt] = defaultdict(Excerpt)
        self._building = ""
        self._is_heard = False
        self._has_packages = False

    def install(self) -> Iterable[EnvPrefix]:
        """With the prefix `test.`, every other command of Go's ignores a flag in GOFLAGS."""
        flags = " ".join(["-test.v", "-test.count=1", *self._selection()])
        env = self.context.env
        stored = self._stored_settings()
        if not self._is_variable_expanded():
            own = re.search(r"(?m)^GOFLAGS=(.*)", stored)
            yield EnvPrefix("GOFLAGS", flags, " ", own[1] if own else "")
        elif not (stored or env.get("GOENV")):
            file = self.context.hooks / "go.env"
            file.write_text(f"GOFLAGS={flags}\n", encoding="utf-8")
            yield EnvPrefix("GOENV", str(file), os.pathsep)

    def _is_variable_expanded(self) -> bool:
        """`go build $(GOFLAGS)` would refuse a flag of `go test`."""
        texts = []
        if "make" in self.context.line:
            texts = [self.source(name) for name in MAKEFILES]
        texts += [word for step in self.context.steps for word in step.argv]
        return any(re.search(r"\$[({]?GOFLAGS\b", text) for text in texts)

    def _stored_settings(self) -> str:
        """What `go env -w` has written, which a variable overrides."""
        env = self.context.env
        home = env.get("HOME", "")
        folder = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
        if sys.platform == "darwin":
            folder = f"{home}/Library/Application Support"
        with suppress(OSError):
            return Path(env.get("GOENV") or f"{folder}/go/env").read_text(encoding="utf-8", errors="replace")
        return ""

    def _selection(self) -> list[str]:
        """A subtest runs with all of its top-level test."""
        names = {each.partition("::")[2].partition("/")[0] for each in self.context.only}
        pattern = "|".join(sorted(names))
        can_select = names and all(map(str.isidentifier, names)) and len(pattern) < LONGEST_SELECTION
        return [f"-test.run=^({pattern})$"] if can_select else []

    def read_line(self, line: str) -> None:
        event = {}
        if line.startswith(('{"Time":', '{"ImportPath":', '{"Action":')):
            event = json_object(line.encode())
        if not event:
            self._read(line, "")
        elif text := as_text(event.get("Output")):
            stream = as_text(event.get("Package"))
            test = as_text(event.get("Test"))
            if test and test in self._packages[stream].statuses:  # the field stands for the lines `=== NAME`
                self._packages[stream].speaker = test
            self._read(text.removesuffix("\n"), stream)

    def _read(self, line: str, stream: str) -> None:
        if end := _PACKAGE_END.match(line):
            self._building = ""
            self._end_package(self._packages.pop(stream, _Package()), *end.groups())
        elif line.startswith("# ") and len(self._builds) < _MOST_BUILDS and not self._packages[stream].statuses:
            self._building = line[2:].partition(" ")[0].strip("[]").removesuffix("_test")
        elif self._building and re.match(r"\t|\S+\.go:\d+|package |\S+ \S+\.go:\d+", line):
            self._builds[self._building].add(line)
        else:
            self._building = ""
            self._packages[stream].read_line(line)

    def _end_package(self, package: _Package, verdict: str, name: str, remark: str) -> None:
        self._has_packages = True
        if remark.endswith("failed]"):
            output = self._build_errors(name) or package.outputs[""].text()
            self._is_heard = True
            self.tally.cases.add(Case(name, "failed", "", output, True, self.lacks_name(output)))
            return
        if verdict.startswith("?"):
            return
        self._is_heard |= package.has_ended or bool(package.statuses)
        self.tally.has_finished &= package.has_ended and None not in package.statuses.values()
        has_failed = verdict == "FAIL"
        for test, status in package.statuses.items():
            if status or has_failed:
                output = ""
                if test in package.outputs:
                    output = package.outputs[test].text()
                self.tally.cases.add(Case(f"{name}::{test}", status or "failed", output=output))
        if has_failed and not {"failed", None}.intersection(package.statuses.values()):
            self.tally.cases.add(Case(name, "failed", "", package.outputs[""].text(), not package.statuses))

    def _build_errors(self, package: str) -> str:
        """Its own, or else those that may be of a package which it imports."""
        if package in self._builds:
            return self._builds[package].text()
        texts = (each.text() for each in self._builds.values())
        return "\n".join(islice((text for text in texts if "_test.go:" not in text), 10))

    def finish(self) -> None:
        """A wrapper may have dropped our flags, so there a package that names no test is no sign of an early end."""
        tally = self.tally
        is_cut_off = any(package.statuses for package in self._packages.values())
        is_direct = re.search(r"\bgo test\b", self.context.line) and not self._is_variable_expanded()
        if not (self._is_heard or is_cut_off or (is_direct and self._has_packages)):
            return
        tally.invocations.add(self.name)
        fails_fast = any("failfast" in word for step in self.context.steps for word in step.argv)
        tally.has_finished &= not is_cut_off and not (fails_fast and tally.has_failures)
        places: dict[str, dict[str, str]] = {}
        for case in list(tally.cases.by_id.values()):
            package, _, test = case.id.partition("::")
            if package not in places:
                places[package] = self._files_of(package)
            file = places[package].get(test.partition("/")[0], places[package][""])
            tally.cases.by_id[case.id] = replace(case, file=file)

    def _files_of(self, package: str) -> dict[str, str]:
        """The file of each top-level test, and under the empty name the package's folder."""
        project = self.context.project
        top = (project.nearest(self.context.folder, ["go.mod"]) or (self.context.folder, ""))[0]
        module = re.search(r'(?m)^module\s+"?([^\s"]+)', project.text(top, "go.mod"))
        parts = package.split("/")
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        if module and f"{package}/".startswith(f"{module[1]}/"):
            tails.insert(0, package.removeprefix(module[1]).lstrip("/"))
        if ".." not in parts and all(parts):
            for tail in tails:
                folder = posixpath.join(top, tail).rstrip("/")
                if names := [name for name in project.names_in(folder) if name.endswith(".go")]:
                    files = {"": relative(folder, self.context.folder)}
                    for name in (name for name in names if name.endswith("_test.go")):
                        file = relative(posixpath.join(folder, name), self.context.folder)
                        files |= dict.fromkeys(re.findall(r"(?m)^func (\w+)\(", project.text(folder, name)), file)
                    return files
        return {"": package}
