"""Telling whether a command failed for its failed tests alone, with nothing of it left unrun."""

from collections.abc import Sequence

from sidecar.runners.runner import Runner
from sidecar.runners.shell.steps import Step

_RUN_NO_TESTS = (
    *("cd", "export", "set", "unset", "source", ".", "true", ":", "echo", "printf", "test", "[", "sleep"),
    *("mkdir", "rm", "cp", "mv", "ln", "touch", "cat", "git", "cc", "gcc", "g++", "clang"),
    *("ruff", "mypy", "pyright", "flake8", "pylint", "black", "isort", "compileall", "pip", "venv", "uv sync"),
    *("tsc", "eslint", "prettier", "biome", "standard", "xo", "esbuild", "rollup", "tsup", "npm ci", "npm install"),
    *("gofmt", "golangci-lint", "staticcheck", "go vet", "go build", "go generate", "go mod", "cmake"),
    *("cargo build", "cargo check", "cargo clippy", "cargo fmt"),
)
"""Any other program may have started the runner that has reported, and have kept the last step from running."""


def _runs_no_tests(step: Step) -> bool:
    return any(" ".join(step.argv[:length]) in _RUN_NO_TESTS for length in (1, 2))


def has_unknown_step(steps: Sequence[Step], runners: Sequence[Runner]) -> bool:
    """Whether the command has a program that may start any runner."""
    return not all(_runs_no_tests(step) or any(each.is_started_by(step.argv) for each in runners) for step in steps)


def explains_exit_code(steps: Sequence[Step], runners: Sequence[Runner], code: int | None) -> bool:
    """Whether a runner was the last of the steps, and its tests explain the exit code."""
    if code is None or not steps or not steps[-1].is_plain:
        return False
    last = next((runner for runner in runners if runner.is_started_by(steps[-1].argv)), None)
    if last is None or not last.tally.invocations or last.tally.has_other_failure:
        return False
    has_failures = last.tally.has_failures
    if code == 0:
        return not has_failures
    if has_unknown_step(steps, runners):
        return False
    starts = sum(last.is_started_by(step.argv) for step in steps)
    return has_failures and starts == len(last.tally.invocations)
