"""The peer that most Python middlemen would be: a relay on the SDK's typed layer. Usage: typed_relay.py COMMAND..."""

import asyncio
import sys
from typing import Any

import acp


class Upwards:
    editor: Any

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        await self.editor.session_update(session_id=session_id, update=update)


class Downwards:
    def __init__(self, agent: Any, upwards: Upwards) -> None:
        self._agent, self._upwards = agent, upwards

    def on_connect(self, conn: Any) -> None:
        self._upwards.editor = conn

    async def initialize(self, protocol_version: int, **_: Any) -> Any:
        return await self._agent.initialize(protocol_version=protocol_version)

    async def new_session(self, cwd: str, **_: Any) -> Any:
        return await self._agent.new_session(cwd=cwd, mcp_servers=[])

    async def prompt(self, prompt: Any, session_id: str, **_: Any) -> Any:
        return await self._agent.prompt(prompt=prompt, session_id=session_id)


async def main() -> None:
    upwards: Any = Upwards()
    async with acp.spawn_agent_process(upwards, *sys.argv[1:]) as (agent, _):
        downwards: Any = Downwards(agent, upwards)
        await acp.run_agent(downwards)


if __name__ == "__main__":
    asyncio.run(main())
