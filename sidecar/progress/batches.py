"""Which calls were issued together, before the agent had seen their results. They are one try."""

from dataclasses import dataclass, field

from sidecar.progress.reading import Reading

_LARGEST = 32  # or a reply that never stops calling would be one try for ever
_OPEN_CALLS = 1024


@dataclass(eq=False)
class Batch:
    number: int
    reply: int | None = None
    """With one, more calls may come at any time, so it is judged only when another has overtaken it."""
    size: int = 0
    waiting: int = 0
    results: list[Reading] = field(default_factory=list)


class Batches:
    def __init__(self) -> None:
        self.begun = 0
        self._open: dict[str, Batch] = {}
        self._latest_call = ""
        self._latest = Batch(0)
        self._gathering: Batch | None = None

    def begin(self, call_id: str, reply: int | None) -> None:
        """It joins the call before, if that is still open. An older one may be a server that runs on."""
        if reply is None:
            joins = self._latest_call in self._open
        else:
            joins = reply == self._latest.reply
        if not joins or self._latest.size == _LARGEST:
            self._latest = self._new(reply)
        batch = self._latest
        batch.size += 1
        batch.waiting += 1
        self._open[call_id] = batch
        self._latest_call = call_id
        if len(self._open) > _OPEN_CALLS:
            del self._open[next(iter(self._open))]

    def _new(self, reply: int | None = None) -> Batch:
        self.begun += 1
        return Batch(self.begun, reply)

    def finish(self, call_id: str | None, result: Reading | None) -> list[tuple[int, list[Reading]]]:
        """The tries that can be judged now, by number: this one if it is whole, and one that it has overtaken."""
        batch = self._open.pop(call_id, None) if call_id else None
        batch = batch or self._new()
        batch.waiting -= 1
        if result and not any((result.call, result.result) == (each.call, each.result) for each in batch.results):
            batch.results.append(result)
        due = []
        if self._gathering and self._gathering is not batch:
            due = [self._gathering]
        self._gathering = batch if batch.waiting > 0 or batch.reply else None
        if not self._gathering:
            due.append(batch)
        tries = []
        for each in due:
            if each.results:
                tries.append((each.number, each.results))
            each.results = []
        return tries
