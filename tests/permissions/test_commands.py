"""A match must mean that a shell runs one command, and that it begins with the prefix."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.permissions.commands import matches

PREFIXES = [("probe", "diff")]
PIECES = [*" \t\n\r'\"\\;&|<>()$`#*{},=!~\xa0", " ", " ", " x", "probe", "diff", "other", "$(other)", "''"]
lines = st.builds(
    lambda head, rest: head + "".join(rest),
    st.sampled_from(["probe diff", "probe diff ", " 'probe' \"diff\" ", "probe", ""]),
    st.lists(st.sampled_from(PIECES), max_size=5),
)


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(lines, min_size=10, max_size=10))
def test_a_real_shell_agrees_with_every_match(tmp_path_factory, lines):
    matched = [line for line in lines if matches(PREFIXES, {"command": line})]
    script = 'probe() { echo "probe $1"; }; other() { echo other; }; for line; do eval "$line"; done'
    argv = [shutil.which("bash") or "/bin/sh", "-c", script, "sh", *matched]
    done = subprocess.run(
        argv, env={"PATH": "/none"}, cwd=tmp_path_factory.mktemp("sh"), capture_output=True, text=True
    )

    assert (done.stdout, done.stderr) == ("probe diff\n" * len(matched), "")


@pytest.mark.parametrize(
    "raw_input",
    [
        {"command": "probe diff --stat 'a b'"},
        {"cmd": "probe diff"},
        {"command": ["probe", "diff", "a b"]},
        {"command": "probe", "args": ["diff"]},
    ],
)
def test_a_command_matches_in_each_usual_shape(raw_input):
    assert matches(PREFIXES, raw_input)


@pytest.mark.parametrize(
    "raw_input",
    [
        None,
        "probe diff",
        {"title": "probe diff"},
        {"command": "probe"},
        {"command": "probe difftool"},
        {"command": "./probe diff"},
        {"command": "A=1 probe diff"},
        {"command": "probe diff '"},
        {"command": ["probe", "diff", 1]},
        {"command": "probe diff", "args": "x"},
        {"command": "probe diff", "cmd": "other"},
        {"command": "probe diff", "env": {"PATH": "."}},
    ],
)
def test_doubt_is_no_match(raw_input):
    assert not matches(PREFIXES, raw_input)
