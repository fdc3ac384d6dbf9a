"""A plan as its graph, from the top down. Each task stands below all that it needs."""

from collections import defaultdict
from graphlib import TopologicalSorter
from itertools import pairwise

from sidecar.cli.display import shortened
from sidecar.cli.page.markup import text
from sidecar.cli.records.report import tone_of
from sidecar.events import PlanTask

_WIDTH = 136
_HEIGHT = 46
_ACROSS = _WIDTH + 20
_DOWN = _HEIGHT + 36
_MARGIN = 4
_NAME_CHARS = 15
_BEND = 14


def graph(tasks: list[PlanTask]) -> str:
    known = {task.name for task in tasks}
    needs = {task.name: [name for name in task.needs if name in known] for task in tasks}
    places = _places(needs)
    right_edges = {y: x + _WIDTH for x, y in sorted(places.values())}
    arrows = [_arrow(places[need], places[name], right_edges) for name in needs for need in needs[name]]
    boxes = [_box(task, *places[task.name]) for task in tasks]
    width = max(x for x, _ in places.values()) + _WIDTH + _MARGIN + _BEND
    height = max(y for _, y in places.values()) + _HEIGHT + _MARGIN
    return (
        f'<div class="scrolls"><svg class="graph" width="{width}" height="{height}" role="img" '
        'aria-label="The tasks, each below those that it needs">'
        '<marker id="head" markerWidth="6" markerHeight="6" refX="6" refY="3" orient="auto">'
        f'<polygon points="0,0 6,3 0,6"/></marker>{"".join(arrows)}{"".join(boxes)}</svg></div>'
    )


def _places(needs: dict[str, list[str]]) -> dict[str, tuple[int, int]]:
    """The top left corners. In its row, a task stands near those that it needs, so that few arrows cross."""
    depths: dict[str, int] = {}
    for name in TopologicalSorter(needs).static_order():
        depths[name] = max((depths[need] + 1 for need in needs[name]), default=0)
    rows = defaultdict(list)
    for name in needs:
        rows[depths[name]].append(name)
    widest = max(map(len, rows.values()))
    places: dict[str, tuple[int, int]] = {}
    for depth, names in sorted(rows.items()):
        names.sort(key=lambda name: sum(places[need][0] for need in needs[name]) / (len(needs[name]) or 1))
        left = _MARGIN + (widest - len(names)) * _ACROSS // 2
        places |= {name: (left + number * _ACROSS, _MARGIN + depth * _DOWN) for number, name in enumerate(names)}
    return places


def _arrow(start: tuple[int, int], end: tuple[int, int], right_edges: dict[int, int]) -> str:
    """It goes round the rows in between, whose boxes would hide it. `right_edges` are by each row's top."""
    points = [(start[0] + _WIDTH // 2, start[1] + _HEIGHT)]
    if between := range(start[1] + _DOWN, end[1], _DOWN):
        side = max(right_edges[top] for top in between) + _BEND
        points += [(side, between[0]), (side, between[-1] + _HEIGHT)]
    points.append((end[0] + _WIDTH // 2, end[1]))
    curves = [f"C{x1},{(y1 + y2) // 2} {x2},{(y1 + y2) // 2} {x2},{y2}" for (x1, y1), (x2, y2) in pairwise(points)]
    return f'<path d="M{points[0][0]},{points[0][1]} {" ".join(curves)}" marker-end="url(#head)"/>'


def _box(task: PlanTask, x: int, y: int) -> str:
    title = text(": ".join(filter(None, [task.name, task.reason])))
    box = (
        f'<g class="{tone_of(task.status)}" transform="translate({x},{y})"><title>{title}</title>'
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6"/>'
        f'<text x="10" y="19" class="name">{text(shortened(task.name, _NAME_CHARS))}</text>'
        f'<text x="10" y="37" class="state">{task.status}</text></g>'
    )
    return f'<a href="#r{text(task.record_id)}">{box}</a>' if task.record_id else box
