"""`run` on a real terminal."""

import os
import re
import subprocess
from contextlib import suppress

import pytest

from tests.support.world import SIDECAR, steps

pty = pytest.importorskip("pty")
HOSTILE = "\x1b]0;title\x07\x1b[31m[bold]x[/nope]"


@pytest.mark.slow
def test_a_terminal_gets_the_questions_and_the_tree_but_none_of_a_childs_codes(world):
    calls = [{"call": {"kind": "execute", "rawInput": {"command": f"{name} {HOSTILE}"}}} for name in ("one", "two")]
    task = steps({"say": HOSTILE}, *calls, {"say": f"Done {HOSTILE}"})
    ours, theirs = pty.openpty()
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = world.env | {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "120"}
    shown, answers = b"", [b"y\n", b"n\n"]

    with subprocess.Popen([*SIDECAR, "run", "--policy", "ask", task], env=env, **ends) as process:
        os.close(theirs)
        with open(ours, "r+b", buffering=0) as terminal, suppress(OSError):  # EIO, when the other end closes
            while chunk := terminal.read(65536):
                shown += chunk
                if shown.count(b"[y/N]") > 2 - len(answers):
                    terminal.write(answers.pop(0))

    text = shown.decode()
    assert (process.returncode, answers) == (0, [])
    assert [reply["result"]["outcome"]["optionId"] for reply in world.child.replies()] == ["yes", "no"]
    assert r"│ one \x1b]0;title\x07\x1b[31m[bold]x[/nope]" in text
    assert "! 0.1 execute refused by you" in text and "completed" in text
    assert "\x1b]" not in text and not re.search(r"\x1b\[(\d+;)*3\dm", text), "no title, and no colour"
    assert text.rfind("\x1b[?25h") > text.rfind("\x1b[?25l"), "the cursor is back"
