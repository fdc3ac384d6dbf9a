"""The plug-in for pytest. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import os
import re
from collections.abc import Generator
from typing import Any

import pytest

from .recorder import ONLY, Recorder, Seclusion, portable, relative

_TESTS_FAILED = 1
_INTERRUPTED = 2
_NO_TESTS = 5


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> None:
    """The first hook, so that a `conftest.py` which ends the process leaves an unfinished run."""
    if not Seclusion.surrounds_us():
        early_config.pluginmanager.register(_Plugin(early_config), "acp-sidecar-recorder")


class _Plugin:
    """Under xdist the workers select, and the controller records."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self._root = str(getattr(config, "rootpath", None) or config.rootdir)
        self._recorder = None if _is_worker() else Recorder("pytest")
        self._files: dict[str, str] = {}
        self._ended: set[str] = set()
        self._failures = 0
        self._load_errors = 0
        self._goes_on = False
        self._was_interrupted = False
        self._session: Any = None

    def _file(self, node_id: str) -> str:
        name = node_id.partition("::")[0]
        if name not in self._files:
            self._files[name] = relative(os.path.join(self._root, name))
        return self._files[name]

    def _id(self, node_id: str) -> str:
        _, separator, rest = node_id.partition("::")
        return portable(self._file(node_id) + separator + rest)

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session
        if self._config.pluginmanager.hasplugin("dsession"):
            return
        self._config.add_cleanup(Seclusion().end)
        if self._recorder and not self._config.option.continue_on_collection_errors:
            self._config.option.continue_on_collection_errors = True
            self._goes_on = True

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        chosen = [item for item in items if ONLY & {self._id(item.nodeid), self._file(item.nodeid)}]
        if chosen:
            items[:] = chosen

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._load_errors += 1
            self._record(report, "failed", is_load_error=True)
        elif report.skipped:
            self._record(report, "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._record(report, "failed")
        elif hasattr(report, "context"):  # a subtest
            return
        elif report.skipped:
            self._record(report, "skipped")
        elif report.passed and report.when == "call":
            self._record(report, "passed")
        if report.when == "teardown" or report.failed:
            self._ended.add(report.nodeid)

    def _record(self, report: Any, status: str, *, is_load_error: bool = False) -> None:
        if self._recorder is None:
            return
        case_id = self._id(report.nodeid)
        file = self._file(report.nodeid)
        if status != "failed":
            self._recorder.case(case_id, status, file)
            return
        self._failures += 1
        text = report.longreprtext
        crash = getattr(report.longrepr, "reprcrash", None)
        if crash:
            error = crash.message.partition("\n")[0]
        else:
            error = "\n".join(re.findall(r"(?m)^E +(.*)", text)[-3:])
        place = ""
        if crash and "keyword argument" not in error:
            place = relative(crash.path)
        output = "\n".join([text, *(f"--- {title}\n{content}" for title, content in report.sections)])
        self._recorder.case(case_id, status, file, output, is_load_error=is_load_error, error=error[:2000], place=place)

    def pytest_keyboard_interrupt(self) -> None:
        self._was_interrupted = True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_sessionfinish(self, session: Any) -> Generator[None, None, None]:
        if self._goes_on and self._load_errors and session.exitstatus == _TESTS_FAILED:
            session.exitstatus = _INTERRUPTED  # as it would have been, had it stopped there
        yield

    def pytest_unconfigure(self) -> None:
        if self._recorder is None:
            return
        session = self._session
        if session is None:  # such as for `--version`
            self._recorder.end(has_finished=False)
            return
        option = self._config.option
        has_run_all = len(self._ended) >= session.testscollected or option.collectonly
        if hasattr(session, "items") and session.items and not option.collectonly:
            has_run_all = self._ended >= {item.nodeid for item in session.items}
        has_stopped = self._was_interrupted or (session.shouldfail and not self._ended)
        is_usual = session.exitstatus in (0, _TESTS_FAILED, _INTERRUPTED, _NO_TESTS)
        self._recorder.end(
            has_finished=bool(has_run_all and is_usual and not has_stopped),
            has_other_failure=session.testsfailed > self._failures,  # pytest-cov adds one for its threshold
        )


def _is_worker() -> bool:
    return "PYTEST_XDIST_WORKER" in os.environ
