"""`cargo test`, read from its usual output. The stable toolchain refuses every other format."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import filter as matching
from functools import cached_property

from sidecar.runners.cases import MOST_CASES
from sidecar.runners.excerpt import Excerpt
from sidecar.runners.report import Case, CaseStatus
from sidecar.runners.runner import LONGEST_SELECTION, CommandContext, Runner
from sidecar.toolchains.project import relative, toml_table, value_at

_TARGET = re.compile(r" +(?:Running (?:unittests )?(.+\.rs) \(.*[/\\]([^/\\]+)-[0-9a-f]{16}[^/]*\)|Doc-tests (\S+))$")
_TEST = re.compile(r"test (\S.{0,500}?)(?: - should panic| - compile fail| - compile)? \.\.\. (.*)")
_SUMMARY = re.compile(r"test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored; (\d{1,9}) measured")
_DOCTEST = re.compile(r"(.+?) - (.*?) ?\(line (\d+)\)")
_NOT_COMPILED = re.compile(r"error: could not compile `([^`]+)`(?: \((.*?)\))?")


@dataclass
class _Target:
    """One program of tests."""

    name: str
    path: str
    """From its crate's folder. The tests in documents have none."""
    planned: int | None = None
    """It stays None for a program with no harness."""
    statuses: dict[str, CaseStatus | None] = field(default_factory=dict)
    outputs: dict[str, Excerpt] = field(default_factory=lambda: defaultdict(Excerpt))
    speaker: str = ""
    is_listing_failures: bool = False
    has_ended: bool = False
    has_failed: bool = False

    def read_line(self, line: str) -> None:
        """Where output is not captured, a test's status can be far from its name. The list of failures settles it."""
        if plan := re.fullmatch(r"running (\d{1,9}) tests?", line):
            if self.planned is None or self.has_ended:  # rustdoc may run two batches
                self.planned = int(plan[1])
                self.has_ended = False
        elif summary := _SUMMARY.match(line):
            self.has_ended |= sum(map(int, summary.groups())) == self.planned
            self.is_listing_failures &= not self.has_ended
        elif line == "failures:":
            self.is_listing_failures = True
            self.speaker = ""
        elif (heading := re.fullmatch(r"---- (.+) stdout ----", line)) and heading[1] in self.statuses:
            self.speaker = heading[1]
        elif self.is_listing_failures and not self.speaker and line.strip() in self.statuses:
            self.statuses[line.strip()] = "failed"
        elif (test := _TEST.search(line)) and not self.is_listing_failures and len(self.statuses) <= MOST_CASES:
            self.statuses[test[1]] = _status_in(test[2])
        else:
            self.outputs[self.speaker].add(line)


def _status_in(words: str) -> CaseStatus | None:
    if words == "ok":
        return "passed"
    if words == "FAILED":
        return "failed"
    if words.partition(",")[0] != "ignored":
        return None
    return "skipped"


