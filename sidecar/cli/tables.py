"""Plain tables. On a terminal they fit its width, and a pipe gets every cell whole."""

from collections.abc import Mapping, Sequence

from sidecar.base.text import printable
from sidecar.cli.display import Display, cell_width, shortened, wrapped

_GAP = "  "
_LEAST_LAST = 20
_VERDICTS = ("VERDICT", "CHECK", "STATUS", "MERGES")


def table(
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    display: Display | None = None,
    *,
    optional: Sequence[str] = (),
    widest: Mapping[str, int] | None = None,
    wraps: bool = True,
) -> str:
    """The last column gets the room that is left, and `wraps` or is cut. The default `display` is stdout's.

    On a terminal, `widest` bounds columns, and the `optional` ones go if they are empty, or in their order for room.
    """
    display = display or Display.of()
    columns = {
        printable(heading): [printable(row[number]).replace("\n", " ").replace("\t", " ") for row in rows]
        for number, heading in enumerate(headings)
    }
    if display.width:
        columns = _fitted(columns, display.width, optional, widest or {})
    *leading, last = columns
    widths = {heading: _width(heading, columns[heading]) for heading in leading}
    indent = sum(width + len(_GAP) for width in widths.values())
    room = display.width and max(display.width - indent, len(last))
    lines = [display.styled("".join(each.ljust(widths[each]) + _GAP for each in leading) + last, dim=True)]
    for number in range(len(rows)):
        start = "".join(_cell(each, columns[each][number], widths[each], display) + _GAP for each in leading)
        text = columns[last][number]
        first, *more = wrapped(text, room) if wraps else [shortened(text, room)]
        lines.append((start + _cell(last, first, 0, display)).rstrip())
        lines += [" " * indent + line for line in more]
    return "\n".join(lines)


def _width(heading: str, cells: Sequence[str]) -> int:
    return max(map(cell_width, (heading, *cells)))


def _cell(heading: str, text: str, width: int, display: Display) -> str:
    padding = " " * (width - cell_width(text))
    return (display.verdict(text) if heading in _VERDICTS else text) + padding


def _fitted(
    columns: dict[str, list[str]], width: int, optional: Sequence[str], widest: Mapping[str, int]
) -> dict[str, list[str]]:
    kept = {
        heading: [shortened(cell, widest.get(heading)) for cell in cells]
        for heading, cells in columns.items()
        if heading not in optional or any(cells)
    }
    for heading in optional:
        *leading, last = (_width(*column) for column in kept.items())
        if sum(each + len(_GAP) for each in leading) + min(last, max(_LEAST_LAST, width // 4)) <= width:
            break
        kept.pop(heading, None)
    return kept


def dollars(amount: float | None) -> str:
    return "" if amount is None else f"${amount:.2f}"
