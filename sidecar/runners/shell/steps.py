"""The programs that a command runs one after another, seen through package scripts, Makefiles and shell scripts."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sidecar.base.jsonio import as_object, as_text
from sidecar.runners.shell.makefile import Makefile
from sidecar.runners.shell.pipes import deciding_stages
from sidecar.runners.shell.syntax import Pipeline, Stage, Unreadable, is_assignment, parse
from sidecar.toolchains.project import Project, json_object

_MOST_SCRIPTS = 200
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*")
_LAUNCHERS = (
    *(f"{tool} run" for tool in ("uv", "poetry", "pdm", "pipenv", "coverage")),
    *(f"{tool} exec" for tool in ("npm", "pnpm", "yarn")),
    *("env", "exec", "time", "nice", "timeout", "npx", "cross-env", "xvfb-run"),
)
"""Each runs the rest of its words, and exits as that does."""
_TAKE_A_VALUE = ("--with", "--extra", "--group", "--python", "--package", "--source", "-u", "-W", "-X")


@dataclass(frozen=True)
class Step:
    argv: tuple[str, ...]
    """Without launchers such as `uv run` and `python -m`, and the program without its folder. Empty if unknown."""
    is_plain: bool = True
    """Its failure is a failure of what it is part of, and its output is not sent elsewhere."""


def program_start(words: Sequence[str]) -> int:
    """The index of the program that these words run in the end."""
    index = 0
    while index < len(words):
        name = posixpath.basename(words[index])
        if is_assignment(words[index]):
            index += 1
            continue
        if f"{name} {''.join(words[index + 1 : index + 2])}" in _LAUNCHERS:
            index += 2
        elif name in _LAUNCHERS or (_PYTHON.fullmatch(name) and "-c" not in words[index:][:2]):
            index += 1
        else:
            break
        while index < len(words) and re.fullmatch(r"-.*|[\d.]+[smh]?", words[index]):
            if words[index] in _TAKE_A_VALUE:
                index += 2
            else:
                index += 1
    return index


def argv_of(words: Sequence[str]) -> tuple[str, ...]:
    rest = words[program_start(words) :]
    if rest:
        return posixpath.basename(rest[0]), *rest[1:]
    return ("true",)


def steps_of(line: str, project: Project, folder: str) -> list[Step]:
    """It blocks. `folder` is the working folder, from the project's top."""
    return list(_Reader(project).script(line, folder))


class _Reader:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._scripts = 0

    def script(self, text: str, folder: str) -> Iterator[Step]:
        self._scripts += 1
        try:
            if self._scripts > _MOST_SCRIPTS:
                raise Unreadable
            steps = list(self._pipelines(parse(text), folder))
        except (Unreadable, RecursionError):
            steps = [Step(())]
        yield from steps

    def _pipelines(self, pipelines: list[Pipeline], folder: str) -> Iterator[Step]:
        is_alternative = False
        for pipeline in pipelines:
            stages = deciding_stages(pipeline)
            is_plain = len(stages) == 1 and not (pipeline.is_negated or is_alternative)
            is_plain &= pipeline.separator not in ("||", "&")
            is_plain &= not any(stage.diverts_output for stage in pipeline.stages)
            is_alternative = pipeline.separator == "||"
            for stage in stages:
                words = [word.value for word in stage.words]
                if len(words) == 2 and words[0] == "cd":
                    folder = self._entered(folder, words[1])
                for step in self._stage(stage, words, folder):
                    yield replace(step, is_plain=step.is_plain and is_plain)

    def _entered(self, folder: str, path: str) -> str:
        """Raises Unreadable if `path` leaves the project."""
        name = self._project.name_of(posixpath.join(self._project.top.as_posix(), folder, path))
        if name is None:
            raise Unreadable
        return name

    def _stage(self, stage: Stage, words: list[str], folder: str) -> Iterator[Step]:
        if stage.opener:
            yield from self._pipelines(stage.body, folder)
            if not stage.is_group:
                yield Step(())
            return
        argv = argv_of(words)
        program = "".join(words[program_start(words) :][:1])
        if argv[0] in ("npm", "pnpm", "yarn"):
            yield from self._package_script(argv, folder)
        elif argv[0] in ("make", "gmake"):
            yield from self._make(argv, folder)
        elif argv[0] in ("sh", "bash") and len(argv) == 3 and re.fullmatch("-[eux]*c", argv[1]):
            yield from self.script(argv[2], folder)
        elif argv[0] in ("sh", "bash") and len(argv) == 2:
            yield from self._shell_file(argv[1], folder)
        elif "/" in program and not program.startswith(("/", "..")) and self._is_shell_file(program, folder):
            yield from self._shell_file(program, folder)
        else:
            yield Step(argv)

    def _is_shell_file(self, path: str, folder: str) -> bool:
        """A package's launcher is known by its name."""
        if re.search(r"(?:venv[^/]*/bin|node_modules)/", path):
            return False
        return re.match(rb"#!.*\b(?:ba)?sh\b", self._project.read("", self._entered(folder, path))) is not None

    def _shell_file(self, path: str, folder: str) -> Iterator[Step]:
        yield from self.script(self._project.text("", self._entered(folder, path)) or "${unknown}", folder)

    def _package_script(self, argv: tuple[str, ...], folder: str) -> Iterator[Step]:
        words = [word for word in argv[1:] if word not in ("-s", "--silent")]
        if words[:1] in (["run"], ["run-script"]):
            words.pop(0)
        found = self._project.nearest(folder, ["package.json"])
        scripts = {}
        if found:
            scripts = as_object(json_object(self._project.read(*found)).get("scripts"))
        own_words = words[: words.index("--")] if "--" in words else words
        if not found or not words or any(word.startswith("-") for word in own_words):
            yield Step(argv)  # an option may name other packages, as `--workspaces` does
        elif words[0] not in scripts:
            yield Step(argv if argv[0] == "npm" else tuple(words))
        else:
            main = f"{as_text(scripts[words[0]])} {shlex.join(word for word in words[1:] if word != '--')}"
            for text in (scripts.get(f"pre{words[0]}"), main, scripts.get(f"post{words[0]}")):
                yield from self.script(as_text(text), found[0])

    def _make(self, argv: tuple[str, ...], folder: str) -> Iterator[Step]:
        goals = [word for word in argv[1:] if word not in ("-s", "--silent", "--no-print-directory")]
        if goals[:1] == ["-C"] and len(goals) > 1:
            folder = self._entered(folder, goals[1])
            goals = goals[2:]
        texts = (self._project.text(folder, name) for name in ("GNUmakefile", "makefile", "Makefile"))
        try:
            lines = Makefile(next(filter(None, texts), "")).lines_for(goals)
        except Unreadable:
            yield Step(argv)
            return
        for line in lines:
            yield from self.script(line, folder)
