"""One turn: from a prompt to a stop reason."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator

from sidecar.local import context
from sidecar.local.actions import Action, Done, prepare, text_content
from sidecar.local.parser import NotSteps, parse
from sidecar.local.rpc import Cancelled, CancelToken, Json, RpcError
from sidecar.local.session import Session
from sidecar.local.steps import Recall, Repeat, Say, Step, StepFailed, ToolStep

_REPORTED_STEPS = 20


class Turn:
    """`run` blocks its thread; `steer` and `token` are for any other."""

    def __init__(self, session: Session, prompt: list[str]) -> None:
        self.token = CancelToken()
        self._session = session
        self._prompt = prompt
        self._lock = threading.Lock()
        self._steering: deque[str] = deque()
        self._ending = False
        self._plans: list[Iterator[Step]] = []  # A stack: a repeat, or injected steps, go before what is left.
        self._reports: deque[str] = deque(maxlen=_REPORTED_STEPS)
        self._calls = 0
        self._spoke_last = False

    def steer(self, text: str) -> bool:
        """Take `text` in before the next step. False if the turn is too far gone."""
        with self._lock:
            if self._ending or self.token.cancelled:
                return False
            self._steering.append(text)
            return True

    def run(self) -> str:
        """Carry out the prompt and return the stop reason. Cancelling fails the open call and skips the report."""
        try:
            self._plans.append(iter(self._plan()))
            while (step := self._next_step()) is not None:
                self._take(step)
            self._report()
        except NotSteps as refusal:
            self._session.say(str(refusal))
            return "refusal"
        except Cancelled:
            return "cancelled"
        finally:
            self._ending = True
        return "end_turn"

    def _plan(self) -> list[Step]:
        *background, task = self._prompt or [""]
        if histories := [block for block in self._prompt if context.is_history(block)]:
            self._session.history = "\n".join(histories)
        if context.is_context(task):
            return [Say(context.describe(self._prompt))]
        if background:
            self._session.think(context.describe(background))
        return parse(task)

    def _next_step(self) -> Step | None:
        while True:
            self.token.check()
            with self._lock:
                injected = list(self._steering)
                self._steering.clear()
                if not injected and not self._plans:
                    self._ending = True
                    return None
            if steps := [step for text in injected for step in self._follow(text)]:
                self._plans.append(iter(steps))
            if self._plans:
                if (step := next(self._plans[-1], None)) is not None:
                    return step
                self._plans.pop()

    def _follow(self, injected: str) -> list[Step]:
        try:
            return parse(injected)
        except NotSteps:
            self._session.think(f"Noted: {injected}")
            return []

    def _take(self, step: Step) -> None:
        match step:
            case Repeat(times, body):
                if times is None:
                    rounds = itertools.repeat(body)
                else:
                    rounds = itertools.repeat(body, times)
                self._plans.append(itertools.chain.from_iterable(rounds))
            case Say(text):
                self._say(text)
            case Recall():
                self._say(self._session.history or "I was given no conversation history.")
            case _:
                self._use_tool(step)

    def _say(self, text: str) -> None:
        self._session.say(f"\n{text}" if self._spoke_last else text)
        self._spoke_last = True

    def _use_tool(self, step: ToolStep) -> None:
        action = prepare(step, self._session)
        call_id = {"toolCallId": self._session.new_call_id()}
        call = {**call_id, **action.call, "status": "pending"}
        self._session.update("tool_call", call)
        try:
            done = self._attempt(action, call)
        except Cancelled:
            self._session.update("tool_call_update", {**call_id, "status": "failed", **text_content("Cancelled.")})
            raise
        status = "completed" if done.ok else "failed"
        self._session.update("tool_call_update", {**call_id, "status": status, **done.fields})
        self._reports.append(done.report.rstrip())
        self._calls += 1
        self._spoke_last = False

    def _attempt(self, action: Action, call: Json) -> Done:
        try:
            if not self._session.permits(call, self.token):
                return Done(f"Refused: {call['title']}", text_content("Permission was refused."), ok=False)
            self._session.update("tool_call_update", {"toolCallId": call["toolCallId"], "status": "in_progress"})
            return action.work(self.token)
        except (StepFailed, RpcError, OSError, ValueError) as error:  # ValueError: a NUL or half a character.
            self.token.check()
            return Done(f"Failed: {call['title']}\n{error}", text_content(str(error)), ok=False)

    def _report(self) -> None:
        if self._spoke_last:
            return
        left_out = self._calls - len(self._reports)
        parts = []
        if left_out:
            parts = [f"[{left_out:,} earlier steps left out]"]
        for report, same in itertools.groupby(self._reports):
            times = len(list(same))
            parts.append(f"{report}\n[{times} times]" if times > 1 else report)
        self._say("\n\n".join(parts))
