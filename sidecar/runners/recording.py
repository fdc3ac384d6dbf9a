"""One command with the runners' hooks around it: what to run, with which variables, and the report afterwards."""

import json
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from sidecar.base.text import unstyled
from sidecar.runners.cases import Cases, is_altered
from sidecar.runners.last_step import explains_exit_code, has_unknown_step
from sidecar.runners.records import Records
from sidecar.runners.registry import RUNNERS
from sidecar.runners.report import Report
from sidecar.runners.runner import CommandContext, Runner
from sidecar.runners.shell.pipes import opening_edits
from sidecar.runners.shell.steps import argv_of, program_start, steps_of
from sidecar.runners.shell.syntax import Edit, Stage, Unreadable, all_pipelines, edited, parse
from sidecar.toolchains.project import Project

_HOOKS = Path(__file__).with_name("hooks")
_LINE_BYTES = 16 << 10
_INSIDE = "ACP_SIDECAR_IN_TESTS"
"""The hooks set it for what a test starts. A sidecar that is itself under test must not pass it on."""


class ReportFolder:
    """A command must be able to read `hooks` and to write in `records`."""

    def __init__(self, empty_folder: Path) -> None:
        self.hooks = empty_folder / "hooks"
        self.records = empty_folder / "records"
        self.hooks.mkdir()
        self.records.mkdir()


class Recording:
    def __init__(
        self,
        line: str,
        only: tuple[str, ...],
        project: Project,
        folder: str,
        env: Mapping[str, str],
        files: ReportFolder,
    ) -> None:
        """It blocks. `folder` is the working folder from the project's top, and `env` has the command's variables."""
        if any(map(is_altered, only)):
            only = ()
        self._files = files
        self._steps = steps_of(line, project, folder)
        self._unread = b""
        context = CommandContext(line, self._steps, project, folder, env, only, files.hooks)
        self._runners = [kind(context) for kind in RUNNERS]
        self._has_unknown_step = has_unknown_step(self._steps, self._runners)
        if not self._has_unknown_step:
            self._runners = [runner for runner in self._runners if not runner.is_fallback]
        self._readers = list(filter(self._may_print_results, self._runners))
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_HOOKS, files.hooks / "_acp_sidecar", ignore=ignored, copy_function=shutil.copyfile)
        self._additions = list(dict.fromkeys(each for runner in self._runners for each in runner.install()))
        settings = {
            "records": str(files.records),
            "cwd": str(project.top / folder),
            "only": only,
            "additions": [[each.variable, each.piece, each.separator] for each in self._additions],
        }
        (files.hooks / "_acp_sidecar" / "settings.json").write_text(json.dumps(settings))
        self.env = {_INSIDE: ""} if _INSIDE in env else {}
        """The variables to set for the command."""
        for runner in self._runners:
            self.env.update(runner.variables)
        for each in self._additions:
            own_value = env.get(each.variable) or each.default
            self.env[each.variable] = each.separator.join(filter(None, [each.piece, own_value]))
        self.line = self._prepared(line)
        """The command to run."""

    def _may_print_results(self, runner: Runner) -> bool:
        """What a failed test of another runner quotes is no result."""
        if type(runner).read_line is Runner.read_line:
            return False
        is_started = any(runner.is_started_by(step.argv) for step in self._steps)
        return is_started or self._has_unknown_step

    def _prepared(self, line: str) -> str:
        if sys.platform == "win32":
            return line
        try:
            pipelines = list(all_pipelines(parse(line)))
        except Unreadable:
            return line
        edits: list[Edit] = []
        for pipeline in pipelines:
            edits += opening_edits(pipeline)
            for stage in pipeline.stages:
                edits += self._keeping_hooks(stage)
                edits += self._adding_options(stage)
        return edited(line, edits)

    def _keeping_hooks(self, stage: Stage) -> Iterator[Edit]:
        """`PYTHONPATH=src pytest` would drop the hook."""
        values = [word.value for word in stage.words]
        if values[:1] == ["export"]:
            count = len(values)
        else:
            count = program_start(values)
        for word in stage.words[:count]:
            for each in self._additions:
                name, _, value = word.text.partition("=")
                if name == each.variable and value.strip("'\"") and name not in value:
                    position = word.start + len(name) + 1
                    yield Edit(position, position, shlex.quote(each.piece + each.separator))

    def _adding_options(self, stage: Stage) -> Iterator[Edit]:
        values = [word.value for word in stage.words]
        argv = argv_of(values)
        words = stage.words[program_start(values) + 1 :]
        if not words and argv == ("true",):
            return
        for runner in self._runners:
            wanted = None
            if runner.is_started_by(argv):
                wanted = runner.arguments(argv)
            if wanted is None or any("$" in word.text or "`" in word.text for word in words):
                continue
            spelled = {word.value: word.text for word in words}
            program = stage.words[program_start(values)]
            yield Edit(program.end, program.end, "".join(f" {spelled.get(w) or shlex.quote(w)}" for w in wanted[1:]))
            for word in words:
                yield Edit(word.start, word.end, "")

    def read_output(self, data: bytes) -> None:
        """Take the next piece of the command's output."""
        *lines, rest = (self._unread + data).split(b"\n")
        self._unread = rest[:_LINE_BYTES]
        for line in lines:
            text = unstyled(line[:_LINE_BYTES].decode(errors="replace")).rstrip("\r")
            for runner in self._readers:
                runner.read_line(text)

    def report(self, code: int | None) -> Report | None:
        """It blocks. `code` is the command's exit code, or None at its time limit."""
        self.read_output(b"\n")
        is_whole = Records(self._files.records, {runner.name: runner for runner in self._runners}).read()
        heard: list[Runner] = []
        for runner in self._runners:
            if not (runner.is_fallback and heard):
                runner.finish()
            if runner.tally.invocations:
                heard.append(runner)
        if not heard:
            return None
        cases = Cases()
        for runner in heard:
            is_whole &= runner.tally.has_finished and runner.tally.cases.is_whole
            for case in runner.tally.cases.by_id.values():
                cases.add(case)
        has_finished = is_whole and cases.is_whole and code is not None
        return Report(cases.by_id, has_finished, has_finished and explains_exit_code(self._steps, self._runners, code))
