"""Whether a child's answer counts: it must fit its schema, and not rest on commands that were all refused."""

from typing import Any

from sidecar.agents.agent import Agent
from sidecar.agents.runner import Prompt, note
from sidecar.base.text import one_line
from sidecar.brief.brief import Brief
from sidecar.brief.schemas import misfits, value_in
from sidecar.events import AcpOutcome, ChildPermission
from sidecar.history.entries import CallFinished, Decided, Entry
from sidecar.history.record import Record


class AnswerJudge:
    """For one turn."""

    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._sent_back = 0
        self._data: Any = None
        self._faults = ["it gave none"]

    async def feedback(self, agent: Agent) -> Prompt:
        """Returns what the child must hear, if it is to try again."""
        if self._brief.answer_schema is None:
            return ()
        try:
            value = value_in(agent.last_words)
        except ValueError as error:
            self._faults = [str(error)]
        else:
            self._faults = await misfits(self._brief.answer_schema, value)
            self._data = value
        if not self._faults or self._sent_back >= self._brief.retries:
            return ()
        self._sent_back += 1
        faults = "\n".join(self._faults)
        return [note(f"Your answer does not fit its schema:\n{faults}\nAnswer again, with the whole JSON value alone.")]

    async def verdict(self, outcome: AcpOutcome, record: Record) -> AcpOutcome:
        if outcome.status != "completed" and outcome.error_class != "check":
            return outcome
        if self._brief.answer_schema is not None:
            if self._faults:
                cause = one_line("; ".join(self._faults), 1000)
                fix = "Read it as text, or ask again with no schema and no role that has one."
                return _failed(outcome, "schema", f"The answer does not fit its schema: {cause}. {fix}")
            outcome = outcome.model_copy(update={"data": self._data})
        if self._brief.needs_commands and outcome.denied:
            kinds = set(map(_kind_that_ran, await record.epoch())) - {None, "think"}
            if not kinds or ("execute" in outcome.denied and "execute" not in kinds):
                fix = "Turn the sandbox on, or give it a policy that allows them."
                return _failed(outcome, "denied", f"Its commands were all refused, so its answer is no verdict. {fix}")
        return outcome


def _kind_that_ran(entry: Entry) -> str | None:
    match entry:
        case CallFinished(status="completed"):
            return entry.tool_kind
        case Decided(event=ChildPermission(decision="allow") as allowed):
            return allowed.tool_kind
    return None


def _failed(outcome: AcpOutcome, cause: str, error: str) -> AcpOutcome:
    """A check that has failed stays the reason."""
    if outcome.error:
        return outcome.model_copy(update={"notes": [*outcome.notes, error]})
    return outcome.model_copy(update={"status": "error", "error": error, "error_class": cause, "stop_reason": cause})
