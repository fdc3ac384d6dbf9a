"""Asking a client of MCP 2026-07-28, to which a server sends no requests.

A call is answered with the questions instead, and the client repeats it with their answers. Its work goes on meanwhile.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from sidecar.base.jsonio import Json, as_object, as_text
from sidecar.base.tasks import Signal
from sidecar.wire.peer import INVALID_PARAMS, RpcError

_MOST_ROUNDS = 8
"""Of questions in one call. The official clients give a call up after ten."""
_MOST_PARKED = 100


@dataclass(eq=False)
class _Question:
    request: Json
    answer: asyncio.Future[Json]


@dataclass(eq=False)
class Call:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    questions: dict[str, _Question] = field(default_factory=dict)
    """Those that the client has been sent with it, and has yet to answer."""
    rounds: int = 0
    is_parked: bool = False
    """No request waits for its result, and the client may never come back for that."""
    result: Json | Exception | None = None


class Retries:
    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._unsent: list[_Question] = []
        self._parked: dict[str, Call] = {}
        self._change = Signal()

    async def request(self, method: str, params: Json) -> Json:
        """It goes out with a call that is under way, or else with the next."""
        question = _Question({"method": method, "params": params}, asyncio.get_running_loop().create_future())
        self._unsent.append(question)
        self._change.fire()
        return await question.answer

    async def answer(self, params: Json, work: Callable[[Call], Awaitable[Json]], *, can_ask: bool) -> Json:
        """The result of a `tools/call`, which begins `work` unless it is a retry. Cancelling it ends the work."""
        if params.get("requestState") is None:
            call = self._begin(work)
        else:
            call = self._take_up(params)
        try:
            while call.result is None:
                self._unsent = [each for each in self._unsent if not each.answer.done()]
                if self._unsent and can_ask and call.rounds < _MOST_ROUNDS:
                    return self._park(call)
                await self._change.wait()
        except BaseException:
            call.scope.cancel()
            raise
        if isinstance(call.result, Exception):
            raise call.result
        return call.result

    def close(self) -> None:
        """The client has gone."""
        for call in self._parked.values():
            call.scope.cancel()

    def _begin(self, work: Callable[[Call], Awaitable[Json]]) -> Call:
        async def run() -> None:
            with call.scope:
                try:
                    call.result = await work(call)
                except Exception as error:
                    call.result = error
                self._change.fire()

        for earlier in self._parked.values():
            if earlier.result is not None:  # the client has moved on, and may have dropped its questions
                self._unsent += [each for each in earlier.questions.values() if each not in self._unsent]
                earlier.questions = {}
        call = Call()
        self._tasks.start_soon(run)
        return call

    def _take_up(self, params: Json) -> Call:
        call = self._parked.pop(as_text(params["requestState"]), None)
        if call is None:
            raise RpcError(INVALID_PARAMS, "That requestState is unknown or has been used; make the call anew")
        call.is_parked = False
        answers = as_object(params.get("inputResponses"))
        for key, question in call.questions.items():
            if key not in answers:
                self._unsent.append(question)
            elif not question.answer.done():
                question.answer.set_result(as_object(answers[key]))
        call.questions = {}
        return call

    def _park(self, call: Call) -> Json:
        call.questions = {str(number): question for number, question in enumerate(self._unsent)}
        call.rounds += 1
        call.is_parked = True
        self._unsent = []
        state = secrets.token_urlsafe(16)
        self._parked[state] = call
        if len(self._parked) > _MOST_PARKED:
            oldest = self._parked.pop(next(iter(self._parked)))
            oldest.scope.cancel()
            self._unsent += oldest.questions.values()
        requests = {key: question.request for key, question in call.questions.items()}
        return {"resultType": "input_required", "inputRequests": requests, "requestState": state}
