"""The hook for unittest's own runner, which Django uses too."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from .recorder import ONLY, Recorder, Seclusion, relative

_STATUSES = {
    "addSuccess": "passed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
}


def install(unittest: Any) -> None:
    parse_arguments = unittest.TestProgram.parseArgs
    run_suite = unittest.TextTestRunner.run
    begun: list[Recorder] = []

    @functools.wraps(parse_arguments)
    def load(program: Any, *args: Any, **kwargs: Any) -> Any:
        """A module that ends the process as it is imported leaves an unfinished run."""
        runner = program.testRunner or unittest.TextTestRunner
        if getattr(runner, "run", None) is run and not (begun or _is_nested()):
            begun.append(Recorder("unittest"))
        return parse_arguments(program, *args, **kwargs)

    @functools.wraps(run_suite)
    def run(runner: Any, test: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_nested():
            return run_suite(runner, test, *args, **kwargs)
        recorder = begun.pop() if begun else Recorder("unittest")
        if any(map(_is_selected, _tests_in(test))):
            _select(test)
        watcher = _Watcher(recorder, list(_tests_in(test)))
        make_result = runner._makeResult
        runner._makeResult = lambda: watcher.watch(make_result())
        seclusion = Seclusion()
        try:
            result = run_suite(runner, test, *args, **kwargs)
        finally:
            seclusion.end()
            del runner._makeResult
        recorder.end(has_finished=not (result.shouldStop and watcher.unrun))
        return result

    unittest.TestProgram.parseArgs = load
    unittest.TextTestRunner.run = run


def _is_nested() -> bool:
    is_in_pytest = "_pytest.runner" in sys.modules and "PYTEST_CURRENT_TEST" in os.environ
    return is_in_pytest or Seclusion.surrounds_us()


def _parts(suite: Any) -> list[Any] | None:
    """The tests and suites in a suite, or None for a test. Django's parallel suite has `subsuites`."""
    parts = getattr(suite, "subsuites", None) or getattr(suite, "_tests", None)
    if isinstance(parts, list) and not hasattr(suite, "id"):
        return parts
    return None


def _tests_in(suite: Any) -> Iterator[Any]:
    if hasattr(suite, "id"):
        yield suite
    for part in _parts(suite) or ():
        yield from _tests_in(part)


def _is_selected(test: Any) -> bool:
    return bool(ONLY) and not ONLY.isdisjoint(_id_and_file(test))


def _select(suite: Any) -> None:
    parts = _parts(suite) or []
    parts[:] = [part for part in parts if not hasattr(part, "id") or _is_selected(part)]
    for part in parts:
        _select(part)


def _stands_for_module(test: Any) -> bool:
    """The loader makes such a test of a module that fails or skips as it is imported."""
    return type(test).__module__ == "unittest.loader"


def _id_and_file(test: Any) -> tuple[str, str]:
    if _stands_for_module(test):
        file = _module_file(test._testMethodName, str(getattr(test, "_exception", "")))
        return file or test._testMethodName, file
    path = getattr(sys.modules.get(type(test).__module__), "__file__", None)
    file = ""
    if path and type(test).__module__ not in ("doctest", "unittest.case"):
        file = relative(path)
    case_id = str(_own_id(test))
    if case_id.startswith("__main__."):
        case_id = os.path.splitext(file)[0].replace("/", ".") + case_id[len("__main__") :]
    return case_id, file


def _own_id(test: Any) -> object:
    """A test may have put a value of its own in the place of its method `id`."""
    return type(test).id(test)


def _module_file(name: str, traceback: str) -> str:
    """A module that was named on the command line is known by the last part of its name alone."""
    stem = os.path.join(*name.split("."))
    endings = (f"{stem}.py", os.path.join(stem, "__init__.py"))
    for path in re.findall(r'File "(.*?)"', traceback):
        if path.endswith(tuple(os.sep + ending for ending in endings)):
            return relative(path)
    paths = (os.path.join(folder, ending) for folder in sys.path for ending in endings)
    return next((relative(path) for path in paths if os.path.isfile(path)), "")


class _Watcher:
    def __init__(self, recorder: Recorder, tests: list[Any]) -> None:
        self._recorder = recorder
        self.unrun = dict(map(_id_and_file, tests))
        """The files of the tests that have no result yet, by their ids."""

    def watch(self, result: Any) -> Any:
        for method in _STATUSES:
            if hasattr(result, method):
                setattr(result, method, functools.partial(self._add, result, method, getattr(result, method)))
        return result

    def _add(self, result: Any, method: str, add: Any, test: Any, *args: Any, **kwargs: Any) -> Any:
        errors = len(result.errors)
        failures = len(result.failures)
        answer = add(test, *args, **kwargs)
        texts = [str(entry[-1]) for entry in (*result.errors[errors:], *result.failures[failures:])]
        if method == "addSubTest" and not texts:
            return answer
        if method == "addUnexpectedSuccess":
            texts = ["It passed, but is marked as an expected failure."]
        self._record(getattr(test, "test_case", test), _STATUSES[method], "\n".join(texts))
        return answer

    def _record(self, test: Any, status: str, output: str) -> None:
        case_id, file = _id_and_file(test)
        cases = {case_id: file}
        if fixture := re.fullmatch(r"(setUp|tearDown)(?:Class|Module) \((.*)\)", case_id):
            cases = {case_id: ""}
            if fixture[1] == "setUp":  # it stands for the tests that it has kept from running
                cases = {name: each for name, each in self.unrun.items() if name.startswith(f"{fixture[2]}.")} or cases
        is_load_error = _stands_for_module(test) and status == "failed"
        frames = list(re.finditer(r'(?m)^  File "(.*?)".*\n(?:    .*\n)*(.*)', output))
        error = frames[-1][2] if frames else output
        place = ""
        if frames and "keyword argument" not in error:
            place = relative(frames[-1][1])
        for name, each in cases.items():
            self.unrun.pop(name, None)
            self._recorder.case(
                name, status, each, output, is_load_error=is_load_error, error=error[:2000], place=place
            )
