"""The rule across the tree: a parent that keeps handing out a task that keeps failing."""

from collections import Counter
from collections.abc import Iterable

from sidecar.events import AcpOutcome
from sidecar.progress.reading import overlap, words_of
from sidecar.progress.settings import CircuitSettings

_SAME_TASK = 0.6
_NOT_THE_TASK = frozenset({"login", "quota", "rate_limit", "provider", "unavailable"})


def repeated_delegation(settings: CircuitSettings, task: str, earlier: Iterable[tuple[str, AcpOutcome]]) -> str | None:
    """The way in which enough children of this epoch have failed on much the same task, if they have.

    An engine that was out of reach says nothing about the task, and a success wipes the slate.
    """
    wanted = words_of(task)
    ways = Counter[str]()
    for other, outcome in earlier:
        if other != task and overlap(wanted, words_of(other)) < _SAME_TASK:
            continue
        if outcome.status == "completed":
            ways.clear()
        elif outcome.status == "error" and outcome.error_class not in _NOT_THE_TASK:
            ways[outcome.error_class or "error"] += 1
    if settings.profile == "off":
        return None
    return next((way for way, count in ways.items() if count >= settings.repeated_delegation), None)
