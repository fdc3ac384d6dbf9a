"""`show --html`: one page with a lane for each agent. It has no script, and all that an agent wrote is escaped."""

import time
from collections.abc import Callable
from html import escape
from importlib.resources import files
from itertools import pairwise
from string import Template

from sidecar.base.text import clip, one_line, printable
from sidecar.cli.records.report import Moment, Part, Story
from sidecar.pool.summary import usage_words

_LONGEST_GAP_S = 20  # a pause counts no longer than this, or one night would squeeze the day's work into a line
_DETAIL_CHARS = 20_000
_TICKS = 6
_ROWS = {"allow": "decision", "reject": "decision", "guard": "decision"}


def page(story: Story) -> str:
    times = sorted({at for part in story.parts for each in part.moments for at in (each.began, each.ended)})
    times = times or [story.session.created]
    places = {times[0]: 0.0}
    for before, at in pairwise(times):
        places[at] = places[before] + min(at - before, _LONGEST_GAP_S)
    span = places[times[-1]] or 1

    def place(at: float) -> float:
        return round(100 * places[at] / span, 2)

    ticks = [min(times, key=lambda at: abs(place(at) - 100 * step / _TICKS)) for step in range(_TICKS + 1)]
    spaced = [ticks[0], *(at for before, at in pairwise(ticks) if place(at) - place(before) > 8)]
    session = story.session
    facts = [time.strftime("%Y-%m-%d %H:%M", time.localtime(times[0])), session.cwd, usage_words(story.usage)]
    return Template(files("sidecar.cli.records").joinpath("timeline.html").read_text("utf-8")).substitute(
        title=_text(session.title or f"Session {session.id[:8]}"),
        facts=_text(" · ".join(filter(None, [f"Session {session.id[:8]}", *facts]))),
        ticks="".join(f'<span style="left:{place(at)}%">{_clock(at - times[0])}</span>' for at in spaced),
        lanes="\n".join(_lane(part, place) for part in story.parts),
        logs="\n".join(_log(part, times[0]) for part in story.parts),
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _clock(seconds: float) -> str:
    return (
        f"{seconds:.1f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def _lane(part: Part, place: Callable[[float], float]) -> str:
    row, marks = part.row, []
    if part.moments:
        first, last = place(min(each.began for each in part.moments)), place(max(each.ended for each in part.moments))
        marks.append(f'<i style="left:{first}%;width:{last - first:.2f}%"></i>')
    for number, moment in enumerate(part.moments):
        left, words = place(moment.began), _text(f"{moment.kind}: {one_line(moment.summary, 200)}")
        marks.append(
            f'<a class="{moment.tone} {_ROWS.get(moment.kind, "step")}" href="#m{row.id}-{number}" title="{words}" '
            f'aria-label="{words}" style="left:{left}%;width:{place(moment.ended) - left:.2f}%"></a>'
        )
    return (
        f'<div class="lane"><a class="who" href="#r{row.id}" style="padding-left:{row.child_id.count(".") * 0.8}rem">'
        f"<b>{_text(f'{row.child_id} {row.engine}')}</b><small>{_text(f'{part.status} · {row.policy}')}</small></a>"
        f'<div class="track">{"".join(marks)}</div></div>'
    )


def _log(part: Part, start: float) -> str:
    rows = "\n".join(_entry(f"m{part.row.id}-{number}", each, start) for number, each in enumerate(part.moments))
    return f'<section id="r{part.row.id}"><h2>{_text(part.heading)}</h2>\n{rows}</section>'


def _entry(anchor: str, moment: Moment, start: float) -> str:
    detail = clip("\n\n".join(filter(None, [moment.summary.strip(), moment.detail])), _DETAIL_CHARS)
    return (
        f'<details class="{moment.tone}"><summary><time>{_clock(moment.began - start)}</time>'
        f"<b>{_text(moment.kind)}</b><span>{_text(one_line(moment.summary, 200))}</span></summary>"
        f'<pre id="{anchor}">{_text(detail)}</pre></details>'
    )
