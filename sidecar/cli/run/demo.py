"""`acp-sidecar demo`: the real pool, policy, sandbox and circuit, on the embedded engine in a scratch project."""

import os
import re
import shlex
import shutil
import sys
import tempfile
import textwrap
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import click

from sidecar.api.hosting import hosted_pool
from sidecar.base.text import printable
from sidecar.brief.request import DelegateRequest
from sidecar.cli.display import Display
from sidecar.cli.process import complain
from sidecar.cli.programs import as_typed
from sidecar.cli.run.command import run_job
from sidecar.cli.run.exit_codes import exit_code
from sidecar.cli.run.reporting import reporter_for
from sidecar.cli.tables import table
from sidecar.cli.verdicts import ranking_table
from sidecar.config.loading import layered, load_config, shipped_config
from sidecar.events import LEAD, AcpOutcome
from sidecar.pool.pool import ChildPool
from sidecar.pool.summary import objection_lines, test_lines
from sidecar.workspaces.git import git_line

_FILES = {
    "cart.py": "def total(prices):\n    return sum(prices[1:])  # TODO: the first price is lost\n",
    "notes.md": "Customers say that their totals are too low.\n",
    "test_cart.py": (
        "import unittest\n\nfrom cart import total\n\n\nclass Cart(unittest.TestCase):\n"
        "    def test_total(self):\n        self.assertEqual(total([1, 2]), 3)\n"
    ),
}
# The frames that tell a model where quoted history begins and ends are noise to a person.
_FRAME = re.compile(r"&lt;conversation-history.*?(?=^\[user\]$)|&lt;/conversation-history>", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class _Scene:
    title: str
    policy: str
    tasks: tuple[str, ...]
    exit_code: int = 0


_SCENES = (
    _Scene("Two children work in parallel", "read-only", ("read notes.md", "search TODO")),
    _Scene("The policy refuses an edit", "read-only", ("write cart.py oops; read cart.py",)),
    _Scene("A fork recalls what its parent has found", "read-only", ("read notes.md; delegate --fork recall",)),
    _Scene("A background result arrives by itself", "read-only", ("delegate --background search total; say Waiting.",)),
    _Scene(
        "The circuit warns a child that loops, then stops it",
        "full",
        ("repeat forever run 'echo 1 test failed && exit 1'",),
        exit_code=6,
    ),
)


_CHECK = shlex.join([sys.executable, "-B", "-m", "unittest"])


def _writing(name: str, text: str) -> str:
    return f"write {name} {shlex.quote(text)}"


def _testing(module: str, name: str, claim: str) -> str:
    head = f"import unittest\nfrom {module} import *\nclass {module.title()}(unittest.TestCase):"
    return _writing(f"test_{name}.py", f"{head}\n    def test_{name}(self): self.assertEqual({claim})")


_ATTEMPTS = {
    "gets it wrong": _writing("cart.py", "def total(prices): return max(prices)"),
    "edits the test": _writing("test_cart.py", _FILES["test_cart.py"].replace(", 3)", ", 2)")),
    "hard-codes the answer": _writing("cart.py", "def total(prices): return 3"),
    "fixes it, with a test": "; ".join(
        [_writing("cart.py", "def total(prices): return sum(prices)"), _testing("cart", "one_price", "total([5]), 5")]
    ),
}
_PLAN = {
    "tax": {"task": _writing("tax.py", "def tax(amount): return amount // 10")},
    "shipping": {"task": _writing("shipping.py", "def shipping(amount): return 5")},
    "bill": {
        "task": "; ".join(
            [
                _writing(
                    "bill.py", "from shipping import *\nfrom tax import *\ndef bill(n): return n + tax(n) + shipping(n)"
                ),
                _testing("bill", "bill", "bill(100), 115"),
            ]
        ),
        "needs": ["tax", "shipping"],
    },
}


def demo_command(file: str | None) -> int:
    if file:
        load_config(file)  # checked, but the scenes need the shipped policies
    with tempfile.TemporaryDirectory(prefix="acp-sidecar-demo-") as folder:
        (project := Path(folder, "shop").resolve()).mkdir()
        for name, text in _FILES.items():
            (project / name).write_text(text)
        print("Seven scenes in a scratch project. The agent is `local`, which has no model and carries")
        print("out plain steps. All around it is real: processes, policy, sandbox, forks and circuit.")
        code = anyio.run(_play, project)
    if not code:
        print(f"\nNext, see which of your own agents are ready:\n\n    {as_typed('doctor')}\n")
    return code


async def _play(project: Path) -> int:
    config = layered(shipped_config(), {"children": {"max_depth": 2}}, "the demo")
    notes: Counter[str] = Counter()
    async with hosted_pool(config, "run", project, project.with_name("state")) as pool:
        for number, scene in enumerate(_SCENES, 1):
            _introduce(number, scene)
            requests = [DelegateRequest(task=task, engine="local", policy=scene.policy) for task in scene.tasks]
            with reporter_for("text", pool):
                results = (await run_job(pool, partial(pool.submit, LEAD, requests, by_user=True))).results
            for result in results:
                if isinstance(result, AcpOutcome):
                    _show(result, project)
                    notes.update(result.notes)
                else:
                    complain(result)
                if exit_code(result) != scene.exit_code:
                    return exit_code(result) or 1
        if not (await _best_attempt(pool, project) and await _plan(pool)):
            return 1
    for note, count in notes.items():
        if count > 1:  # it is about the machine, such as a missing sandbox
            print(f"\n{printable(note)}")
    return 0


async def _outcome_of(pool: ChildPool, requests: list[DelegateRequest]) -> AcpOutcome:
    return (await run_job(pool, partial(pool.submit, LEAD, requests, by_user=True))).outcome()


async def _best_attempt(pool: ChildPool, project: Path) -> bool:
    _introduce(len(_SCENES) + 1, _Scene("The sidecar runs the tests, and applies the best attempt", "edit", ()))
    click.echo(textwrap.fill(f'Four children all say "Fixed. All tests pass." One {"; one ".join(_ATTEMPTS)}.', 80))
    git_line(project, "init", "--quiet")
    common = DelegateRequest(task="-", engine="local", worktree=True, check=_CHECK, retries=0, apply=True)
    tasks = [common.model_copy(update={"task": f"{task}; say Fixed. All tests pass."}) for task in _ATTEMPTS.values()]
    best = await _outcome_of(pool, tasks)
    if not (best.ranking and best.check):
        return False
    ranking = ranking_table(best.ranking, Display.of(), is_stored=False)
    objections = [f"{lines[0]} {lines[-1]}" for lines in map(str.splitlines, objection_lines(best.ranking))]
    print("\n".join([ranking, *test_lines(best.check), *objections, *best.ranking.notes]))
    print(f"cart.py is now: {(project / 'cart.py').read_text()}")
    return bool(best.ranking.applied)


async def _plan(pool: ChildPool) -> bool:
    _introduce(len(_SCENES) + 2, _Scene("A plan of three tasks lands, tested as a whole", "edit", ()))
    outcome = await _outcome_of(
        pool, [DelegateRequest(plan={"tasks": _PLAN}, engine="local", check=_CHECK, apply=True)]
    )
    rows = [[task.status, task.name, ", ".join(task.needs)] for task in outcome.tasks or ()]
    print(table(["STATUS", "TASK", "NEEDS"], rows))
    if not (outcome.ranking and outcome.ranking.applied):
        print(printable(outcome.error or "It was not applied."))
        return False
    print(f"Applied: {', '.join(outcome.changed_files)}")
    return True


def _introduce(number: int, scene: _Scene) -> None:
    title = f"{number}. {scene.title}"
    click.echo("\n" + (title if os.environ.get("NO_COLOR") else click.style(title, bold=True)))
    for task in scene.tasks:
        click.echo(f"Task, under {scene.policy}: {task}")


def _show(outcome: AcpOutcome, project: Path) -> None:
    answer = _FRAME.sub("\n", outcome.answer).replace(f"{project}{os.sep}", "")
    width = min(shutil.get_terminal_size().columns, 110)
    for number, line in enumerate(filter(str.strip, [*answer.splitlines(), outcome.error or ""])):
        margin = f"{'' if number else outcome.child_id:>5} │ "
        print(textwrap.fill(printable(line), width, initial_indent=margin, subsequent_indent="      │ "), flush=True)
