"""`acp-sidecar demo`: the real pool, policy, sandbox and circuit, on the embedded engine in a scratch project."""

import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import anyio

from sidecar.api.hosting import hosted_pool
from sidecar.base.text import printable
from sidecar.cli import complain
from sidecar.cli.reporters import reporter_for
from sidecar.cli.run import exit_code, run_children
from sidecar.config.loading import layered, load_config, shipped_config
from sidecar.events import AcpOutcome
from sidecar.pool.child import Order
from sidecar.pool.summary import outcome_lines

_FILES = {
    "cart.py": "def total(prices):\n    return sum(prices[1:])  # TODO: the first price is lost\n",
    "notes.md": "Customers say that their totals are too low.\n",
}


@dataclass(frozen=True)
class _Scene:
    title: str
    policy: str
    tasks: tuple[str, ...]
    exit_code: int = 0


_SCENES = (
    _Scene("Two children work in parallel", "read-only", ("read notes.md", "search TODO")),
    _Scene("The policy refuses an edit", "read-only", ("write cart.py oops; read cart.py",)),
    _Scene("A fork sees what its parent has found", "read-only", ("read notes.md; delegate --fork recall",)),
    _Scene("A background result arrives by itself", "read-only", ("delegate --background search total; say Waiting.",)),
    _Scene("The circuit stops a loop", "full", ("repeat forever run 'echo 1 test failed && exit 1'",), exit_code=6),
)


def demo_command(file: str | None) -> int:
    if file:
        load_config(file)  # checked, but the scenes need the shipped policies
    with tempfile.TemporaryDirectory(prefix="acp-sidecar-demo-") as folder:
        for name, text in _FILES.items():
            Path(folder, name).write_text(text)
        print("The engine `local` has no model: it carries out plain steps. Everything around it is the real thing.")
        code = anyio.run(_play, Path(folder).resolve())
    if not code:
        print("\nNext, see which of your own agents are ready:\n\n    acp-sidecar doctor\n")
    return code


async def _play(project: Path) -> int:
    config = layered(shipped_config(), {"children": {"max_depth": 2}}, "the demo")
    async with hosted_pool(config, "run", project, None) as pool:
        for number, scene in enumerate(_SCENES, 1):
            print(f"\n{number}. {scene.title}", *(f"   task: {task}" for task in scene.tasks), sep="\n", flush=True)
            orders = [Order(task=task, engine="local", policy=scene.policy) for task in scene.tasks]
            with reporter_for("text", pool):
                results = await run_children(pool, orders)
            for result in results:
                if not isinstance(result, AcpOutcome):
                    complain(result)
                else:
                    _show(result)
                if exit_code(result) != scene.exit_code:
                    return exit_code(result) or 1
    return 0


def _show(outcome: AcpOutcome) -> None:
    lines = [*filter(None, outcome.answer.splitlines()), *outcome_lines(outcome)]
    print(f"   result of {outcome.child_id}:")
    for line in lines:
        print(textwrap.fill(printable(line), 100, initial_indent="     ", subsequent_indent="     "), flush=True)
