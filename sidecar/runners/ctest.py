"""CTest, read from its usual output. Its JUnit file and its log both take a missing program for no failure."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sidecar.runners.cases import MOST_CASES
from sidecar.runners.excerpt import Excerpt
from sidecar.runners.report import Case
from sidecar.runners.runner import LONGEST_SELECTION, CommandContext, EnvPrefix, Runner

_RESULT = re.compile(
    r" *(?:\d+/(\d{1,9}) +)?Test +#(\d+): (.{1,1000}?) \.*(?:   (Passed)|\*\*\*(.{1,1000}?)) +[\d.]+ sec$"
)
_START = re.compile(r" +Start +\d+: ")
_END = re.compile(r"\d+% tests passed|No tests were found!!!")


@dataclass
class _Result:
    name: str
    verdict: str
    output: Excerpt = field(default_factory=Excerpt)

    def case(self) -> Case:
        if self.verdict == "Passed":
            return Case(self.name, "passed")
        if self.verdict in ("Skipped", "Not Run (Disabled)"):
            return Case(self.name, "skipped")
        output = f"{self.output.text().rstrip()}\nCTest: {self.verdict}"
        return Case(self.name, "failed", output=output, is_load_error=self.verdict == "Not Run")


class CTest(Runner):
    name = "ctest"
    commands = ("ctest",)

    def __init__(self, context: CommandContext) -> None:
        super().__init__(context)
        self._is_running = False
        self._planned = 0
        self._results: dict[str, _Result] = {}
        """By number. Of a test that `--repeat` runs again, the last result counts, as it does for CTest."""
        self._output = Excerpt()

    def install(self) -> Iterable[EnvPrefix]:
        if not self.context.env.get("CTEST_OUTPUT_ON_FAILURE"):
            yield EnvPrefix("CTEST_OUTPUT_ON_FAILURE", "1", " ")

    def arguments(self, argv: Sequence[str]) -> Sequence[str] | None:
        """CTest's own patterns have a small limit."""
        pattern = "|".join(re.sub(r"[\\^$.*+?()\[\]|]", r"\\\g<0>", name) for name in self.context.only)
        has_own = any(word.startswith(("-R", "--tests-regex", "--build-and-test", "-S", "-U")) for word in argv)
        if not pattern or has_own or len(pattern) > LONGEST_SELECTION // 4:
            return None
        return [argv[0], "-R", f"^({pattern})$", *argv[1:]]

    def read_line(self, line: str) -> None:
        if not self._is_running:
            if line.startswith("Test project "):
                self._is_running = True
                self.tally.invocations.add(str(len(self.tally.invocations)))
        elif (found := _RESULT.match(line)) and len(self._results) <= MOST_CASES:
            self._planned = self._planned or int(found[1] or 0)
            result = _Result(found[3], found[4] or found[5].strip())
            self._results[found[2]] = result
            self._output = result.output
        elif _END.match(line) and len(self._results) >= self._planned:
            self._is_running = False
            self._add_cases()
        elif _START.match(line) or _END.match(line):
            self._output = Excerpt()
        else:
            self._output.add(line)

    def _add_cases(self) -> None:
        for result in self._results.values():
            self.tally.cases.add(result.case())
        self._results = {}
        self._planned = 0

    def finish(self) -> None:
        """`ctest -N` only lists the tests, and has no closing line."""
        only_lists = any({"-N", "--show-only"}.intersection(step.argv) for step in self.context.steps)
        self.tally.has_finished &= not self._is_running or only_lists
        self._add_cases()
