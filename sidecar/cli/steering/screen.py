"""`watch` on a terminal. Each child gets as many lines as the window has room for."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from sidecar.control.sighting import Sighting

_COLOURS = {"completed": "green", "error": "red", "interrupted": "yellow", "gone": "yellow", "asking": "bold magenta"}
_COLOURS |= {"queued": "dim", "approving": "bold magenta", "silent": "yellow"}
_CHECKS = {None: ("", ""), "passed": ("pass", "green"), "failed": ("fail", "red"), "timeout": ("late", "red")}
_FIRST = ("asking", "approving")


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}"


def _cut(text: str, width: int) -> str:
    return text.ljust(width) if len(text) <= width else text[: width - 1] + "…"


def _kept(children: list[Sighting], room: int) -> list[Sighting]:
    """Those that need the user come first, then those at work, then those queued, then the latest to have ended."""
    ended = [each for each in reversed(children) if not each.running]
    running = sorted(
        (each for each in children if each.running), key=lambda e: (e.state not in _FIRST, e.state == "queued")
    )
    wanted = set(map(id, [*running, *ended][:room]))
    return [each for each in children if id(each) in wanted]


def _tally(children: list[Sighting]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(each.state for each in children).most_common())


def frame(every: Collection[Sighting], height: int) -> list[Text]:
    sessions = list(dict.fromkeys(each.session_id for each in every))
    children = sorted(every, key=lambda e: (sessions.index(e.session_id), [*map(int, e.child_id.split("."))]))
    if not children:
        return [Text("No child is running. Waiting for one; Ctrl-C ends this.", "dim")]
    room = max(height - 2, 2)
    shown = _kept(children, room if len(children) <= room else room - 1)
    running = sum(each.running for each in shown)
    spare = (room - len(shown)) // (running or len(shown)) if len(shown) == len(children) else 0
    names = [f"{each.child_id} {each.engine}" for each in shown]
    wide, states = min(max(5, *map(len, names)), 18), max(8, *(len(each.state) for each in shown))
    costs = [each.cost_usd for each in children if each.cost_usd is not None]
    lines = [
        Text(_tally(children) + (f" · ${sum(costs):.2f}" if costs else ""), "bold"),
        Text(f"{'ID':8} {'CHILD':{wide}} {'STATE':{states}} {'TIME':>5} {'COST':>6} CHECK NOW", "dim"),
    ]
    for each, name in zip(shown, names, strict=True):
        more = spare if each.running or not running else 0
        cost, (check, colour) = (
            "" if each.cost_usd is None else f"${each.cost_usd:.2f}",
            _CHECKS.get(each.check, ("", "")),
        )
        last = each.output[-1] if each.output else ""
        lines.append(
            Text.assemble(
                (f"{each.record_id[:8]} ", "bold"),
                f"{_cut(name, wide)} ",
                (f"{each.state:{states}} ", _COLOURS.get(each.state, "cyan")),
                f"{_clock(each.seconds):>5} {cost:>6} ",
                (f"{check:5} ", colour),
                each.doing or ("" if more else last),
                (f" │ {last}" if each.doing and last and not more else "", "dim"),
            )
        )
        about = [f"  {os.path.basename(each.folder)}: {each.task}"] if more > 1 or (more and not last) else []
        tail = each.output[max(len(each.output) - more + len(about), 0) :] if more else []
        lines += [*(Text(line, "italic") for line in about), *(Text(f"  │ {line}", "dim") for line in tail)]
    if len(shown) < len(children):
        left = [each for each in children if not any(each is other for other in shown)]
        lines.append(Text(f"… and {_tally(left)}. A taller window or `watch ID` shows them.", "dim"))
    for line in lines:
        line.no_wrap, line.overflow = True, "ellipsis"
    return lines


@contextmanager
def screen(children: Collection[Sighting]) -> Iterator[Callable[[], None]]:
    """Yields what draws `children` as they then are. The last picture stays."""
    console = Console(markup=False, highlight=False, emoji=False)
    try:
        with Live(console=console, auto_refresh=False, screen=True, redirect_stdout=False) as live:
            yield lambda: live.update(Group(*frame(children, console.height)), refresh=True)
    finally:
        if children:
            console.print(Group(*frame(children, console.height - 1)))
