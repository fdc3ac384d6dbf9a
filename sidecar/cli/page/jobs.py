"""A job: its verdict, its attempts, their tests and their diffs."""

from sidecar.base.text import clip
from sidecar.cli.page.diffs import side_by_side
from sidecar.cli.page.graph import graph
from sidecar.cli.page.markup import badge, scrolling_table, sentence, text
from sidecar.cli.records.report import AttemptReport, JobReport, tone_of
from sidecar.cli.tables import dollars
from sidecar.events import CheckedTests, PlanTask
from sidecar.pool.summary import objection_lines

_TESTS_SHOWN = 200
_TASK_CHARS = 600
_OUTPUT_CHARS = 4000
_Cell = tuple[str, str]
"""A tone, and words."""


def job_section(job: JobReport) -> str:
    best = job.attempts[0]
    outcome = best.outcome
    ranking = outcome and outcome.ranking
    facts = [f"Job {job.label}", best.fate]
    if len(job.attempts) > 1:
        facts.insert(1, f"{'the best' if ranking else 'the first'} of {len(job.attempts)} attempts")
    parts = [
        f'<header class="verdict {tone_of(best.verdict)}"><h1><b>{text(best.verdict.capitalize())}</b> '
        f"{text(best.name)}</h1><p>{sentence(best.grounds)}</p>"
        f'<p class="faint">{text(" · ".join(filter(None, facts)))}</p></header>',
        f'<p class="task">{text(clip(job.task, _TASK_CHARS))}</p>',
        *(f"<p>{sentence(note)}</p>" for note in (ranking.notes if ranking else ())),
    ]
    if outcome and outcome.tasks:
        parts += ["<h2>Tasks</h2>", graph(outcome.tasks), _unfinished(outcome.tasks)]
    if len(job.attempts) > 1:
        parts += ["<h2>Attempts</h2>", _attempts(job.attempts)]
    if any(each.check for each in job.attempts):
        parts += ["<h2>Tests</h2>", _tests(job.attempts), *map(_failure, job.attempts)]
    if ranking:
        parts += [_folded(*words.partition("\n")[::2], "warning") for words in objection_lines(ranking)]
    if diffs := side_by_side(job.attempts):
        parts += ["<h2>Changes</h2>", diffs]
    return "<article>" + "\n".join(filter(None, parts)) + "</article>"


def _unfinished(tasks: list[PlanTask]) -> str:
    rows = [[badge(task.status), text(task.name), sentence(task.reason)] for task in tasks if task.reason]
    return scrolling_table(["Status", "Task", "Why"], rows) if rows else ""


def _attempts(attempts: list[AttemptReport]) -> str:
    rows = []
    for each in attempts:
        lines = f"{each.ranked.changed_lines} line{'s' * (each.ranked.changed_lines != 1)}" if each.ranked else ""
        facts = " · ".join(filter(None, [each.row.id[:8], lines, dollars(each.cost_usd), each.fate]))
        rows.append(
            [
                badge(each.verdict),
                f'<a href="#r{text(each.row.id)}">{text(each.name)}</a><small>{text(facts)}</small>',
                sentence(each.ranked.reason if each.ranked else each.grounds),
            ]
        )
    return scrolling_table(["Verdict", "Attempt", "Why"], rows)


def _results(attempt: AttemptReport) -> dict[str, _Cell]:
    """For each test about which there is something to say."""
    check = attempt.check
    if check is None:
        return {}
    tests = check.tests or CheckedTests()
    objections = [each.test for each in attempt.ranked.objections] if attempt.ranked else []
    kinds = [
        (tests.fixed, ("good", "✓ fixed")),
        (check.new_tests, ("good", "✓ its new test")),
        (tests.flaky, ("warning", "flaky")),
        (tests.still_failing, ("bad", "✗ still fails")),
        (tests.broken, ("bad", "✗ broken")),
        (objections, ("bad", "✗ fails")),
    ]
    return {test: cell for names, cell in kinds for test in names}


def _tests(attempts: list[AttemptReport]) -> str:
    results = list(map(_results, attempts))
    names = list(dict.fromkeys(test for each in results for test in each))
    names.sort(key=lambda test: len({each.get(test) for each in results}) == 1)  # first those that tell them apart
    command = next(each.check.command for each in attempts if each.check)
    rows = [
        [f"<code>{text(command)}</code>", *(badge(each.check.status if each.check else "not run") for each in attempts)]
    ]
    for test in names[:_TESTS_SHOWN]:
        cells = []
        for attempt, found in zip(attempts, results, strict=True):
            tone, words = found.get(test, ("plain", "no failure" if attempt.check and attempt.check.tests else "–"))
            cells.append(f'<span class="result {tone}">{words}</span>')
        rows.append([f"<code>{text(test)}</code>", *cells])
    if len(names) > _TESTS_SHOWN:
        rows.append([f"and {len(names) - _TESTS_SHOWN} more", *[""] * len(attempts)])
    counts = [str(each.check.tests.ran) if each.check and each.check.tests else "" for each in attempts]
    if any(counts):
        rows.append(["Tests run", *counts])
    changed = [text(", ".join(each.check.changed_tests)) if each.check else "" for each in attempts]
    if any(changed):
        rows.append(["Tests that it changed", *(f'<span class="result warning">{each}</span>' for each in changed)])
    return scrolling_table(["Test", *(text(each.name) for each in attempts)], rows)


def _failure(attempt: AttemptReport) -> str:
    check = attempt.check
    if check is None or check.status == "passed" or not check.output:
        return ""
    return _folded(f"What the check of {attempt.name} printed", clip(check.output, _OUTPUT_CHARS), "bad")


def _folded(summary: str, body: str, tone: str) -> str:
    return (
        f'<details class="{tone} wide"><summary>{text(summary)}</summary><pre>{text(body or summary)}</pre></details>'
    )
