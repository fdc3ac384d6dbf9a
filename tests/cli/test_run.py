"""`acp-sidecar run`. Only what needs a process of its own gets one."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from sidecar.base.errors import ConfigError
from sidecar.cli.commands import cli
from tests.support.scripts import call
from tests.support.world import SIDECAR, steps

DAEMON = {"python": "import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True)"}


@pytest.fixture
def run(world, capfd):
    """Returns the exit code, stdout and stderr."""

    def run(*args):
        return cli.main(["run", *map(str, args)], standalone_mode=False), *capfd.readouterr()

    return run


def test_text_puts_the_answer_alone_on_stdout(world):
    done = world.cli("run", stdin=steps({"say": "Looking."}, call("read", "notes.txt"), call("edit"), {"say": "Fine."}))

    assert (done.returncode, done.stdout) == (0, "Fine.\n")
    assert "read notes.txt" in done.stderr and "acp-sidecar show" in done.stderr


def test_json_is_an_event_a_line(run):
    code, out, _ = run("--format", "json", steps(call("read"), {"say": "Fine."}))

    events = [json.loads(line) for line in out.splitlines()]
    kinds = ["spawned", "tool", "permission", "tool_done", "message", "completed"]
    assert [(event["kind"], event["childId"]) for event in events] == [(f"child_{kind}", "0.1") for kind in kinds]
    assert (code, events[-1]["outcome"]["stopReason"]) == (0, "end_turn")


def test_quiet_prints_only_the_answer(run):
    assert run("--format", "quiet", steps(call("read"), {"say": "Fine."})) == (0, "Fine.\n", "")


@pytest.mark.parametrize(
    ("script", "flags", "code", "answer", "message"),
    [
        ([{"say": "Half"}, {"stderr": "out of memory"}, {"exit": 9}], [], 1, "Half\n", "out of memory"),
        ([{"say": "Half"}, {"end": {"stopReason": "max_tokens"}}], [], 1, "Half\n", "cut off"),
        ([{"hang": True}], ["--timeout", 0.05], 3, "", "timed out"),
        ([{"error": {"code": -32000, "message": "Log in"}}], [], 4, "", "not logged in"),
        ([call("edit", ask=False)], [], 5, "", "without approval"),
        ([call("edit"), {"say": "Done"}], ["--fail-on-denied"], 5, "Done\n", "edit"),
    ],
    ids=["crash", "cut-off", "time-out", "login", "violation", "denied"],
)
def test_each_ending_has_its_exit_code_and_message(run, script, flags, code, answer, message):
    result = run(*flags, steps(*script))

    assert result[:2] == (code, answer) and message in result[2]


def test_a_missing_command_exits_4(run):
    code, out, err = run("--agent", "no-such-agent --acp", "Hello")

    assert (code, out) == (4, "") and "`no-such-agent` was not found" in err


def test_a_dead_handshake_exits_4(world, run):
    world.configure({"limits": {"handshake_s": 0.1}})
    world.mock("child", on={"initialize": [{"hang": True}]})
    code, out, err = run("--format", "json", "Hello")

    assert (code, out) == (4, "") and "handshake" in err


def test_a_fan_out_runs_what_it_can_and_exits_with_the_first_failure(world, run):
    agent = shlex.join([world.child.entry["command"], *world.child.entry["args"]])
    code, out, _ = run("--agent", "no-such-agent", "--agent", agent, "Hello")

    assert code == 4 and out.endswith("completed ==\nok\n")


def test_a_file_is_attached_to_the_task(world, run):
    run("-f", "notes.txt", "Review:")

    assert world.child.prompts() == ["Review:\n\nalpha"]


@pytest.mark.parametrize(
    "flags", [["--policy", "passthrough"], ["--cwd", "missing"], ["--agent", "'open"], ["-f", "missing"]]
)
def test_a_wrong_flag_starts_nothing(world, run, flags):
    with pytest.raises(ConfigError):
        run(*flags, "Hello")

    assert world.child.logs() == []


def test_a_usage_error_exits_2_with_the_nearest_word(world):
    done = world.cli("run", "-e", "codx", "Hello")

    assert done.returncode == 2 and "did you mean 'codex'" in done.stderr


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.slow
def test_a_signal_leaves_no_process(world, number, code):
    command = [*SIDECAR, "run", "--format", "json", steps(DAEMON, {"say": "Started"}, {"hang": True})]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if '"child_message"' in line)
        process.send_signal(number)
        rest = [json.loads(line) for line in process.stdout]

    assert process.returncode == code
    if number == signal.SIGINT:
        assert [(event["kind"], event["outcome"]["answer"]) for event in rest] == [("child_interrupted", "Started")]


def test_no_progress_exits_6(world, run):
    world.mock("child", {"dialect": {"stop_reasons": {"max_turn_requests": "no_progress"}}})

    assert run(steps({"end": {"stopReason": "max_turn_requests"}}))[0] == 6


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("args", [["run", "--format", "json", "Hello"], ["policies"]], ids=" ".join)
@pytest.mark.slow
def test_output_that_cannot_be_written_is_an_error(world, args):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*SIDECAR, *args], stdin=subprocess.DEVNULL, stdout=full, stderr=subprocess.PIPE, text=True
        )

    assert done.returncode == 1 and "No space left" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_closed_streams_are_no_fault(world):
    done = subprocess.run(["sh", "-c", '"$@" <&- >&-', "sh", *SIDECAR, "run", "Hello"], capture_output=True, text=True)

    assert done.returncode == 0 and "completed" in done.stderr


@pytest.mark.parametrize("args", [["run", "Hello"], ["serve"]], ids=["run", "serve"])
@pytest.mark.slow
def test_a_start_imports_no_feature_that_it_does_not_use(world, args):
    done = subprocess.run([sys.executable, "-X", "importtime", *SIDECAR[1:], *args], input=b"", capture_output=True)
    features = rb"environments\.remote|commands\.running|checks\.checker|workspaces\.(apply|create)"
    unused = features + rb"|jsonschema|yaml|psutil"

    assert done.returncode == 0 and b"sidecar.pool.pool" in done.stderr
    assert re.search(unused, done.stderr) is None