class Cargo(Runner):
    name = "cargo"
    commands = ("cargo test", "cargo t")
    missing_name = r"error\[E0(?:061|405|412|422|425|432|433|531|560|599|609)\]"

    def __init__(self, context: CommandContext) -> None:
        super().__init__(context)
        self._targets: list[_Target] = []
        self._errors = Excerpt()
        self._is_in_error = False
        self._has_stopped = False
        self._texts: dict[str, str] = {}

    def is_started_by(self, argv: Sequence[str]) -> bool:
        return super().is_started_by([word for word in argv if not word.startswith("+")])

    def arguments(self, argv: Sequence[str]) -> Sequence[str]:
        """`--quiet` would hide the names, and cargo would stop at the first program that fails."""
        split = argv.index("--") if "--" in argv else len(argv)
        own = [word for word in argv[:split] if word not in ("-q", "--quiet", "--no-fail-fast")]
        passed_on = [word for word in argv[split + 1 :] if word not in ("-q", "--quiet")]
        names = [each.partition("::")[2] for each in self.context.only]
        if names and all(re.fullmatch(r"[\w:#]+", name) for name in names) and len("".join(names)) < LONGEST_SELECTION:
            if "--exact" in passed_on or "--skip" in passed_on:
                passed_on += names
            else:
                passed_on += ["--exact", *names]
        return [*own, "--no-fail-fast", *(["--", *passed_on] if passed_on else [])]

    def read_line(self, line: str) -> None:
        target = self._targets[-1] if self._targets else None
        is_quoted = target is not None and target.is_listing_failures
        if (start := _TARGET.match(line)) and not is_quoted and len(self._targets) <= MOST_CASES:
            self._targets.append(_Target(start[2] or start[3], start[1] or ""))
        elif target and not is_quoted and re.match(r"error: (?:doc)?test failed, to rerun", line):
            target.has_failed = True
            self._has_stopped = bool(target.path)
        elif re.match(r"error: \d+ targets? failed", line):
            self._has_stopped = False
        elif target and not (target.has_ended and not line.startswith("running ")):
            target.read_line(line)
        else:
            self._read_compilers(line)

    def _read_compilers(self, line: str) -> None:
        if failure := _NOT_COMPILED.match(line):
            is_started = any(self.is_started_by(step.argv) for step in self.context.steps)
            if is_started or "test" in (failure[2] or ""):
                self._add_load_error(f"{failure[1]} ({failure[2]})" if failure[2] else failure[1])
            return
        if line.startswith(("error", "warning")):
            self._is_in_error = line.startswith("error")
        if self._is_in_error:
            self._errors.add(line)

    def _add_load_error(self, case_id: str) -> None:
        """No test at all runs then."""
        output = self._errors.text()
        self._errors = Excerpt()
        place = re.search(r"(?m)^ +--> (.+?):\d+:\d+", output)
        lacks_name = "test" in case_id.partition(" ")[2] and self.lacks_name(output)
        self.tally.invocations.add(self.name)
        self.tally.has_finished = False
        self.tally.cases.add(Case(case_id, "failed", place[1] if place else "", output, True, lacks_name))

    def finish(self) -> None:
        tally = self.tally
        tally.has_finished &= not self._has_stopped
        is_terse = any(target.has_ended and target.planned and not target.statuses for target in self._targets)
        if is_terse or all(target.planned is None for target in self._targets):
            return
        tally.invocations.add(self.name)
        for target in self._targets:
            tally.has_finished &= target.has_ended or target.planned is None
            self._add_cases(target)

    def _add_cases(self, target: _Target) -> None:
        label = f"{target.name} ({target.path or 'docs'})"
        counts: Counter[str] = Counter()
        for test in sorted(target.statuses, key=_line_of):
            status = target.statuses[test] or ("passed" if target.has_ended else None)
            if status is None:
                continue
            name = test
            if doctest := _DOCTEST.fullmatch(test):  # its line moves with every edit
                file = doctest[1]
                name = f"{file} - {doctest[2]}".removesuffix(" - ")
                counts[name] += 1
                name += f" #{counts[name]}"
            else:
                file = self._file_of(target, test)
            output = target.outputs.get(test) or target.outputs[""]
            self.tally.cases.add(Case(f"{label}::{name}", status, file, output.text() if status == "failed" else ""))
        if target.has_failed and "failed" not in target.statuses.values():
            self.tally.cases.add(Case(label, "failed", self._file_of(target, ""), target.outputs[""].text()))

    @cached_property
    def _crates(self) -> list[str]:
        """The folders in which a target's path may begin, from the working folder."""
        project = self.context.project
        top = (project.nearest(self.context.folder, ["Cargo.toml"]) or (self.context.folder, ""))[0]
        members = value_at(toml_table(project.read(top, "Cargo.toml")), "workspace.members")
        folders = [top]
        if isinstance(members, list):
            for member in members:
                parent, pattern = posixpath.split(posixpath.normpath(posixpath.join(top, str(member))))
                if not parent.startswith(("/", "..")):
                    folders += [posixpath.join(parent, name) for name in matching(project.names_in(parent), pattern)]
        return [relative(folder, self.context.folder) for folder in folders]

    def _file_of(self, target: _Target, test: str) -> str:
        """That of the innermost module on the test's path which has a file and names the test."""
        *modules, function = test.split("::")
        names = []
        for depth in range(len(modules), 0, -1):
            stem = posixpath.join(posixpath.dirname(target.path), *modules[:depth])
            names += [f"{stem}.rs", f"{stem}/mod.rs"]
        crates = sorted(self._crates, key=lambda crate: posixpath.basename(crate).replace("-", "_") != target.name)
        files = [posixpath.normpath(f"{crate}/{name}") for crate in crates for name in [*names, target.path]]
        for file in files:
            if file not in self._texts:
                self._texts[file] = self.source(file)
        present = [file for file in files if self._texts[file]]
        return next((file for file in present if function in self._texts[file]), present[0] if present else target.path)


def _line_of(test: str) -> int:
    doctest = _DOCTEST.fullmatch(test)
    return int(doctest[3][:9]) if doctest else 0
