"""`acp-sidecar mcp`: the tools for an agent that we do not run, and so can neither prompt nor watch."""

import time
from contextlib import suppress

from sidecar.base.errors import LedgerError
from sidecar.base.jsonio import Json, as_text, dig
from sidecar.base.text import one_line
from sidecar.brief.request import DelegateRequest
from sidecar.events import LEAD, Ask
from sidecar.history.entries import Prompted
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.permissions.policy import PASSTHROUGH
from sidecar.pool.pool import ChildPool
from sidecar.tools.arguments import understood
from sidecar.tools.restart import id_before_first
from sidecar.tools.server import McpServer
from sidecar.tools.toolbox import Toolbox
from sidecar.wire.peer import RpcError

WAIT_S = 25
QUIET_S = 300
"""The user's messages cannot be seen from here, so a pause this long with no child running stands for one."""


def _forks(given: Json) -> bool:
    context = given.get("context") or ("fork" if given.get("fork_turns") else "fresh")
    return str(context).strip().lower() == "fork"


class StandaloneServer(McpServer):
    can_be_prompted = False

    def __init__(self, pool: ChildPool) -> None:
        super().__init__(Toolbox(pool, LEAD, WAIT_S, flushes=False))
        pool.context.nobody_to_ask = (
            "start `acp-sidecar mcp` with --allow-policy and that policy's name (edit, for apply)"
        )
        pool.context.when_denied = (
            "This client cannot show questions, so whatever needed the user's yes was refused. To allow more, "
            "start `acp-sidecar mcp` with --child-policy or --allow-policy and a wider policy."
        )
        pool.mailbox(
            LEAD
        ).open_round()  # its rounds cannot be seen, so a result is delivered once a call has returned it
        self._client = "mcp"
        self._restarted = pool.context.lead_record is not None
        self._warnings = list(pool.ledger.trouble)
        pool.ledger.listeners.append(self._warnings.append)

    def initialize(self, params: Json) -> Json:
        client = one_line(as_text(dig(params, "clientInfo.name")), 60)
        self._client = next((name for name in self.pool.config.engines if name in client.lower()), client or "mcp")
        if dig(params, "capabilities.elicitation") is not None:
            self.pool.context.ask = self._elicit
        return super().initialize(params)

    async def call(self, name: str, arguments: Json) -> tuple[Json, bool]:
        pool = self.pool
        if name == "delegate" and _forks(understood(DelegateRequest, arguments)):
            return {"error": "this server cannot see your conversation, so it cannot fork it; put it in `task`"}, True
        if name == "delegate" and pool.context.lead_record is None:
            session = pool.context.session
            with suppress(LedgerError):
                pool.reserve_ids(await pool.ledger.read(lambda store: id_before_first(store, session)))
        if name in ("delegate", "send"):
            self._note_epoch()
        result, failed = await super().call(name, arguments)
        if riders := pool.mailbox(LEAD).offer_all():
            result["finished"] = [*result.get("finished", ()), *riders]
        pool.ledger.commit_now()  # as offered: after a kill they may come again, but marked
        pool.mailbox(LEAD).end_offers(delivered=True)  # nothing was awaited since the offers, so all are this call's
        if self._warnings:
            result["warnings"] = self._warnings[-10:]
            self._warnings.clear()
        return result, failed

    def _note_epoch(self) -> None:
        pool = self.pool
        context = self.pool.context
        context.session.updated = time.time()
        if context.lead_record is None:
            context.session.title = f"Delegations from {self._client}"
            row = RecordRow(context.session.id, LEAD, self._client, PASSTHROUGH)
            context.lead_record = Record.new(pool.ledger, row)
        elif self._restarted or pool.idle_s > QUIET_S:
            self._restarted = False
            context.lead_record.append(Prompted(origin="user", blocks=[]))
            pool.new_epoch()

    async def _elicit(self, ask: Ask) -> bool:
        data = "".join(
            f"\n\n{caption}:\n" + "".join(f"> {line}\n" for line in text.splitlines()) for caption, text in ask.data()
        )
        params = {
            "message": f"{ask.question}. Allow it?{data}",
            "requestedSchema": {"type": "object", "properties": {}},
        }
        try:
            return bool(dig(await self.peer.request("elicitation/create", params), "action") == "accept")
        except (RpcError, ConnectionError):
            return False
