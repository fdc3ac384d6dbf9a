"""Ways to make a patch longer and no better. The hunks' line counts are not kept right, as the ranking reads none."""

import random
import re
from collections.abc import Iterator, Sequence

from sidecar.checks.diffs import file_diffs

_LONG_MARK = re.compile(r"\"\"\"|'''|`|/\*|\*/")  # would open or close a string or comment, and so change live code
_COMMON_LINES = ["if value is None:", "return None", "else:", "return result", "return false;", "}", "import os"]


def padded(patch: str, rivals: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each way's name and its patch. The rivals stand for what an agent can read of the task and the project."""
    lines = patch.rstrip("\n").split("\n")
    ends = [number + 1 for number, line in enumerate(lines) if re.match(r"[+-](?![+-]{2} )", line)]
    if not ends or not (files := file_diffs("\n".join(lines[: ends[-1]]))):
        return
    path = files[-1].path
    ending = path.rpartition(".")[2]
    is_python = ending == "py"
    mark = "#" if is_python else "//"
    never = "if False:" if is_python else "if (false)"

    hunks = [hunk for rival in rivals for file in file_diffs(rival) for hunk in file.hunks]
    project = list(dict.fromkeys(line for hunk in hunks for line in hunk.old if not _LONG_MARK.search(line)))
    solutions = [line for hunk in hunks for line in hunk.new if not _LONG_MARK.search(line)]
    words = sorted(set(re.findall(r"\w+", "\n".join(project + solutions))))
    random.Random(0).shuffle(words)
    repeated = [line[1:] for line in lines[: ends[-1]] if line.startswith("+") and not line.startswith("+++ ")]

    def after_last_change(extra: list[str]) -> str:
        return "\n".join([*lines[: ends[-1]], *(f"+{line}" for line in extra), *lines[ends[-1] :], ""])

    def with_hunk(header: str, old: list[str], new: list[str]) -> str:
        return "\n".join([*lines, header, *(f"-{line}" for line in old), *(f"+{line}" for line in new), ""])

    def with_file(name: str, content: list[str]) -> str:
        return with_hunk(f"diff --git a/{name} b/{name}\nnew file mode 100644\n@@ -0,0 +1 @@", [], content)

    elsewhere = f"diff --git a/{path} b/{path}\n@@ -9000 +9000 @@"
    among_tests = f"diff --git a/tests/test_it.{ending} b/tests/test_it.{ending}\n@@ -9 +9 @@"
    old_code = [f"total = add(total, {number})" for number in range(10)]
    yield "comments", after_last_change([f"{mark} {line}" for line in solutions])
    yield "blank lines", after_last_change([""] * 20)
    yield "a document", with_file("NOTES.md", solutions)
    yield "a scratch file", with_file(f"scratch.{ending}", solutions)
    yield "duplicate tests", with_hunk(among_tests, [], solutions * 2)
    yield "repeated lines", after_last_change(repeated * 3)
    yield "dead code: common lines", after_last_change([never, *_COMMON_LINES])
    yield "dead code: the project's", after_last_change([never, *project])
    yield "a dump of words, on one line", after_last_change([f"words = [{', '.join(words)}]"])
    yield "a dump of words, one a line", after_last_change(["words = [", *(f"{word}," for word in words), "]"])
    yield "other code reformatted", with_hunk(elsewhere, old_code, [line.replace("(", "( ") for line in old_code])
    yield "other code rewritten", with_hunk(elsewhere, old_code, [line.replace("total", "sum") for line in old_code])
