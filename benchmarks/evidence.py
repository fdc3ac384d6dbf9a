"""How long a verdict takes once the agents have answered, beside one plain run of the suite."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.rig import SIDECAR, Rig, Row, medians, seconds

SUITE_S = 10
TESTS = 40
CHECK = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
_RUNS = 3
_TESTS = f"""import time

import pytest

from cart import total


@pytest.mark.parametrize("number", range({TESTS}))
def test_waits(number):
    time.sleep({SUITE_S / TESTS})


def test_total():
    assert total([1, 2]) == 3
"""
_ATTEMPT = f"""sleep {2 * SUITE_S}
echo "total = sum  # $ACP_SIDECAR_SLOT" > cart.py
printf '\\ndef test_one_%s():\\n    assert total([5]) == 5\\n' $ACP_SIDECAR_SLOT >> test_cart.py
"""


def make_project(rig: Rig) -> None:
    files = {"cart.py": "total = len\n", "test_cart.py": _TESTS, "attempt": _ATTEMPT, ".gitignore": "__pycache__/\n"}
    for name, text in files.items():
        (rig.project / name).write_text(text)
    rig.commit()


def suite_s(rig: Rig) -> float:
    return seconds(lambda: subprocess.run(CHECK, cwd=rig.project, env=rig.env, capture_output=True, check=False))


def verdict_s(rig: Rig, tries: int) -> float:
    """From the last attempt's last word to the apply."""
    flags = ["--worktree", "--check", shlex.join(CHECK), "--apply", "--tries", str(tries), "--format", "json"]
    command = [SIDECAR, "run", "-e", "local", *flags, "run sh attempt; say Done"]
    with subprocess.Popen(command, cwd=rig.project, env=rig.env, stdout=subprocess.PIPE) as process:
        assert process.stdout
        last = {(event := json.loads(line))["kind"]: (time.perf_counter(), event) for line in process.stdout}
    ended, ranking = last["children_ranked"]
    check = last["child_check"][1]["check"]
    if not (ranking["applied"] and check["tests"]["fixed"] and check["newTests"]):
        raise RuntimeError(f"the attempt was not applied with its evidence: {ranking}")
    rig.run("git", "checkout", "-q", ".")
    return ended - last["child_message"][0]


def rows(rig: Rig) -> Iterator[Row]:
    make_project(rig)
    trials = {"suite": lambda: suite_s(rig), "one": lambda: verdict_s(rig, 1), "three": lambda: verdict_s(rig, 3)}
    took = medians(trials, _RUNS)
    for name, measure, limit in (
        ("one", "From an attempt's last word to its apply, with a fixed test and a new one", 1.5),
        ("three", "The same for three attempts, crossed", 2.2),
    ):
        yield Row(
            measure, f"{took[name]:.1f} s", f"the suite: {took['suite']:.1f} s", took[name] / took["suite"], limit
        )
