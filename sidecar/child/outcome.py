"""One outcome from a turn's legs. A leg is its part on one engine. No I/O."""

from collections import Counter
from collections.abc import Collection, Sequence

from sidecar.agents.turn import Ending
from sidecar.base.errors import AcpUnavailable, Refused, SidecarError
from sidecar.events import AcpOutcome, total_usage
from sidecar.history.rows import RecordRow


def bare_outcome(row: RecordRow, ending: Ending) -> AcpOutcome:
    """The outcome of a leg in which the agent was never prompted."""
    ids = {"child_id": row.child_id, "engine": row.engine, "record_id": row.id}
    return AcpOutcome.model_validate(ids | vars(ending) | {"status": ending.status})


def ending_for(error: SidecarError) -> Ending:
    if isinstance(error, AcpUnavailable):
        return Ending("engine_error", str(error), error.error_class)
    return Ending("denied" if isinstance(error, Refused) else "engine_error", str(error), "not_started")


def unless_changed(outcome: AcpOutcome, files: Collection[str]) -> AcpOutcome:
    """An agent that reported nothing has not failed for that, if it changed files."""
    if outcome.error_class == "empty" and files:
        return outcome.model_copy(update={"status": "completed", "error": None, "error_class": None})
    return outcome


def merge_legs(legs: Sequence[AcpOutcome], earlier_answers: Sequence[str] = ()) -> AcpOutcome:
    """The last says how the turn ended. `earlier_answers` were given before a retry, or a message that had waited."""
    *failed, last = legs
    left = [each for each in failed if each.engine != last.engine]
    notes = [
        f"{'Carried on from' if each in left else 'Stopped after a failure of'} {each.engine}: {each.error}"
        for each in failed
    ]
    answers = (each.answer for each in reversed(legs if last.status != "completed" else [last]))
    texts = [*earlier_answers, next(filter(None, answers), "")]
    distinct = [
        text for number, text in enumerate(texts, 1) if not any(later.startswith(text) for later in texts[number:])
    ]
    whole = {
        "answer": "\n\n".join(filter(None, distinct)),
        "changed_files": sorted({name for each in legs for name in each.changed_files}),
        "denied": dict(sum((Counter(each.denied) for each in legs), Counter())),
        "unasked": dict(sum((Counter(each.unasked) for each in legs), Counter())),
        "fallback_from": [each.engine for each in left],
        "notes": list(dict.fromkeys([*notes, *(note for each in legs for note in each.notes)])),
        "usage": total_usage(each.usage for each in legs if each.usage or each is last),
    }
    return last.model_copy(update=whole)
