"""What the parts of the page share."""

from html import escape

from sidecar.base.text import printable
from sidecar.cli.records.report import tone_of


def text(words: str) -> str:
    """Fit for an element or a quoted attribute."""
    return escape(printable(words))


def sentence(words: str) -> str:
    """One of ours, with commands in backticks."""
    parts = words.split("`")
    if len(parts) % 2 == 0:
        return text(words)
    return "".join(f"<code>{text(part)}</code>" if number % 2 else text(part) for number, part in enumerate(parts))


def badge(verdict: str) -> str:
    return f'<b class="badge {tone_of(verdict)}">{text(verdict)}</b>'


def scrolling_table(headings: list[str], rows: list[list[str]]) -> str:
    """The cells are markup already."""
    head = "".join(f"<th>{each}</th>" for each in headings)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f'<div class="scrolls"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
