"""`watch` on a terminal. Each child gets as many lines as the window has room for."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from sidecar.control.status import ChildStatus

_COLOURS = {"completed": "green", "error": "red", "interrupted": "yellow", "gone": "yellow", "asking": "bold magenta"}
_COLOURS |= {"queued": "dim", "approving": "bold magenta", "silent": "yellow"}
_CHECKS = {None: ("", ""), "passed": ("pass", "green"), "failed": ("fail", "red"), "timeout": ("late", "red")}
_CELL = 39
_FIRST = ("asking", "approving")


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes < 60:
        return f"{minutes}:{rest:02}"
    return f"{minutes // 60}h{minutes % 60:02}"


def _cut(text: str, width: int) -> str:
    if len(text) <= width:
        return text.ljust(width)
    return text[: width - 1] + "…"


def _kept(children: list[ChildStatus], room: int) -> list[ChildStatus]:
    """Those that need the user come first, then those at work, then those queued, then the latest to have ended."""
    ended = [each for each in reversed(children) if not each.running]
    running = sorted(
        (each for each in children if each.running), key=lambda e: (e.state not in _FIRST, e.state == "queued")
    )
    wanted = set(map(id, [*running, *ended][:room]))
    return [each for each in children if id(each) in wanted]


def _tally(children: list[ChildStatus]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(each.state for each in children).most_common())


def _cost(amount: float | None) -> str:
    return "" if amount is None else f"${amount:.2f}"


def frame(every: Collection[ChildStatus], width: int, height: int) -> list[Text]:
    sessions = list(dict.fromkeys(each.session_id for each in every))
    children = sorted(every, key=lambda e: (sessions.index(e.session_id), [*map(int, e.child_id.split("."))]))
    if not children:
        return [Text("No child is running. Waiting for one; Ctrl-C ends this.", "dim")]
    room = max(height - 2, 2)
    costs = [each.cost_usd for each in children if each.cost_usd is not None]
    if sum(each.running for each in children) >= room:
        columns = max((width + 2) // (_CELL + 2), 1)
    else:
        columns = 1
    shown = _kept(children, columns * (room if len(children) <= columns * room else room - 1))
    lines = [Text(_tally(children) + (f" · {_cost(sum(costs))}" if costs else ""), "bold")]
    if columns > 1:
        lines += _grid(shown, columns)
    else:
        lines += _table(shown, width, room if shown == children else 0)
    if left := [each for each in children if each not in shown]:
        lines.append(Text(f"… and {_tally(left)}, for which there is no room.", "dim"))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines


def _check_mark(check: str | None) -> tuple[str, str]:
    if check is None:
        return " ", ""
    if check == "passed":
        return "✓", "green"
    return "✗", "red"


def _grid(children: list[ChildStatus], columns: int) -> list[Text]:
    """For more than have a line each."""
    cells = [
        Text.assemble(
            (f"{each.record_id[:8]} ", "bold"),
            f"{_cut(each.engine, 6)} ",
            (_cut(each.state, 9), _COLOURS.get(each.state, "cyan")),
            f"{_clock(each.seconds):>5}{_cost(each.cost_usd):>7} ",
            _check_mark(each.check),
        )
        for each in children
    ]
    rows = -(-len(cells) // columns)
    heading = f"{'ID':8} ENGINE {'STATE':9} TIME   COST".ljust(_CELL)
    return [Text("  ".join([heading] * columns), "dim"), *(Text("  ").join(cells[row::rows]) for row in range(rows))]


def _table(children: list[ChildStatus], width: int, room: int) -> list[Text]:
    """What is left of `room` goes to those that run, or else to all."""
    running = sum(each.running for each in children)
    spare = max(room - len(children), 0) // (running or len(children))
    names = [f"{each.child_id} {each.engine}" for each in children]
    wide = min(max(5, *map(len, names)), 18)
    states = max(8, *(len(each.state) for each in children))
    heading = f"{'ID':8} {'CHILD':{wide}} {'STATE':{states}} {'TIME':>5} {'COST':>6} CHECK "
    lines = [Text(f"{heading}NOW", "dim")]
    rest = width - len(heading)
    for each, name in zip(children, names, strict=True):
        more = spare if each.running or not running else 0
        doing = each.doing
        last = each.output[-1] if each.output and not more else ""
        if doing and last:
            doing = f"{_cut(doing, max(rest - len(last) - 3, rest // 2, 1)).rstrip()} │ "
        check, colour = _CHECKS.get(each.check, ("", ""))
        lines.append(
            Text.assemble(
                (f"{each.record_id[:8]} ", "bold"),
                f"{_cut(name, wide)} ",
                (f"{each.state:{states}} ", _COLOURS.get(each.state, "cyan")),
                f"{_clock(each.seconds):>5} {_cost(each.cost_usd):>6} ",
                (f"{check:5} ", colour),
                doing,
                (last, "dim"),
            )
        )
        meta = [Text(f"  {os.path.basename(each.folder)}: {each.task}", "italic")]
        if len(doing) > rest and more > 2:
            meta.append(Text(f"  {doing}"))
        meta = meta[: more - bool(each.output)] if more else []
        tail = each.output[max(len(each.output) - more + len(meta), 0) :]
        lines += [*meta, *(Text(f"  │ {line}", "dim") for line in tail)]
    return lines


@contextmanager
def screen(children: Collection[ChildStatus]) -> Iterator[Callable[[], None]]:
    """Yields what draws `children` as they then are. The last picture stays."""
    console = Console(markup=False, highlight=False, emoji=False)
    try:
        with Live(console=console, auto_refresh=False, screen=True, redirect_stdout=False) as live:
            yield lambda: live.update(Group(*frame(children, console.width, console.height)), refresh=True)
    finally:
        if children:
            console.print(Group(*frame(children, console.width, console.height - 2)))
