"""The ranking's benchmark, on corpora small enough to score by hand."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.ranking import report
from sidecar.base.errors import SidecarError
from sidecar.checks import patches


def candidate(line, resolved, **more):
    patch = f"diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n@@ -9 +9,2 @@\n def f(x):\n+    {line}\n"
    return {"patch": patch, "resolved": resolved, **more}


def rows_for(tmp_path, *tasks):
    lines = [json.dumps({"source": "made", "repo": f"r{n}", "candidates": each}) for n, each in enumerate(tasks)]
    corpus = tmp_path / "corpus.jsonl.gz"
    corpus.write_bytes(gzip.compress("\n".join(lines).encode()))
    rows = [re.split(r" {2,}", line.strip()) for line in report(str(corpus)).splitlines()]
    return {row[0]: row[1:] for row in rows}


def test_the_pick_is_scored_beside_chance(tmp_path):
    agreeing = [candidate("g(x)", False), candidate("h(x)", True), candidate("h(x)", True)]
    misled = [candidate("g(x)", True), candidate("h(x)", False), candidate("h(x)", False)]
    rows = rows_for(tmp_path, agreeing, misled)
    assert rows["3, mixed, all pass"] == ["2", "2", "50.0%", "50.0%", "50.0%", "100.0%", "+0.0 (-33.3 to +33.3)"]
    assert rows["5"][:3] == ["0", "0", "-"]
    assert rows["comments"] == ["3", "0 (0.0%)"]
    assert rows["without r1"][2] == "100.0%"


def test_a_rule_that_rewards_size_is_shown_up_by_padding(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "scores", lambda texts: [len(text) for text in texts])
    rows = rows_for(tmp_path, [candidate(f"g({n})", n == 0) for n in range(3)])
    assert rows["blank lines"] == ["2", "2 (100.0%)"]


@pytest.mark.parametrize("right", range(3))
def test_the_order_of_the_input_gives_nothing(tmp_path, right):
    rows = rows_for(tmp_path, [candidate(f"g({n})", n == right) for n in range(3)])
    assert rows["3, mixed, all pass"][2] == "33.3%"


def test_a_failed_check_ranks_last_and_is_outside_the_headline(tmp_path):
    failing = candidate("h(x)", False, regression_ok=False)
    rows = rows_for(tmp_path, [failing, failing, candidate("g(x)", True)])
    assert rows["3, mixed, all pass"][0] == "0"
    assert rows["3, mixed"][2:5] == ["100.0%", "33.3%", "100.0%"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "nothing to rank"),
        ("{", "line 1"),
        ('{"source": "a", "repo": "b", "candidates": [{"patch": ""}]}', "line 1: candidates.0.resolved"),
    ],
)
def test_a_bad_corpus_is_named_with_its_fault(tmp_path, text, words):
    (tmp_path / "corpus").write_text(text)
    with pytest.raises(SidecarError, match=words):
        report(str(tmp_path / "corpus"))


def test_the_command_fails_without_a_traceback(tmp_path):
    command = [sys.executable, "-m", "benchmarks.ranking", str(tmp_path / "missing")]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("cannot read")
