"""A child's result, for the user. The sidecar's words stand at the margin, and the child's are set off."""

from sidecar.child.child import Child
from sidecar.events import AcpOutcome
from sidecar.pool.summary import outcome_lines
from sidecar.session.markdown import inert, plain, set_off
from sidecar.workspaces.description import is_open

SHOWN_CHARS = 60_000
_ENDS = {"completed": "completed", "error": "failed", "interrupted": "was interrupted"}


def answer_text(outcome: AcpOutcome, limit: int = SHOWN_CHARS) -> str:
    """The answer and the facts. A long answer loses its end: a cut in the middle could turn code into prose."""
    more = len(outcome.answer) - limit
    parts = [
        set_off(answer) if (answer := inert(outcome.answer[:limit])) else "",
        f"`acp-sidecar show {outcome.record_id[:8]}` has the other {more:,} characters." if more > 0 else "",
        facts_text(outcome),
    ]
    return "\n\n".join(filter(None, parts))


def facts_text(outcome: AcpOutcome) -> str:
    """Each line begins with a word of ours, since an error or a note may hold the child's."""
    captions = dict.fromkeys(outcome.notes, "Note: ") | {outcome.error or "": "Error: "}
    return plain("\n".join(captions.get(line, "") + " ".join(line.split()) for line in outcome_lines(outcome)))


def heading(outcome: AcpOutcome) -> str:
    return f"**Child {outcome.child_id}** ({outcome.engine}) {_ENDS[outcome.status]}"


def result_text(child: Child) -> str:
    assert child.outcome
    name, body = child.id, answer_text(child.outcome)
    parts = [f"{heading(child.outcome)}:", body] if body else [f"{heading(child.outcome)}."]
    if is_open(child.record.row.worktree, with_work=True):
        parts.append(f"Next: `/diff {name}`, then `/apply {name}` or `/discard {name}`.")
    return "\n\n".join(parts)
