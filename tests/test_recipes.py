"""Each recipe runs as it is printed, with mock agents under the real engines' names."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sidecar.config.reading import parse_object
from tests.pool.helpers import QUOTA, writes
from tests.support.jail import require_bubblewrap
from tests.support.scripts import call
from tests.support.world import SIDECAR
from tests.workspaces.helpers import put

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parent.parent / "docs" / "recipes.md").read_text()
JQ = shutil.which("jq")
FIX = [writes("notes.txt", "fixed\n"), {"say": "Fixed."}]


class Recipe:
    def __init__(self, world, title):
        self.world, self.text = world, PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
        self.scripts = self.blocks("sh")
        self.program("acp-sidecar", f'exec {shlex.join(SIDECAR)} "$@"')
        for config in self.blocks("jsonc"):
            world.configure(parse_object(config, title))
        world.make_repository()
        world.git("branch", "-M", "main")

    def blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self.text, re.DOTALL | re.MULTILINE)

    def program(self, name, text):
        (self.world.bin / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.world.bin / name).chmod(0o755)

    def agent(self, name, *script):
        return self.world.mock(name, {"strict": {"mode": None, "args": []}}, always=script)

    def run(self, script, record="", code=0):
        done = subprocess.run(
            ["sh", "-ec", re.sub(r"\bID\b", record, script)], input="", capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr


def record_in(output):
    return re.search(r"acp-sidecar (?:show|diff) (\w+)", output)[1]


def review(severity):
    finding = {"file": "notes.txt", "line": 1, "severity": severity, "text": "A typo"}
    return [call("execute", ask=False), {"say": json.dumps({"findings": [finding]})}]


def notes(world):
    return (world.project / "notes.txt").read_text()


def test_review_a_branch(world):
    recipe = Recipe(world, "Review a branch")
    codex = recipe.agent("codex", *review("low"))
    (world.project / "notes.txt").write_text("alfa\n")
    first, second = recipe.scripts[0].splitlines()

    said = recipe.run(first)
    assert "A typo" in said
    recipe.run(second)
    recipe.run(recipe.scripts[1])

    reviewed, followed_up, asked = (
        next(each for each in codex.prompts() if words in each) for words in ("You review", "mend first", "an order")
    )
    assert "+alfa" in reviewed and "A typo" in followed_up and "+alfa" in asked


def test_best_of_three(world):
    recipe = Recipe(world, "Best of three")
    recipe.program("pytest", 'test "$(cat notes.txt)" = fixed')
    for name, script in {"claude": [{"say": "Fixed."}], "codex": FIX, "gemini": [{"say": "Fixed."}]}.items():
        recipe.agent(name, *script)
    run, diff, apply, undo = recipe.scripts[0].splitlines()

    assert re.search(r"^passed +\w+ +0\.2 codex", recipe.run(run), re.MULTILINE)

    assert "+fixed" in recipe.run(diff) and notes(world) == "alpha\n"
    recipe.run(apply)
    assert notes(world) == "fixed\n"
    recipe.run(undo)
    assert notes(world) == "alpha\n"


def test_tests_first(world):
    """One vendor's attempts pass by changing the new test, and the other's by the fix."""
    test = "import cart\n\n\ndef test_empty():\n    assert cart.total([]) == 0\n"
    code = "def total(prices):\n    return sum(prices)\n"
    before = {
        "cart.py": code.replace("(prices)\n", "(prices) or None\n"),
        "test_old.py": "import cart\n\n\ndef test_one():\n    assert cart.total([1]) == 1\n",
        ".gitignore": "__pycache__\n",
    }
    put(world.project, before)
    recipe = Recipe(world, "Tests first")
    recipe.program("pytest", f'exec {sys.executable} -m pytest "$@"')
    recipe.agent("gemini", writes("test_empty.py", test), {"say": "Written."})
    recipe.agent("claude", writes("test_empty.py", test.replace("== 0", "is None")), {"say": "It passes."})
    recipe.agent("codex", writes("cart.py", code), {"say": "Fixed."})
    put(world.project, {"plan.yaml": recipe.blocks("yaml")[0]})

    recipe.run(recipe.scripts[0])

    assert [(world.project / name).read_text() for name in ("cart.py", "test_empty.py")] == [code, test]


@pytest.mark.skipif(not JQ, reason="needs jq")
@pytest.mark.parametrize(("severity", "code"), [("low", 0), ("high", 1)])
async def test_review_in_ci(world, severity, code):
    recipe = Recipe(await require_bubblewrap(world), "Review in CI")
    (world.bin / "jq").symlink_to(JQ)
    world.git("update-ref", "refs/remotes/origin/main", "HEAD")
    (world.project / "notes.txt").write_text("alfa\n")
    recipe.agent("codex", *review(severity))

    assert f"notes.txt:1: {severity}: A typo" in recipe.run(recipe.scripts[0], code=code)


def test_another_vendor_goes_on_by_itself(world):
    recipe = Recipe(world, "Go on in another vendor when the quota ends")
    recipe.agent("claude", writes("half.txt", "begun"), QUOTA)
    recipe.agent("codex", *FIX)
    run, apply = recipe.scripts[0].splitlines()

    said = recipe.run(run)
    assert "Carried on from claude" in said
    recipe.run(apply)

    assert (notes(world), (world.project / "half.txt").read_text()) == ("fixed\n", "begun")


def test_another_vendor_goes_on_by_hand(world):
    recipe = Recipe(world, "Go on in another vendor when the quota ends")
    world.configure({"engines": {"claude": {"fallback": []}}})
    recipe.agent("claude", call("read", output="THE-CLUE"), writes("half.txt", "begun"), QUOTA)
    codex = recipe.agent("codex", *FIX)

    stopped = record_in(recipe.run(recipe.scripts[0].splitlines()[0], code=1))

    assert "half.txt, notes.txt" in recipe.run(recipe.scripts[1], stopped)
    assert "THE-CLUE" in codex.prompts()[0] and "Fix the failing test" in codex.prompts()[0]


def test_use_a_build_server(world):
    """`ssh` is a script that runs the remote command in another home. tests/real has a real server."""
    recipe = Recipe(world, "Use a build server")
    (remote := world.root / "remote" / ".local" / "bin").mkdir(parents=True)
    (remote / "acp-sidecar").symlink_to(world.bin / "acp-sidecar")
    variables = f"HOME={remote.parent.parent} PATH={world.bin} TEST_WORLD={world.root} LANG=C.UTF-8"
    variables += f" ACP_SIDECAR_CONFIG={world.config_file}"
    recipe.program("ssh", f'for last; do :; done; exec env -i {variables} sh -c "$last"')
    recipe.program(
        "npm", 'case $1 in ci) touch installed;; test) test -e installed -a "$(cat notes.txt)" = fixed;; esac'
    )
    recipe.agent("claude", *FIX)

    assert "(applied)" in recipe.run(recipe.scripts[0])
    assert notes(world) == "fixed\n" and not (world.project / "installed").exists()
