"""The JUnit XML files that a command writes in the project, as Maven and Gradle do unasked."""

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from xml.etree import ElementTree

from sidecar.base.files import read_file, walk
from sidecar.runners.report import Case, CaseStatus
from sidecar.runners.runner import CommandContext, EnvPrefix, Runner
from sidecar.toolchains.project import relative

_NOT_SEARCHED = (".git", "node_modules", ".venv", "venv", "site-packages", "__pycache__", "test-classes")
_LARGEST_FILE = 64 << 20
_ROOT = re.compile(rb"(?:\s|\xef\xbb\xbf|<\?[^>]*>|<!--(?:[^-]|-[^-])*-->)*<testsuites?[\s>/]")
"""It allows no DOCTYPE, and so no entities."""


class JUnit(Runner):
    name = "junit"
    is_fallback = True
    missing_name = r"NoSuchMethodError|NoSuchFieldError|NoClassDefFoundError|Call to undefined|NoMethodError"

    def __init__(self, context: CommandContext) -> None:
        super().__init__(context)
        self._before: dict[str, os.stat_result] = {}

    def install(self) -> Iterable[EnvPrefix]:
        self._before = self._xml_files()
        return ()

    def _xml_files(self) -> dict[str, os.stat_result]:
        files = {}
        with suppress(OSError):
            entries = walk(self.context.project.root, lambda name, _: posixpath.basename(name) not in _NOT_SEARCHED)
            for name, found in entries:
                if name.endswith(".xml") and stat.S_ISREG(found.st_mode):
                    files[name] = found
        return files

    def finish(self) -> None:
        """A copy that the build makes of an older file, such as a fixture, is no result."""
        now = self._xml_files()
        written = {name for name, found in now.items() if _stamp(found) != _stamp(self._before.get(name))}
        older = {(posixpath.basename(name), found.st_size): name for name, found in now.items() if name not in written}
        for name in sorted(written):
            data = self._content(name)
            original = older.get((posixpath.basename(name), len(data)))
            if not _ROOT.match(data[:4096]) or (original and self._content(original) == data):
                continue
            self.tally.invocations.add(self.name)
            try:
                for case in self._cases(ElementTree.fromstring(data), ""):
                    self.tally.cases.add(case)
            except (ElementTree.ParseError, LookupError, ValueError, RecursionError):
                self.tally.has_finished = False

    def _content(self, name: str) -> bytes:
        try:
            return read_file(self.context.project.root, name, _LARGEST_FILE)
        except OSError:
            return b""

    def _cases(self, suite: ElementTree.Element, file: str) -> Iterator[Case]:
        file = suite.get("file", file)
        for element in suite:
            if element.tag == "testcase":
                yield self._case(element, element.get("classname") or suite.get("name", ""), element.get("file", file))
            elif element.tag in ("testsuite", "testsuites"):
                yield from self._cases(element, file)

    def _case(self, element: ElementTree.Element, group: str, file: str) -> Case:
        project = self.context.project
        if inside := project.name_of(file):
            file = relative(inside, self.context.folder)
        name = element.get("name", "")
        case_id = "::".join(filter(None, [group, name])).replace(f"{project.top}/", "") or "unnamed"
        faults = [each for each in element if each.tag in ("failure", "error")]
        if not faults:
            is_skipped = element.find("skipped") is not None or element.get("status") in ("notrun", "disabled")
            status: CaseStatus = "skipped" if is_skipped else "passed"
            return Case(case_id, status, file or group)
        error = "\n".join(f"{each.get('type', '')}: {each.get('message', '')}".strip(": ") for each in faults)
        texts = [each.text or "" for each in element if each.tag in ("failure", "error", "system-out", "system-err")]
        is_load_error = name in ("", "initializationError") or error == "collection failure"
        return Case(case_id, "failed", file or group, "\n".join([error, *texts]), is_load_error, self.lacks_name(error))


def _stamp(found: os.stat_result | None) -> tuple[int, int] | None:
    return (found.st_mtime_ns, found.st_size) if found else None
