"""What a terminal shows of a job before anything else: its verdict, and the table of its attempts or tasks."""

import shutil

from sidecar.base.text import one_line
from sidecar.cli.display import Display, wrapped
from sidecar.cli.tables import dollars, table
from sidecar.events import AcpOutcome, Ranking


def verdict_lines(verdict: str, who: str, grounds: str, display: Display) -> list[str]:
    word = verdict.capitalize()
    first, *more = wrapped(one_line(f"{word} · {who}: {grounds}"), display.width)
    return [display.verdict(word, bold=True) + first.removeprefix(word), *more]


def print_under(verdict: list[str], lines: list[str], display: Display) -> None:
    """If they push the verdict off the screen, it comes again at the end."""
    shown = [*verdict, "", *lines] if verdict else lines
    if verdict and display.width and len(shown) >= shutil.get_terminal_size().lines:
        shown += ["", *verdict]
    print("\n".join(shown))


def attempts_table(outcome: AcpOutcome, display: Display) -> str:
    """Of a plan, its tasks. Empty if the outcome has neither them nor a ranking."""
    if outcome.tasks:
        rows = [[task.status, task.name, (task.record_id or "")[:8], task.reason or ""] for task in outcome.tasks]
        return table(["STATUS", "TASK", "ATTEMPT", "WHY"], rows, display, widest={"TASK": 24})
    return ranking_table(outcome.ranking, display) if outcome.ranking else ""


def ranking_table(ranking: Ranking, display: Display, *, is_stored: bool = True) -> str:
    """Best first. The reasons name attempts by their children's ids, so it has both."""
    rows = [
        [
            each.check or "not run",
            each.record_id[:8],
            f"{each.child_id} {':'.join(filter(None, (each.engine, each.model)))}",
            str(each.changed_lines),
            dollars(each.cost_usd),
            each.reason + (" (applied)" if each.child_id == ranking.applied else ""),
        ]
        for each in ranking.attempts
    ]
    headings = ["CHECK", "ATTEMPT", "CHILD", "LINES", "COST", "WHY"]
    widest = {"CHILD": max((display.width or 0) // 4, 12)}
    if not is_stored:
        headings.remove("ATTEMPT")
        rows = [[check, *rest] for check, _, *rest in rows]
    return table(headings, rows, display, optional=("COST", "LINES"), widest=widest)
