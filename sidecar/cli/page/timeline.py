"""A lane for each agent, and the list of what each did."""

from collections.abc import Callable
from itertools import pairwise

from sidecar.base.text import clip, one_line
from sidecar.cli.page.markup import text
from sidecar.cli.records.report import AgentReport, ReportLine, SessionReport

_LONGEST_GAP_S = 20  # a pause counts no longer than this, or one night would squeeze the day's work into a line
_DETAIL_CHARS = 20_000
_TICKS = 6
_ROWS = {"allow": "decision", "reject": "decision", "guard": "decision"}


def timeline(report: SessionReport) -> dict[str, str]:
    """The markup for three places in the page."""
    times = sorted({at for part in report.parts for each in part.lines for at in (each.began, each.ended)})
    times = times or [report.session.created]
    places = {times[0]: 0.0}
    for before, at in pairwise(times):
        places[at] = places[before] + min(at - before, _LONGEST_GAP_S)
    span = places[times[-1]] or 1

    def place(at: float) -> float:
        return round(100 * places[at] / span, 2)

    ticks = [min(times, key=lambda at: abs(place(at) - 100 * step / _TICKS)) for step in range(_TICKS + 1)]
    spaced = [ticks[0], *(at for before, at in pairwise(ticks) if place(at) - place(before) > 8)]
    return {
        "ticks": "".join(f'<span style="left:{place(at)}%">{_clock(at - times[0])}</span>' for at in spaced),
        "lanes": "\n".join(_lane(part, place) for part in report.parts),
        "logs": "\n".join(_log(part, times[0]) for part in report.parts),
    }


def _clock(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def _lane(part: AgentReport, place: Callable[[float], float]) -> str:
    row = part.row
    marks = []
    if part.lines:
        first = place(min(each.began for each in part.lines))
        last = place(max(each.ended for each in part.lines))
        marks.append(f'<i style="left:{first}%;width:{last - first:.2f}%"></i>')
    for number, line in enumerate(part.lines):
        left = place(line.began)
        words = text(f"{line.kind}: {one_line(line.summary, 200)}")
        marks.append(
            f'<a class="{line.tone} {_ROWS.get(line.kind, "step")}" href="#m{row.id}-{number}" title="{words}" '
            f'aria-label="{words}" style="left:{left}%;width:{place(line.ended) - left:.2f}%"></a>'
        )
    return (
        f'<div class="lane"><a class="who" href="#r{row.id}" style="padding-left:{row.child_id.count(".") * 0.8}rem">'
        f"<b>{text(f'{row.child_id} {row.engine}')}</b><small>{text(f'{part.verdict} · {row.policy}')}</small></a>"
        f'<div class="track">{"".join(marks)}</div></div>'
    )


def _log(part: AgentReport, start: float) -> str:
    rows = "\n".join(_entry(f"m{part.row.id}-{number}", each, start) for number, each in enumerate(part.lines))
    return f'<section id="r{part.row.id}"><h3>{text(part.heading)}</h3>\n{rows}</section>'


def _entry(anchor: str, line: ReportLine, start: float) -> str:
    detail = clip("\n\n".join(filter(None, [line.summary.strip(), line.detail])), _DETAIL_CHARS)
    return (
        f'<details class="{line.tone}"><summary><time>{_clock(line.began - start)}</time>'
        f"<b>{text(line.kind)}</b><span>{text(one_line(line.summary, 200))}</span></summary>"
        f'<pre id="{anchor}">{text(detail)}</pre></details>'
    )
