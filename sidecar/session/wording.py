"""A child's result, for the user. The sidecar's words stand at the margin, and the child's are set off."""

from sidecar.base.text import quoted
from sidecar.brief.plan import RESUME
from sidecar.child.child import Child
from sidecar.events import AcpOutcome, RankedAttempt, Ranking
from sidecar.pool.summary import objection_lines, outcome_lines
from sidecar.session.markdown import code, inert, line, set_off
from sidecar.workspaces.metadata import is_open

SHOWN_CHARS = 60_000
_TASKS_SHOWN = 200
_ENDS = {"completed": "completed", "error": "failed", "interrupted": "was interrupted"}


def answer_text(outcome: AcpOutcome, limit: int = SHOWN_CHARS) -> str:
    """The answer and the facts. A long answer loses its end: a cut in the middle could turn code into prose."""
    more = len(outcome.answer) - limit
    parts = [
        set_off(answer) if (answer := inert(outcome.answer[:limit])) else "",
        f"`acp-sidecar show {outcome.record_id[:8]}` has the other {more:,} characters." if more > 0 else "",
        "\n".join(
            f"- {code(task.name)} {line(': '.join(filter(None, [task.status, task.reason])))}"
            for task in (outcome.tasks or [])[:_TASKS_SHOWN]
        ),
        facts_text(outcome),
    ]
    return "\n\n".join(filter(None, parts))


def facts_text(outcome: AcpOutcome) -> str:
    """Each line begins with a word of ours, since an error or a note may hold the child's."""
    captions = dict.fromkeys(outcome.notes, "Note: ") | {outcome.error or "": "Error: "}
    facts = "  \n".join(line(captions.get(each, "") + each) for each in outcome_lines(outcome))
    failed = outcome.check and outcome.check.status != "passed" and outcome.check.output[-2000:]
    if failed:
        return f"{facts}\n\n{set_off(quoted(failed))}"
    return facts


def heading(outcome: AcpOutcome) -> str:
    if outcome.question:
        return f"**Child {outcome.child_id}** ({outcome.engine}) has a question"
    return f"**Child {outcome.child_id}** ({outcome.engine}) {_ENDS[outcome.status]}"


def result_text(child: Child) -> str:
    assert child.outcome
    name = child.id
    body = answer_text(child.outcome)
    ranking = child.outcome.ranking
    if body:
        parts = [f"{heading(child.outcome)}:", body]
    else:
        parts = [f"{heading(child.outcome)}."]
    if ranking:
        parts += ranking_text(ranking)
    if child.outcome.question:
        parts.append(f"To answer: `/send {name} ANSWER`")
    elif child.outcome.tasks and child.outcome.status != "completed":
        parts.append(f"To go on: `/send {name} {RESUME}`")
    elif ranking and ranking.branch:
        parts.append(f"The changes of child {name} are on the branch {code(ranking.branch)}.")
    elif ranking and ranking.applied:
        parts.append(f"The changes of child {name} were applied. `/undo {name}` takes them back.")
    elif is_open(child.record.row.worktree, with_work=True):
        parts.append(f"Next: `/diff {name}`, then `/apply {name}` or `/discard {name}`.")
    return "\n\n".join(parts)


def attempt_facts(attempt: RankedAttempt) -> list[str]:
    size = f"{attempt.changed_lines} line{'s' * (attempt.changed_lines != 1)} changed"
    return [size, f"${attempt.cost_usd:.2f}"] if attempt.cost_usd else [size]


def ranking_text(ranking: Ranking) -> list[str]:
    """A list, since a table of this width would not fit an editor's panel."""
    rows = []
    for place, each in enumerate(ranking.attempts, 1):
        facts = " · ".join([each.reason, *attempt_facts(each)])
        engine = ":".join(filter(None, (each.engine, each.model)))
        rows.append(f"{place}. **{each.child_id}** {line(f'({engine}) {facts}')}")
    objections = [set_off(quoted(each)) for each in objection_lines(ranking)]
    return [
        *(["The attempts, best first:", "\n".join(rows)] if len(rows) > 1 else []),
        *objections,
        *map(line, ranking.notes),
    ]
