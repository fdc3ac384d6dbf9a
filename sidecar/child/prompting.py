"""The first prompt of a turn on one engine."""

from sidecar.agents.agent import Agent
from sidecar.agents.runner import Prompt, note
from sidecar.agents.spec import AgentSpec
from sidecar.base.redact import masked
from sidecar.base.text import listed
from sidecar.brief.attachments import block_has_text, fitted
from sidecar.child.child import Child
from sidecar.history.entries import Prompted
from sidecar.history.record import Stored
from sidecar.history.seed import seed_from
from sidecar.history.transcript import after_prefix


async def missed_history(child: Child, agent: Agent) -> list[Stored]:
    """What the child has done before, unless its agent holds that."""
    if child.progress.unsent or agent.holds_history:
        return []
    return await child.record.history()


def working_terms(spec: AgentSpec, timeout_s: float, *, has_own_files: bool) -> str:
    """An engine's own instructions may say otherwise of the network."""
    assert spec.policy
    words = []
    if spec.sandboxed and spec.policy.decide("fetch", sandboxed=True) != "allow":
        but = f" but for {listed(spec.policy.hosts, 10)}" if spec.policy.hosts else ""
        words.append(f"Take the network as closed{but}, whatever else you are told.")
    limit = f"{timeout_s / 60:.0f} minutes" if timeout_s >= 120 else f"{timeout_s:g} seconds"
    words.append(f"You are stopped after {limit}.")
    words.append("Your file tools work only in the project; make other scratch files by a command, in $TMPDIR.")
    if has_own_files:
        words.append(
            "All that you leave in the project counts as your work, so remove what you made only to try things."
        )
    return " ".join(words)


def first_prompt(
    child: Child,
    agent: Agent,
    history: list[Stored],
    background: list[Prompted],
    words: list[Prompted],
    *,
    taking_over: bool,
) -> Prompt:
    """An agent that lacks the child's `history` is given it. `words` go just before the task."""
    task = Prompted.of("user", child.task)
    if not history:
        return fitted([*background, *words, task], agent)
    parts = []
    if seed := seed_from(child.record.row, history):
        parts.append(Prompted.of("hint", seed.text))
    told = [task.repeated() if each.text == masked(task.text) else each for each in after_prefix(history)]
    if taking_over:
        parts.append(note("Another agent began this task and could not finish. Its changes to files still stand."))
        if task.repeated() not in told:
            told.insert(0, task.repeated())
    else:
        told.append(task)
    # The history has only the text of what was attached.
    if media := [block for each in background for block in each.blocks if not block_has_text(block)]:
        parts.append(Prompted(origin="hint", blocks=media))
    return fitted([*parts, *words, *told], agent)
