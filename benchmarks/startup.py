"""The cost of starting."""

import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from benchmarks.rig import AGENT, NOISY_RUNS, SERVE, SIDECAR, Rig, Row, medians, seconds
from tests.real.homes import claude
from tests.real.model import ModelServer


def to_session_s(rig: Rig, argv: list[str]) -> float:
    began = time.perf_counter()
    with rig.editor(argv):
        return time.perf_counter() - began


def mcp_process(rig: Rig) -> float:
    """The process that a lead starts, from its launch to its answer to `initialize`."""
    with rig.editor(SERVE) as editor:
        return float(editor.turn("mcp")["_meta"]["seconds"])


def rows(rig: Rig) -> Iterator[Row]:
    def timed(*argv: str) -> float:
        return seconds(lambda: rig.run(*argv))

    agent = shlex.join(AGENT)
    took = medians(
        {
            "run": partial(timed, SIDECAR, "run", "-e", "trivial", "hello"),
            "acpx": partial(timed, "acpx", "--agent", agent, "--approve-all", "exec", "hello"),
            "`--help`": partial(timed, SIDECAR, "--help"),
            "`sessions`": partial(timed, SIDECAR, "sessions"),
            "A lead's MCP process": partial(mcp_process, rig),
            "import": partial(timed, sys.executable, "-c", "import acp"),
        },
        NOISY_RUNS,
    )
    yield Row("One-shot `run`", f"{took['run']:.2f} s", f"acpx: {took['acpx']:.2f} s", took["run"] / took["acpx"], 1)
    for name in ("`--help`", "`sessions`", "A lead's MCP process"):
        yield Row(
            name, f"{took[name]:.2f} s", f"`import acp`: {took['import']:.2f} s", took[name] / took["import"], 0.35
        )

    with closing(ModelServer()) as model:
        rig.env |= claude(model.url, credentials=True).env
        ways = {"ours": [*SERVE, "--lead", "claude"], "direct": ["claude-agent-acp"]}
        to_session_s(rig, ways["direct"])  # its first start fills its home folder
        took = medians({name: partial(to_session_s, rig, argv) for name, argv in ways.items()}, NOISY_RUNS)
    beside = f"directly: {took['direct']:.2f} s"
    yield Row(
        "Launch to `session/new`, Claude Code", f"{took['ours']:.2f} s", beside, took["ours"] / took["direct"], 1.5
    )
